"""Numbers in sentences."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Never rounded to all or none."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def number(figure: float) -> str:
    return f"{figure:,.0f}" if 1000 <= abs(figure) < 1e15 else f"{figure:,.4g}"


def age(seconds: float) -> str:
    unit, length = next(
        (unit for unit in (("day", 86400), ("hour", 3600)) if seconds >= 2 * unit[1]), ("minute", 60)
    )
    return count(round(seconds / length), unit)
