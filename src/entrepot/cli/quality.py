"""The command that profiles a source."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from entrepot.cli.app import app, notify, open_warehouse, options
from entrepot.cli.output import Format, FormatOption, format_table, show
from entrepot.cli.progress import escape_controls
from entrepot.words import number, percent

if TYPE_CHECKING:
    from entrepot.quality.report import ColumnProfile, Profile

_BLOCKS = "▁▂▃▄▅▆▇█"
_THRESHOLD_LABELS = {True: "met", False: "MISSED", None: ""}


@app.command()
def profile(
    source: Annotated[str, typer.Argument(help="As in the project file.")],
    batch: Annotated[int | None, typer.Option(metavar="N", help="Profile this batch, loaded or not.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the report as one .html page.")] = None,
    measures: Annotated[
        bool, typer.Option("--measures", help="Only the measures of the source as a whole.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Report a source's quality, and the likely cause of its missing values."""
    import pyarrow as pa

    report = open_warehouse().profile(source, batch=batch, output=output)
    options.progress.close()
    if format is not Format.table:
        show(
            pa.Table.from_pylist(
                [asdict(part) for part in (report.measures if measures else report.columns)]
            ),
            format,
        )
    else:
        _print_measures(report)
        if not measures:
            _print_columns(report.columns)
            for column in report.columns:
                _print_missing_values(column)
    if output:
        notify(f"Wrote {output}.")


def _print_measures(report: Profile) -> None:
    print(escape_controls(f"{report.source}: {report.rows:,} {report.scope}"), end="\n\n")
    rows = [
        [
            measure.name,
            measure.spelled(measure.value),
            measure.spelled(measure.threshold),
            _THRESHOLD_LABELS[measure.met],
            _draw_sparkline([point.value for point in measure.trend[-12:]]),
            measure.detail,
        ]
        for measure in report.measures
    ]
    print(format_table(["measure", "value", "threshold", "", "trend", "detail"], rows))


def _print_columns(columns: Sequence[ColumnProfile]) -> None:
    rows = [
        [
            column.column,
            column.type,
            column.missing,
            ", ".join(column.missing_depends_on),
            column.invalid,
            column.distinct,
            "" if column.mean is None else number(column.mean),
            _format_distribution(column),
        ]
        for column in columns
    ]
    print(
        "\n"
        + format_table(
            ["column", "type", "missing", "depends on", "errors", "distinct", "mean", "values"], rows
        )
    )


def _format_distribution(column: ColumnProfile) -> str:
    """Summarise a column's values: its range and histogram if they are ordered, or else the top three."""
    if column.personal:
        return "(personal)"
    if column.ordered:
        sparkline = _draw_sparkline([bar.rows for bar in column.distribution], 0)
        return f"{column.minimum} {sparkline} {column.maximum}"
    total = sum(bar.rows for bar in column.distribution)
    return ", ".join(f"{bar.label} {percent(bar.rows / total)}" for bar in column.distribution[:3])


def _print_missing_values(column: ColumnProfile) -> None:
    """Print the findings on a column's missing values, and their share by the column they most depend on."""
    width = min(shutil.get_terminal_size().columns, 110)
    for index, finding in enumerate(column.findings):
        indent = "  " if index else "\n"
        print(textwrap.fill(escape_controls(finding), width, initial_indent=indent, subsequent_indent="  "))
    for dependence in column.dependences[:1]:
        rows = [
            [
                group.label,
                group.rows,
                group.missing,
                f"{percent(group.share):>6} {'█' * round(20 * group.share)}",
            ]
            for group in dependence.groups
        ]
        print("\n" + format_table([dependence.column, "rows", "missing", " share"], rows, "  "))
        print(f"  Cramér's V = {dependence.effect:.2f}, adjusted {dependence.significance}")


def _draw_sparkline(values: Sequence[float], floor: float | None = None) -> str:
    """Draw the values as bars, scaled from `floor` (by default their minimum) to their maximum."""
    if len(values) < 2:
        return ""
    low = min(values) if floor is None else floor
    span = max(values) - low
    return "".join(_BLOCKS[round((value - low) / span * 7) if span else 3] for value in values)
