"""Printing of results to standard output: as a table for people, or as CSV or JSON for programs."""

from __future__ import annotations

import csv
import json
import math
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from entrepot.cli.app import notify, options
from entrepot.cli.progress import escape_controls

if TYPE_CHECKING:
    import pyarrow as pa


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[
    Format, typer.Option("--format", help="A table for people; CSV or JSON for programs.")
]
_MAX_TERMINAL_ROWS = 1000
_MIN_COLUMN_WIDTH = 16


def show(table: pa.Table, format: Format = Format.table) -> None:
    """Print a table in the given format. On a terminal, the `table` format shows only the first rows."""
    options.progress.close()
    names = table.column_names
    if format is Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(names)
        writer.writerows([_format_csv_value(value) for value in row] for row in iter_rows(table))
    elif format is Format.json:
        objects = (
            "{"
            + ", ".join(f"{format_json(n)}: {format_json(v)}" for n, v in zip(names, row, strict=True))
            + "}"
            for row in iter_rows(table)
        )
        for number, text in enumerate(objects):
            print(",\n " if number else "[", text, sep="", end="")
        print("]" if table.num_rows else "[]")
    else:
        shown = table.slice(0, _MAX_TERMINAL_ROWS) if sys.stdout.isatty() else table
        print(format_table(names, list(iter_rows(shown))))
        if shown.num_rows < table.num_rows:
            notify(f"The first {shown.num_rows:,} of {table.num_rows:,} rows. --format csv gives them all.")


def format_table(names: Sequence[str], records: Sequence[Sequence[Any]], indent: str = "") -> str:
    """Return the records as aligned columns. On a terminal, long text wraps within its column."""
    cells = [[escape_controls(_format_cell(value)) for value in row] for row in [names, *records]]
    widths = [max(len(line) for row in cells for line in row[i].split("\n")) for i in range(len(names))]
    if sys.stdout.isatty():
        available = shutil.get_terminal_size().columns - len(indent) - 2 * (len(names) - 1)
        text_columns = [i for i in range(len(names)) if any(isinstance(row[i], str) for row in records)]
        # Narrow the widest text column until the table fits.
        while (
            sum(widths) > available
            and text_columns
            and widths[widest := max(text_columns, key=widths.__getitem__)] > _MIN_COLUMN_WIDTH
        ):
            widths[widest] -= 1
    numeric = [any(type(row[i]) in (int, float, Decimal) for row in records) for i in range(len(names))]
    lines = []
    for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        wrapped = [
            [
                piece
                for line in cell.split("\n")
                for piece in (textwrap.wrap(line, width) if len(line) > width else [line])
            ]
            for cell, width in zip(row, widths, strict=True)
        ]
        for line_number in range(max(map(len, wrapped), default=0)):
            pieces = [cell[line_number] if line_number < len(cell) else "" for cell in wrapped]
            padded = (
                p.rjust(w) if n else p.ljust(w) for p, w, n in zip(pieces, widths, numeric, strict=True)
            )
            lines.append((indent + "  ".join(padded)).rstrip())
    return "\n".join(lines)


def iter_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yield each row of an Arrow table as a tuple of Python values."""
    for chunk in table.to_batches(10_000):
        yield from zip(*map(_to_python, chunk.columns), strict=True)


def _to_python(column: pa.Array) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # a timestamp that Python cannot represent, such as infinity
        return list(column.cast("string").to_pylist())


def _format_csv_value(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool() | list() | dict():
            return format_json(value)
        case date() | time():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
    return str(value)


def _format_cell(value: Any) -> str:
    """Format a value as for CSV, but with a space between the date and the time of a timestamp."""
    return value.isoformat(" ") if isinstance(value, datetime) else _format_csv_value(value)


def format_json(value: Any) -> str:
    """Return a value as JSON. Unlike `json.dumps`, this writes a decimal as a number with all its digits."""
    match value:
        case Decimal():
            return f"{value:f}"
        case list() | tuple():
            return "[" + ", ".join(map(format_json, value)) + "]"
        case dict():
            return "{" + ", ".join(f"{format_json(str(k))}: {format_json(v)}" for k, v in value.items()) + "}"
        case None | bool() | int() | str():
            return json.dumps(value, ensure_ascii=False)
        case float() if math.isfinite(value):
            return repr(value)
    return json.dumps(_format_csv_value(value), ensure_ascii=False)
