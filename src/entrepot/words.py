"""Formatting of counts, percentages, numbers and ages for messages."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Format a number with its noun: "1 row", "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def count_people(number: int) -> str:
    return count(number, "person", "people")


def percent(share: float) -> str:
    """Format a share as a percentage, without ever rounding it to 0% or 100%."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def number(figure: float) -> str:
    """Format a figure to four significant digits, or as a whole number from 1,000 up."""
    return f"{figure:,.0f}" if 1000 <= abs(figure) < 1e15 else f"{figure:,.4g}"


def age(seconds: float) -> str:
    """Format a duration in minutes, or in hours or days once there are at least two of them."""
    unit, length = next(
        (unit for unit in (("day", 86400), ("hour", 3600)) if seconds >= 2 * unit[1]), ("minute", 60)
    )
    return count(round(seconds / length), unit)
