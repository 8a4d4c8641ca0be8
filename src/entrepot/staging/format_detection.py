"""The choice among a column's possible formats, based on the values that fit only some of them."""

from collections.abc import Container, Sequence

_CLEAR_LEAD = 3


def are_outliers(unclear: int, plain: int) -> bool:
    """True if the unclear values are so few, next to the plain ones, that they are just bad values."""
    return plain >= _CLEAR_LEAD * unclear


def choose_formats(
    formats: Sequence[str], tally: Sequence[tuple[Container[str], int]], ambiguous: bool
) -> list[str]:
    """Return the formats that the values do not rule out, best first.

    `tally` pairs each set of formats with the number of values that fit exactly those.

    If one format remains, a value that does not fit it is a bad value. But if some values are `ambiguous`,
    with a different meaning in each format, that value might be the only sign of the true format. So the best
    format must then lead by a wide margin.
    """

    def lead(candidate: str, over: str) -> int:
        return sum(count for fitting, count in tally if candidate in fitting and over not in fitting)

    def is_ruled_out(candidate: str) -> bool:
        best_only, candidate_only = lead(best, candidate), lead(candidate, best)
        return best_only > candidate_only and (not ambiguous or best_only >= _CLEAR_LEAD * candidate_only)

    best, *others = sorted(formats, key=lambda candidate: -lead(candidate, ""))
    return [best, *(candidate for candidate in others if not is_ruled_out(candidate))]
