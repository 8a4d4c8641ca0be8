"""Choosing among the ways to read a column, by the values that only some of them fit."""

from collections.abc import Container, Sequence

_CLEAR_LEAD = 3


def are_outliers(unclear: int, plain: int) -> bool:
    """Whether a few unclear values among plain ones are just bad values."""
    return plain >= _CLEAR_LEAD * unclear


def choose_formats(
    formats: Sequence[str], tally: Sequence[tuple[Container[str], int]], ambiguous: bool
) -> list[str]:
    """The ways that stay in the running, best first. `tally` counts the values by the ways that fit them.

    A value that the one way left does not fit is a bad value. Where some values are `doubtful`, having two
    readings, it might instead be the clue to them all, so the best way must then be well ahead.
    """

    def lead(candidate: str, over: str) -> int:
        return sum(count for fitting, count in tally if candidate in fitting and over not in fitting)

    def is_ruled_out(candidate: str) -> bool:
        best_only, candidate_only = lead(best, candidate), lead(candidate, best)
        return best_only > candidate_only and (not ambiguous or best_only >= _CLEAR_LEAD * candidate_only)

    best, *others = sorted(formats, key=lambda candidate: -lead(candidate, ""))
    return [best, *(candidate for candidate in others if not is_ruled_out(candidate))]
