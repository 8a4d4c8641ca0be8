"""MySQL's packed formats for decimals and times, which both rows and binary JSON use."""

from collections.abc import Callable
from typing import Any

Formatter = Callable[[bytes], Any]

_DIGITS_SIZE = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)


def make_decimal_formatter(precision: int, scale: int) -> tuple[int, Formatter]:
    """Return the size of a packed DECIMAL, and a function that formats it.

    Digits are stored in groups of nine, outward from the point. A negative number has every bit inverted.
    """
    whole = precision - scale
    groups = [n for n in (whole % 9, *[9] * (whole // 9), *[9] * (scale // 9), scale % 9) if n]
    size = sum(_DIGITS_SIZE[digits] for digits in groups)
    sign, steps, shift = 1 << 8 * size - 1, [], 8 * size
    for digits in groups:
        shift -= 8 * _DIGITS_SIZE[digits]
        steps.append((shift, (1 << 8 * _DIGITS_SIZE[digits]) - 1, 10**digits))

    def format_decimal(data: bytes) -> str:
        bits, number = int.from_bytes(data) ^ sign, 0
        if negative := bits >= sign:
            bits = ~bits
        for shift, mask, base in steps:
            number = number * base + (bits >> shift & mask)
        text = str(number).zfill(scale + 1)
        return "-" * negative + (f"{text[:-scale]}.{text[-scale:]}" if scale else text)

    return size, format_decimal


def format_fraction(microseconds: int, digits: int) -> str:
    return f".{microseconds:06}"[: digits + 1] if digits else ""


def format_datetime(packed: int, digits: int) -> str:
    """Format a packed DATETIME. A zero date is kept, for staging to refuse or to treat as missing."""
    n = packed >> 24
    year, month = divmod(n >> 22, 13)
    day = f"{year:04}-{month:02}-{n >> 17 & 31:02}"
    return f"{day} {n >> 12 & 31:02}:{n >> 6 & 63:02}:{n & 63:02}{format_fraction(packed & 0xFFFFFF, digits)}"


def format_time(packed: int, digits: int) -> str:
    """Format a packed TIME, which may be negative or longer than a day."""
    n, microseconds = divmod(abs(packed), 1 << 24)
    fraction = format_fraction(microseconds, digits)
    return f"{'-' * (packed < 0)}{n >> 12:02}:{n >> 6 & 63:02}:{n & 63:02}{fraction}"
