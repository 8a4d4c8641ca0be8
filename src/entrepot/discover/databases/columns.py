"""Proposes a table's columns: the declared types, made wider where the table has values that do not fit."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing

import pyarrow as pa
from duckdb import DuckDBPyConnection

from entrepot.discover import keywords
from entrepot.discover.databases.catalog import OPEN_DECIMAL, UNKNOWN, Catalog, CatalogColumn, CatalogTable
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.discover.samples import count_values
from entrepot.errors import SourceError
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.remote.tables import Database
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.sql import quote
from entrepot.staging.checks import year_range_check
from entrepot.staging.fields import Field
from entrepot.staging.headers import column_name
from entrepot.staging.parsers import text_of
from entrepot.staging.typed import RowTyper

SAMPLED_ROWS = 2000
_SAMPLED_BYTES = 50_000_000
_PROBED_ROWS = 5_000_000
_PLACEHOLDER = re.compile(r"(?i)-?inf(inity)?|nan|(0000-00-00|0001-01-01|9999-12-31)([ T][\d:.+Z-]+)?")
_WIDER = {"boolean": "integer", "integer": OPEN_DECIMAL, "date": "timestamp"}
_WIDER |= {"decimal": OPEN_DECIMAL, OPEN_DECIMAL: "decimal(38,18)", "decimal(38,18)": "text"}
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def propose_columns(
    local: DuckDBPyConnection,
    database: Database,
    catalog: Catalog,
    table: CatalogTable,
    draft: Draft,
    zone: str,
) -> None:
    """Add the table's columns to the draft, and make its sample table. Passwords are left unread."""
    keyed = set(table.primary_key).union(*(key.columns for key in table.foreign_keys))
    secret = [c for c in table.columns if column_name(c.name) in keywords.SECRET and c.name not in keyed]
    declared = [c for c in table.columns if c not in secret or c.type not in ("text", "char", "binary")]
    if not declared:
        raise SourceError("It has no column to load.")
    if ignored := [column.name for column in table.columns if column not in declared]:
        draft.settings["ignore"] = ignored
        draft.warnings.append(f"Left out, since no report needs a password or a token: {', '.join(ignored)}.")
    forms = Counter(normalise_header(column.name) for column in table.columns)
    for number, column in enumerate(declared):
        name, form = column_name(column.name, draft.columns), normalise_header(column.name)
        added = draft.columns[name] = DraftColumn(name, f"c{number}", header=column.name, type=column.type)
        if forms[form] > 1 or form != normalise_header(name):
            added.settings["header"] = column.name
        is_whole = column.type == OPEN_DECIMAL or column.type.endswith(",0)")
        if is_whole and (column.name in keyed or name in keywords.IDENTIFIER):
            added.type = "integer"  # as ids are, though declared NUMBER or BIGINT UNSIGNED; widened if not
        if column.type in ("binary", "char"):
            added.type, added.is_binary = "text", column.type == "binary"
            added.settings |= {"trim": True} if column.type == "char" else {}
    sample, extremes, kinds = _read_values(database, catalog, str(draft.origin["table"]), declared)
    draft.table, draft.rows = quote(f"sample_{draft.name}"), len(sample)
    local.register("sampled", sample)
    local.execute(f"CREATE TABLE {draft.table} AS FROM sampled")
    count_values(local, draft, list(draft.columns.values()))
    for added in draft.columns.values():
        added.cell_type = kinds.get(added.header)
        _choose_by_values(added, is_loose=catalog.has_loose_types)
    local.register("sampled", pa.concat_tables([sample, extremes]))
    while misfits := find_misfits(local, "sampled", list(draft.columns.values()), zone):
        for added, values in misfits.items():
            _widen(added, values, is_loose=catalog.has_loose_types)
    local.unregister("sampled")


def _read_values(
    database: Database, catalog: Catalog, table: str, columns: Sequence[CatalogColumn]
) -> tuple[pa.Table, pa.Table, Mapping[str, str]]:
    """Return a table's first rows, its most unusual values, and the kinds of value that its columns have."""
    headers = [column.name for column in columns]
    reader = database.open_table(build_source(headers, table=table))
    quoted = list(map(reader.quote, headers))
    rows = f"SELECT {', '.join(quoted)} FROM {reader.relation}"
    sample, kinds = _read_rows(database, headers, rows + f" LIMIT {SAMPLED_ROWS}" * catalog.has_limit)
    probes = list(map(catalog.list_probes, columns, quoted))
    aliases = [[f"p{n}x{m}" for m in range(len(own))] for n, own in enumerate(probes)]
    found: dict[str, list[str | None]] = {}
    if (len(sample) == SAMPLED_ROWS or sample.nbytes > _SAMPLED_BYTES) and any(probes):
        names = [alias for own in aliases for alias in own]
        select = ", ".join(
            f"{p} AS {a}" for p, a in zip((p for own in probes for p in own), names, strict=True)
        )
        rows += f" LIMIT {_PROBED_ROWS}" * catalog.has_limit
        found = _read_rows(database, names, f"SELECT {select} FROM ({rows}) s")[0].to_pydict()
    depth = max(map(len, aliases))
    values = [[found.get(a, [None])[0] for a in own] + [None] * (depth - len(own)) for own in aliases]
    sample = sample.rename_columns([f"c{n}" for n in range(len(columns))])
    return sample, pa.table(values, schema=sample.schema), kinds


def _read_rows(database: Database, headers: Sequence[str], query: str) -> tuple[pa.Table, Mapping[str, str]]:
    reader, chunks = database.open_table(build_source(headers, query=query)), []
    with closing(reader.read_rows()) as rows:
        for chunk in rows:
            chunks.append(chunk.values)
            if sum(map(len, chunks)) > SAMPLED_ROWS or sum(c.nbytes for c in chunks) > _SAMPLED_BYTES:
                break
    return pa.Table.from_batches(chunks)[:SAMPLED_ROWS], reader.column_kinds()


def build_source(headers: Sequence[str], table: str | None = None, query: str | None = None) -> Source:
    """Return a source that serves only to read these columns."""
    columns = {f"c{n}": Column.model_construct(header=(header,)) for n, header in enumerate(headers)}
    settings: dict[str, object] = {"table": table, "query": query, "columns": columns}
    return Source.model_construct(**settings)  # type: ignore[arg-type]


def _choose_by_values(column: DraftColumn, *, is_loose: bool) -> None:
    """Correct a type that the database does not enforce, or that it does not give."""
    is_timed = column.name in keywords.DAY or column.name in keywords.MOMENT
    if column.type == UNKNOWN or (is_loose and column.type == "text" and is_timed):
        column.type = {"number": "integer", "mixed": "text"}.get(
            column.cell_type or "", column.cell_type or "text"
        )
        if column.examples and all(map(_ISO_DAY.match, column.examples)):
            column.type = "date" if all(map(_ISO_DAY.fullmatch, column.examples)) else "timestamp"
    elif column.is_temporal and not all(
        _ISO_DAY.match(v) or _PLACEHOLDER.match(v) or not v for v in column.examples
    ):
        column.type = "integer" if column.cell_type == "number" else "text"
        column.add_comment("a time in another form: declare it a timestamp, with its date_format")


def find_misfits(
    local: DuckDBPyConnection, rows: str, columns: Sequence[DraftColumn], zone: str = "UTC"
) -> dict[DraftColumn, list[str]]:
    """Return some of the values that a run could not read in their column's type, for each that has any."""
    fields = {
        column: Field(
            column.name,
            f"v{column.sql}",
            Column.model_construct(type=column.type, missing=column.settings.get("missing"), timezone=zone),
            column.sql,
            column.cell_type,
        )
        for column in columns
        if column.type != "text"
    }
    if not fields:
        return {}
    typer = RowTyper(local, rows, list(fields.values()))
    typer.detect_formats()
    lists = (f"list(DISTINCT {text_of(f)}) FILTER ({_is_misfit(f)})" for f in fields.values())
    found = local.execute(f"SELECT {', '.join(lists)} FROM ({typer.select()})").fetchall()[0]
    return {column: values for column, values in zip(fields, found, strict=True) if values}


def _is_misfit(field: Field) -> str:
    unparsed = f"{text_of(field)} NOT NULL AND {field.value} IS NULL"
    return f"{unparsed} OR {year_range_check(field).fails}" if field.column.kind == "timestamp" else unparsed


def _widen(column: DraftColumn, misfits: list[str], *, is_loose: bool) -> None:
    """Change a column so that these values may fit. Repeated, this ends at text."""
    if "missing" not in column.settings and all(map(_PLACEHOLDER.fullmatch, misfits)):
        column.settings["missing"] = sorted(misfits)
        return
    wider = _WIDER.get(column.type) or _WIDER.get(column.kind, "text")
    column.type = "float" if is_loose and wider == "decimal(38,18)" else wider
    column.comment = "some values fit no narrower type"
    column.settings.pop("missing", None)


def has_local_times(draft: Draft) -> bool:
    """True if the sample has a timestamp with no offset."""
    times = (column for column in draft.columns.values() if column.kind == "timestamp")
    return any(_LOCAL_TIME.fullmatch(value) for column in times for value in column.examples)


def make_text(column: DraftColumn) -> None:
    column.type = "text"
    column.settings.pop("missing", None)
