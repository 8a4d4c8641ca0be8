"""A consistent, read-only read of a table or query in a source database."""

import re
from collections.abc import Generator
from contextlib import AbstractContextManager
from datetime import timedelta
from decimal import Decimal

from entrepot.extract.delivery import Request, Rows
from entrepot.extract.remote import mysql, other_databases, postgres
from entrepot.extract.remote.addresses import detect_scheme
from entrepot.extract.remote.cursor_formats import NUMBER, Bound
from entrepot.extract.remote.reads import ReadResult
from entrepot.extract.remote.selection import find_headers
from entrepot.extract.remote.tables import CursorFilter, Table
from entrepot.secrets import expand_variables

_OFFSET_MARGIN = timedelta(days=2)  # more than the difference between any two UTC offsets


def read(request: Request, bound: Bound | None) -> ReadResult:
    """Return the rows from the bound on, or all rows. The database is opened when they are first iterated."""
    columns: dict[str, str] = {}
    total: int | None = None

    def read_rows() -> Generator[Rows, None, None]:
        nonlocal total
        with _open_table(request) as table:
            if request.count_rows:  # in the read's transaction, so that the two agree on a busy table
                total = int(table.fetch_value(f"SELECT count(*) FROM {table.relation}"))
            yield from table.read_rows(_make_filter(table, bound) if bound else None)
            columns.update(table.column_kinds())

    return ReadResult(read_rows(), columns.copy, lambda: total)


def _open_table(request: Request) -> AbstractContextManager[Table]:
    source = request.source
    url = expand_variables(source.database or "")
    match detect_scheme(url):
        case "postgresql":
            return postgres.open_table(url, source)
        case "mysql":
            return mysql.open_table(url, source)
        case "sqlite":
            return other_databases.open_sqlite(url, source, request.workspace.folder)
    return other_databases.open_sqlalchemy(url, source)


def _make_filter(table: Table, bound: Bound) -> CursorFilter | None:
    """Return a filter for the rows from the bound on, or None if the database cannot compare the cursor.

    Numbers and times that are stored as text do not sort by value. The filter is then wider or absent, and
    the caller drops the extra rows.
    """
    assert table.source.cursor
    column = find_headers(table.source, table.source.cursor.column, table.selected)[0]
    kind = table.find_comparison_kind(column)
    if kind == "number":
        return CursorFilter(column, Decimal(bound.text)) if re.fullmatch(NUMBER, bound.text) else None
    if bound.time is None:
        return None
    if kind is None:
        return CursorFilter(column, (bound.time - _OFFSET_MARGIN).date().isoformat())
    return CursorFilter(column, bound.time.date() if kind == "date" else bound.time)
