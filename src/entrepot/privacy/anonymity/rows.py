"""Copies the rows of a relation or a file into the embedded DuckDB, each with the person it is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from duckdb import DuckDBPyConnection

from entrepot.engines import Engine
from entrepot.errors import SourceError, UnreadableDelivery, UsageError
from entrepot.extract.delivery import PROBLEM
from entrepot.extract.files import read_local_file
from entrepot.ledger import Ledger
from entrepot.marts.temp_build import build_in_temp_tables
from entrepot.models.plan import load_plan
from entrepot.outputs.reader import VaultReader
from entrepot.privacy.anonymity.people import Relation, Route
from entrepot.privacy.minimiser import Minimiser
from entrepot.project import Project
from entrepot.project.releases import SCHEMAS
from entrepot.project.settings import suggest_choice
from entrepot.sql import names, quote
from entrepot.staging.raw import LINE, RawFile, write_raw

_TABLE = "measured"


@dataclass(frozen=True)
class Rows:
    """A local table of the rows to measure or release."""

    table: str  # has a column `_person`, unless each row counts as one person
    person: str | None  # the columns or references that identify a person, for the report


def relation_columns(engine: Engine, relation: Relation) -> list[str]:
    """Return the names of a relation's columns, or raise if the warehouse does not have it."""
    known = engine.relations()
    if (relation.schema, relation.table) not in known:
        if relation.column_names:
            raise UsageError(f"{relation} is declared, but not in the warehouse yet. Run `entrepot run`.")
        choices = [".".join(name) for name in sorted(known) if name[0] in SCHEMAS]
        raise UsageError(
            f'There is no relation or file "{relation}". {suggest_choice(str(relation), choices)}'
        )
    table = engine.dialect.table(relation.schema, relation.table)
    return list(engine.arrow(f"SELECT * FROM {table} WHERE FALSE").schema.names)


def require_columns(wanted: Sequence[str], known: Sequence[str], owner: object) -> None:
    """Raise if a wanted column is not among the known ones. `owner` is the table or file, for messages."""
    for column in wanted:
        if column not in known:
            raise UsageError(f'{owner} has no column "{column}". {suggest_choice(column, known)}')


def download_rows(
    engine: Engine,
    project: Project,
    relation: Relation,
    columns: Sequence[str],
    person: Sequence[str],
    *,
    include_restricted: bool,
    purposes: Sequence[str] = (),
) -> Rows:
    """Download a relation's columns to a local table, and number the person that each row is about.

    `person` names the columns that identify a person. If it is empty, references are followed to a subject,
    or else the relation's key is used. Without `include_restricted`, the rows of restricted people are not
    downloaded, nor those of people who object to one of `purposes`.
    """
    known = relation_columns(engine, relation)
    require_columns([*columns, *person], known, relation)
    route = None if person else relation.route(project)
    person = person or [column for column in relation.key if column in known]
    hops = _join_steps(project, relation, route) if route else []
    first_key = [relation.column_names[column] for column in hops[0][0]] if hops else person

    conditions = ["member = 'known'"] if relation.table.startswith("dim_") and "member" in known else []
    if relation.shape and not include_restricted:
        reader = VaultReader.open(engine, project, engine.relations(), "release", purposes)
        if restricted_keys := reader.find_restricted(relation.shape):
            key_columns = (
                column for column in project.shapes[relation.shape].key if column in relation.column_names
            )
            same_key = " AND ".join(
                f"x.{quote(column)} = r.{quote(relation.column_names[column])}" for column in key_columns
            )
            conditions.append(f"NOT EXISTS (SELECT 1 FROM {restricted_keys} AS x WHERE {same_key})")
    downloaded = engine.download(
        "anonymity",
        f"""SELECT {names(dict.fromkeys([*columns, *first_key]))}
        FROM {_select_without_objectors(engine, project, relation, purposes)} AS r
        WHERE {" AND ".join(conditions) or "TRUE"}""",
    )

    label_joins, current_key = [], [f"r.{quote(column)}" for column in first_key]
    for number, ((_, name), (next_columns, _)) in enumerate(pairwise(hops)):
        key = project.shapes[name].key
        selected = names(dict.fromkeys([*key, *next_columns, "inscribed_from"]))
        versions = engine.download(
            f"hop_{number}", f"SELECT {selected} FROM {engine.dialect.table('history', name)}"
        )
        latest = f"SELECT DISTINCT ON ({names(key)}) * FROM {versions} ORDER BY inscribed_from DESC"
        on = " AND ".join(
            f"h{number}.{quote(k)} = {value}" for k, value in zip(key, current_key, strict=True)
        )
        label_joins.append(f"LEFT JOIN ({latest}) AS h{number} ON {on}")
        current_key = [f"h{number}.{quote(column)}" for column in next_columns]
    _create_table(
        engine.local, [names(columns, "r")], current_key, f"{downloaded} AS r {' '.join(label_joins)}"
    )
    return Rows(_TABLE, ".".join(link.name for link in route) if route else ", ".join(person) or None)


def _select_without_objectors(
    engine: Engine, project: Project, relation: Relation, purposes: Sequence[str]
) -> str:
    """Return the relation; for a table of the star, as a data mart with these purposes would show it.

    Leaving out their own rows is not enough there, as a path may show their values in the rows of others.
    """
    stored = engine.dialect.table(relation.schema, relation.table)
    if not purposes or relation.schema != "mart":
        return stored
    ledger, star = Ledger(engine), replace(project.stars[None], purposes=tuple(purposes))
    select = build_in_temp_tables(ledger, load_plan(ledger, project).require_valid(), star).get(str(relation))
    if not select:
        raise UsageError(
            f"{relation} is no dimension or fact, so those who object cannot be left out of it. "
            "Release one of those, or a source."
        )
    return f"({select})"


def read_file(
    local: DuckDBPyConnection, path: Path, scratch: Path, minimiser: Minimiser | None = None
) -> RawFile:
    """Read a file that belongs to no source into a raw copy in `scratch`.

    A single malformed record raises an error, because the figures would otherwise cover only part of the
    file.
    """
    reader = read_local_file(path)
    try:
        chunks = minimiser.minimise(reader) if minimiser else reader
        raw = write_raw(scratch / "file.parquet", chunks, lambda: {"columns": dict(reader.columns())})
    except (UnreadableDelivery, SourceError, OSError) as error:
        raise UsageError(f"{path} cannot be read. {getattr(error, 'strerror', None) or error}") from None
    if PROBLEM in raw.marks:
        first = f"SELECT {LINE}, {PROBLEM} FROM {raw.scan(local)} WHERE {PROBLEM} NOT NULL ORDER BY 1 LIMIT 1"
        for line, problem in local.execute(first).fetchall():
            raise UsageError(f"{path.name}, line {line}: {problem.rstrip('.')}. Correct it there.")
    return raw


def copy_file_rows(
    local: DuckDBPyConnection,
    raw: RawFile,
    columns: Sequence[str],
    person: Sequence[str],
    sensitive: str | None,
) -> Rows:
    """Copy a file's columns to a local table: as text, except a sensitive column of plain numbers."""
    values = {column: f"nullif(trim(r.{quote(column)}), '')" for column in [*columns, *person]}
    if sensitive:
        plain = f"bool_and(regexp_full_match({values[sensitive]}, '-?(0|[1-9]\\d{{0,14}})(\\.\\d+)?'))"
        if local.execute(f"SELECT {plain} FROM {raw.scan(local)} AS r").fetchall()[0][0]:
            values[sensitive] += "::DOUBLE"
    selected = [f"{values[column]} AS {quote(column)}" for column in columns]
    _create_table(local, selected, [values[column] for column in person], f"{raw.scan(local)} AS r")
    return Rows(_TABLE, ", ".join(person) or None)


def _create_table(
    local: DuckDBPyConnection, selected: Sequence[str], person: Sequence[str], rows: str
) -> None:
    """Create the local table, with each person numbered in `_person`.

    Rows with no person count as one person's, since they might all be.
    """
    rank = [f"dense_rank() OVER (ORDER BY {', '.join(person)}) AS _person"] if person else []
    local.execute(
        f"CREATE OR REPLACE TEMP TABLE {_TABLE} AS SELECT {', '.join([*selected, *rank])} FROM {rows}"
    )


def _join_steps(project: Project, relation: Relation, route: Route) -> list[tuple[tuple[str, ...], str]]:
    """Return the joins that lead to the person, each as (columns, target shape).

    A mart that lacks the columns of the first reference gets them by joining on its own key first.
    """
    assert relation.shape
    hops = [(link.columns, link.target) for link in route]
    if set(route[0].columns) <= relation.column_names.keys():
        return hops
    return [(project.shapes[relation.shape].key, relation.shape), *hops]
