"""What holds for every value of a raw column, found in a few passes over its bytes.

Typing then leaves out the tests that no value can fail, each of which would cost far more.
"""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

TIDY = "tidy"  # no control character, no space at either end, and no letter that NFC could change
FILLED = "filled"  # none is empty
NO_PLUS = "no plus"  # none has a plus sign
DAYS, TIMES = "days", "times"  # written as 2026-10-01, or as that with a time of day and no offset
DAY_PATTERN = r"\d{4}-\d\d-\d\d"
TIME_PATTERN = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_MOST_DECIMALS = 9
_MOST_DIGITS = 18
_ROWS_AT_ONCE = 4096  # few enough to stay in the CPU cache

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int32]


def decimals_trait(most: int) -> str:
    """Return the trait of numbers such as -12.50, with at most this many digits after a point."""
    return f"{min(most, _MOST_DECIMALS)} decimals"


def length_trait(most: int) -> str:
    """Return the trait of plain numbers, none of which has more than this many characters."""
    return f"{min(most, _MOST_DIGITS)} long"


ALL_TRAITS = frozenset([TIDY, FILLED, NO_PLUS, DAYS, TIMES]).union(
    map(decimals_trait, range(_MOST_DECIMALS + 1)), map(length_trait, range(1, _MOST_DIGITS + 1))
)


def rules_out(traits: Collection[str], value: str) -> bool:
    """True if a column with these traits has only numbers or times, and `value` is neither."""
    is_numeric = TIMES in traits or decimals_trait(_MOST_DECIMALS) in traits
    return is_numeric and not re.fullmatch(r"[-.:T \d]*", value)


def find_traits(column: pa.Array) -> frozenset[str]:
    """Return the traits of a column of text. Empty values count only against `FILLED`."""
    _, offsets, content = column.buffers()
    edges = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    if edges[0] == edges[-1]:
        return ALL_TRAITS - {FILLED}
    data = np.frombuffer(content, np.uint8)[edges[0] : edges[-1]]
    starts, ends = edges[:-1] - edges[0], edges[1:] - edges[0]
    if has_empty := (starts == ends).any():
        starts, ends = starts[starts < ends], ends[starts < ends]
    traits = [] if has_empty or column.null_count else [FILLED]
    lowest = data.min()
    traits += [NO_PLUS] if lowest > ord("+") or not (data == ord("+")).any() else []
    if lowest < 0x20 or data.max() >= 0xCC:  # in UTF-8, combining marks and wide spaces start from 0xCC
        return frozenset(traits)
    if spelling := [*_find_time_traits(data, starts, ends)] or [*_find_number_traits(data, starts, ends)]:
        return frozenset([*traits, TIDY, *spelling])
    first, last = data.take(starts), data.take(ends - 1)
    # 0xC2 0x85 and 0xC2 0xA0 are spaces too.
    spaced = (first == 0x20) | (first == 0xC2) | (last == 0x20) | (last == 0x85) | (last == 0xA0)
    return frozenset(traits if spaced.any() else [*traits, TIDY])


def _find_time_traits(data: Bytes, starts: Offsets, ends: Offsets) -> Iterator[str]:
    """Yield `DAYS` and `TIMES`, if the first value is one, and the others differ from it only in digits."""
    first = data[: ends[0]]
    found = re.fullmatch(f"{DAY_PATTERN}({TIME_PATTERN})?".encode(), first[:64].tobytes())
    if not found or found.end() < len(first) or (ends - starts != len(first)).any():
        return
    is_digit = first - ord("0") <= 9
    rows = min(len(starts), _ROWS_AT_ONCE)
    lowest = np.tile(np.where(is_digit, ord("0"), first).astype(np.uint8), rows)
    spread = np.tile(is_digit.astype(np.uint8) * 9, rows)
    blocks = (data[at : at + len(lowest)] for at in range(0, len(data), len(lowest)))
    if all((block - lowest[: len(block)] <= spread[: len(block)]).all() for block in blocks):
        yield from [TIMES] if found[1] else [TIMES, DAYS]


def _find_number_traits(data: Bytes, starts: Offsets, ends: Offsets) -> Iterator[str]:
    """Yield each `decimals_trait` and `length_trait` that holds."""
    if data[0] > ord("9") or data.max() > ord("9") or data.min() < ord("-"):
        return
    others = np.count_nonzero(data < ord("0"))
    decimals = 0
    if others:
        is_negative = data.take(starts) == ord("-")
        digits = ends - starts - is_negative
        if not digits.all() or (data.take(starts + is_negative) < ord("0")).any():
            return
        others -= np.count_nonzero(is_negative)
        has_point = np.zeros(len(starts), bool)
        while others > np.count_nonzero(has_point):  # until all that is no digit is one point in a value
            if (decimals := decimals + 1) > _MOST_DECIMALS:
                return
            has_point |= (data.take(ends - decimals - 1, mode="clip") == ord(".")) & (digits > decimals + 1)
    yield from map(decimals_trait, range(decimals, _MOST_DECIMALS + 1))
    yield from map(length_trait, range((ends - starts).max(), _MOST_DIGITS + 1))
