"""What a query reads: each input's rows without restricted people, and the rows of it that have changed."""

from datetime import datetime

from entrepot.fingerprint import fingerprint
from entrepot.models.catalog import CALENDAR, list_relations
from entrepot.models.plan import Plan
from entrepot.models.query import Query
from entrepot.outputs import calendar
from entrepot.outputs.changes import ADDED, REMOVED
from entrepot.outputs.output import FEW
from entrepot.outputs.reader import VaultReader
from entrepot.project.star import DimensionTable
from entrepot.sql import alias_list, names, quote, union

_NOT_INFERRED = "member <> 'inferred'"


class Inputs:
    """The inputs of one query. The selects give columns in lower case, as its compiled SQL names them.

    A model that the star needs runs before some facts. It is shown only the inferred members and the days
    that the facts before it give. Otherwise it could feed on its own result, and would differ from a rebuild.
    """

    def __init__(self, reader: VaultReader, plan: Plan, query: Query) -> None:
        self.reader, self.plan, self.query, self.project = reader, plan, query, plan.project
        self.types = list_relations(plan.project) | {label: m.columns for label, m in plan.models.items()}
        self._facts = plan.list_facts_before(query.label)
        self._partial: dict[str, tuple[str, object]] = {}  # by label: a relation, and what decides its rows
        for label in query.reads if self._facts is not None else ():
            if label == CALENDAR:
                self._partial[label] = self._read_days()
            elif isinstance(table := plan.star_tables.get(label), DimensionTable):
                self._partial[label] = self._read_members(label, table)

    def _read_days(self) -> tuple[str, object]:
        read, engine = self.reader.get_mart_table, self.reader.engine
        dates = [(read(f"mart.{fact.relation}"), sk) for fact in self._facts or () for sk in fact.dates]
        extent = calendar.measure_extent(engine, dates)
        return self.reader.temp_table(f"SELECT * FROM {calendar.upload_days(engine, extent)} AS d"), extent

    def _read_members(self, label: str, table: DimensionTable) -> tuple[str, object]:
        read, sk = self.reader.get_mart_table, quote(table.sk)
        inferred = f"SELECT {sk} FROM {read(label)} AS d WHERE NOT {_NOT_INFERRED}"
        used = [
            f"{inferred} AND {sk} IN (SELECT f.{quote(role)} FROM {read(f'mart.{fact.relation}')} AS f)"
            for fact in self._facts or ()
            for role, pointer in fact.dimension_keys.items()
            if pointer.dimension == table.name
        ]
        if not (used and self.reader.engine.rows(f"{inferred} LIMIT 1")):
            return f"(SELECT * FROM {read(label)} AS d WHERE {_NOT_INFERRED})", []
        shown = self.reader.temp_table(" UNION ".join(used))
        where = f"{_NOT_INFERRED} OR {sk} IN (SELECT {sk} FROM {shown} AS s)"
        keys = self.reader.engine.rows(f"SELECT {sk} FROM {shown} AS s ORDER BY 1")
        return f"(SELECT * FROM {read(label)} AS d WHERE {where})", keys

    def fingerprint(self) -> str:
        """Return a fingerprint of what changes the inputs' rows, other than loads and refreshes."""
        vault: list[object] = []
        for label, name in self.vault_inputs.items():
            stored, sources = self._list_stored(label), [s.name for s in self.project.shapes[name].sources]
            vault += [stored, sources, self.project.entities.get(name)]
            vault += [self.reader.fingerprint_restrictions(name, stored)]
        types = [[self.types[label][column] for column in read] for label, read in self.query.reads.items()]
        return fingerprint([vault, types, [decides for _, decides in self._partial.values()]])

    @property
    def vault_inputs(self) -> dict[str, str]:
        """The source or entity behind each input in `latest` or `history`."""
        return {label: label.partition(".")[2] for label in self.query.reads if not label.startswith("mart.")}

    def select_all(self) -> str:
        """Return the query's SQL."""
        return self.query.render(self.query.select, lambda slot: self.select_rows(slot["rows"]))

    def select_rows(self, label: str, keys: str | None = None) -> str:
        """Select an input. With `keys`, for one in the vault, only the hash keys in that relation."""
        if label in self.vault_inputs:
            return self.select_from(label, f"({self._select_vault(self.reader, label, keys)})")
        partial = self._partial.get(label)
        return self.select_from(label, partial[0] if partial else self.reader.get_mart_table(label))

    def select_from(self, label: str, relation: str | None) -> str:
        """Select the columns that are read of an input, from a relation that has them, or else no rows."""
        columns = self.query.reads[label]
        empty = self.reader.dialect.empty_select({column: self.types[label][column] for column in columns})
        return f"SELECT {alias_list(columns, map(str.lower, columns))} FROM {relation or f'({empty})'} AS i"

    def _select_vault(self, reader: VaultReader, label: str, keys: str | None) -> str:
        select = reader.select_latest if label.startswith("latest.") else reader.select_versions
        return select(self.vault_inputs[label], self._list_stored(label), keys)

    def _list_stored(self, label: str) -> list[str]:
        """Return the columns to read from the vault. Any column starts a version, so history needs all."""
        shape = self.project.shapes[self.vault_inputs[label]]
        return self.query.reads[label] if label.startswith("latest.") else list(shape.columns)

    def is_rewritten(self, label: str) -> bool:
        """True if any row of an input may have changed."""
        if label == CALENDAR and label in self._partial:
            return False
        return bool(self.reader.changes and self.reader.changes.is_rewritten(label))

    def find_touched_keys(self, label: str, since: datetime) -> str | None:
        """Return a table of the hash keys that loads have touched in the vault, or None if most were."""
        reader, name, columns = self.reader, self.vault_inputs[label], self._list_stored(label)
        keys = reader.temp_table(
            f"SELECT DISTINCT hash_key FROM ({reader.select_touched(name, since, columns)}) AS t"
        )
        size = reader.count(keys)
        return (
            None if size > FEW and 2 * size > reader.count(f"({reader.select_touched(name, None)})") else keys
        )

    def find_vault_changes(self, label: str, since: datetime, keys: str) -> str | None:
        """Return a temporary table of the old and the new rows of these keys, or None if they are alike."""
        assert self.reader.changes
        columns, states = (
            self.query.reads[label],
            {REMOVED: self.reader.as_known_at(since), ADDED: self.reader},
        )
        signed = union(
            f"SELECT {names(columns)}, {sign} AS _sign FROM ({self._select_vault(reader, label, keys)}) AS v"
            for sign, reader in states.items()
        )
        return self.reader.changes.find_net(signed, columns)

    def find_mart_changes(self, label: str) -> str | None:
        """Return a temporary table of the old and the new rows of an input in `mart`, or None."""
        assert self.reader.changes
        if label == CALENDAR and label in self._partial:
            return None  # its extent is part of the fingerprint, as the inferred members are
        where = _NOT_INFERRED if label in self._partial else "TRUE"
        return self.reader.changes.find(label, self.query.reads[label], where)
