"""Renders a profile as one self-contained web page, with no scripts and no external resources."""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from entrepot.quality.report import Point, Profile
from entrepot.words import number, percent

_WIDTH, _HEIGHT, _MARGIN = 300, 56, 6


@dataclass(frozen=True)
class TrendLine:
    """A trend in the coordinates of its chart."""

    dots: tuple[tuple[float, float, Point], ...]  # x, y and the point shown
    threshold: float | None  # the y of the threshold's line


def render_page(profile: Profile) -> str:
    """Return the profile as HTML."""
    templates = Environment(
        loader=PackageLoader("entrepot.quality"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=percent, number=number, thousands="{:,}".format)
    return templates.get_template("profile.html").render(
        profile=profile, line=_plot_trend, percent=percent, size=(_WIDTH, _HEIGHT)
    )


def _plot_trend(trend: Sequence[Point], threshold: float | None) -> TrendLine:
    values = [point.value for point in trend] + ([] if threshold is None else [threshold])
    middle = (min(values) + max(values)) / 2
    span = max(max(values) - min(values), 0.02 * middle) or 1  # so that noise does not look like a cliff

    def height(value: float) -> float:
        return round(_HEIGHT / 2 - (value - middle) / span * (_HEIGHT - 2 * _MARGIN), 1)

    step = (_WIDTH - 2 * _MARGIN) / (len(trend) - 1)
    dots = tuple((round(_MARGIN + n * step, 1), height(point.value), point) for n, point in enumerate(trend))
    return TrendLine(dots, None if threshold is None else height(threshold))
