"""One consistent, read-only read of a table or a query."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from decimal import Decimal

from entrepot.extract.delivery import Request, Rows
from entrepot.extract.remote import mysql, other_databases, postgres
from entrepot.extract.remote.addresses import scheme
from entrepot.extract.remote.cursor_formats import NUMBER, Bound
from entrepot.extract.remote.reads import Reading
from entrepot.extract.remote.selection import matching
from entrepot.extract.remote.tables import Since, Table
from entrepot.secrets import expand

_OFFSETS = timedelta(days=2)  # more than any two offsets differ


def read(request: Request, bound: Bound | None) -> Reading:
    columns: dict[str, str] = {}

    def rows() -> Iterator[Rows]:
        with _opened(request) as table:
            yield from table.rows(_since(table, bound) if bound else None)
            columns.update(table.columns())

    return Reading(rows(), columns.copy)


def _opened(request: Request) -> AbstractContextManager[Table]:
    source = request.source
    url = expand(source.database or "")
    match scheme(url):
        case "postgresql":
            return postgres.opened(url, source)
        case "mysql":
            return mysql.opened(url, source)
        case "sqlite":
            return other_databases.sqlite(url, source, request.workspace.folder)
    return other_databases.alchemy(url, source)


def _since(table: Table, bound: Bound) -> Since | None:
    """Texts do not sort as the times or numbers that they spell, so the database then gives more rows."""
    assert table.source.cursor
    column = matching(table.source, table.source.cursor.column, table.selected)[0]
    kind = table.holds(column)
    if kind == "number":
        return Since(column, Decimal(bound.text)) if re.fullmatch(NUMBER, bound.text) else None
    if bound.time is None:
        return None
    if kind is None:
        return Since(column, (bound.time - _OFFSETS).date().isoformat())
    return Since(column, bound.time.date() if kind == "date" else bound.time)
