"""Writing the marts' tables: rebuilding them, or updating only the rows that a load affects."""

from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.engines.embedded import fit_large_join
from entrepot.ledger import Ledger, state
from entrepot.marts import keys, local_build
from entrepot.marts.dimensions import DimensionRows
from entrepot.marts.facts import FactRows, build_unresolved_test
from entrepot.outputs.changes import ADDED, REMOVED, Changes
from entrepot.outputs.key_match import KeyMatch
from entrepot.outputs.output import FEW
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import explain_rule_errors
from entrepot.sql import anti_join, names, quote
from entrepot.vault import incoming
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.new_rows import NewRows


class StoredDimension:
    """Writes a dimension's table and its registry of surrogate keys."""

    def __init__(self, ledger: Ledger, rows: DimensionRows, new_rows: NewRows | None = None) -> None:
        self.first_load = new_rows if new_rows and new_rows.since is None else None
        self.ledger, self.engine, self.rows = ledger, ledger.engine, rows
        self.reader, self.table, self.natural_key = rows.reader, rows.table, rows.natural_key
        self.relation = self.engine.dialect.table(self.table.schema, self.table.relation)
        self.label, self.changes = self.table.label, self.reader.changes or Changes(self.engine)
        self.registry = self.engine.dialect.table("audit", keys.registry_name(self.table))

    @property
    def last_key(self) -> int:
        """The highest surrogate key that was ever assigned."""
        return int(self.ledger.get(state.LAST_SURROGATE_KEY[self.table.name]) or 0)

    def rebuild(self, unrestricted: VaultReader | None = None) -> None:
        """Write every row again, with the surrogate keys that the registry remembers.

        For a dimension from a model, `unrestricted` reads that model as it would be with no restrictions.
        """
        self.changes.mark_rewritten(self.label)
        self.engine.execute(f"DELETE FROM {self.relation}")
        self._append(keys.select_special_members(self.engine.dialect, self.table))
        has_keys_to_keep = bool(self.reader.count(self.registry) or self.table.mart)
        if not has_keys_to_keep and (first_rows := self._find_first_rows()):
            self._upload(local_build.number_members(self.rows, first_rows, self.last_key))
            return
        rows = self.rows.select(reader=self.reader.limit_to_new_keys(self.table.origin))
        if unrestricted:
            rows = self.rows.add_withheld(rows, unrestricted)
        if has_keys_to_keep or self.reader.restricted:
            numbered = self._assign_keys(rows, self.registry)
            self.engine.execute(f"DELETE FROM {self.registry}")
            self._add(numbered)
            return
        # With no keys to keep, rows go straight to the table, and the registry is filled from there.
        numbered = f"(SELECT m.*, {self.last_key} + _number AS _sk FROM {self.engine.number_rows(rows)} AS m)"
        self._append(keys.select_dimension_rows(self.natural_key, self.table, numbered))
        key = self.natural_key.alias_parts([quote(name) for name in self.table.key])
        stored = f"""(
            SELECT {key}, {quote(self.table.sk)} AS _sk,
                valid_from AS _from, valid_to AS _to, member AS _member
            FROM {self.relation} WHERE {quote(self.table.sk)} > 0)"""
        closed = self.engine.rows(f"SELECT 1 FROM {self.relation} WHERE NOT is_current LIMIT 1")
        entries = (
            keys.select_entries(self.natural_key, stored)
            if closed
            else keys.select_single_entries(self.natural_key, stored)
        )
        self._register(f"({entries})")
        self._save_last_key(self.relation, self.table.sk)

    def _find_first_rows(self) -> str | None:
        """Return a large source as a relation of the embedded DuckDB, if it has one row per key there."""
        if self.reader.known_at or not local_build.can_number(self.rows):
            return None
        if self.first_load:
            return f"({self.first_load.select})"
        reader = self.engine.dialect is LOCAL and self.reader.limit_to_new_keys(self.table.origin)
        if not (reader and reader.first_rows) or reader.first_rows.source.satellites:
            return None
        table = satellites(reader.first_rows.source)[0].table(LOCAL)
        # Rows that are not committed yet have huge ids.
        rows, last_id = self.engine.rows(f"SELECT count(*), max(rowid) FROM {table}")[0]
        return table if rows >= incoming.LARGE and last_id < 2 * rows else None

    def _upload(self, numbered: str) -> None:
        """Fill the table and the registry from an embedded DuckDB relation with one row for each key."""
        natural_key = keys.make_natural_key(LOCAL, self.table)
        self.engine.upload_into(
            self.relation,
            list(self.table.columns),
            keys.select_dimension_rows(natural_key, self.table, numbered),
        )
        self.engine.upload_into(
            self.registry,
            list(keys.registry_columns(natural_key)),
            keys.select_single_entries(natural_key, numbered),
        )
        self._save_last_key(self.relation, self.table.sk)

    def update(self, scope: str) -> str:
        """Rewrite the rows of the natural keys in `scope`.

        Return a temporary table of `keys.select_moves`, or an empty string if no fact can need repointing.
        """
        natural_key = self.natural_key
        old = self._copy_entries(natural_key.is_in(natural_key.qualify("r"), scope))
        numbered = self._assign_keys(self.rows.select(scope), old)
        self._remove(old)
        moves = self.reader.temp_table(keys.select_moves(natural_key, old, self._add(numbered)))
        return moves if self.reader.count(moves) else ""

    def infer(self, referenced: str) -> bool:
        """Add an inferred member for each unknown natural key of a select. Return True if there were any."""
        unknown = keys.select_inferred(self.natural_key, self.table, f"({referenced})", self.registry)
        if self.table.mart:
            numbered = self._assign_keys(unknown, f"(SELECT * FROM {self.registry} AS r WHERE FALSE)")
        else:
            numbered = self.reader.temp_table(keys.assign_new_keys(self.natural_key, unknown, self.last_key))
        if found := self.reader.count(numbered):
            self._add(numbered)
        return found > 0

    def prune(self, referrers: list[tuple["StoredFact", str]]) -> bool:
        """Remove the inferred members that no fact points at. Return True if there were any.

        `referrers` are the fact tables that point at this dimension, each with the column that does.
        """
        unused = f"SELECT _sk FROM {self.registry} WHERE _member = 'inferred'"
        if not self.reader.count(f"({unused})"):
            return False
        for fact, sk in referrers:
            fact.ensure_index(sk)
            unused = f"""
                SELECT r._sk FROM ({unused}) AS r LEFT JOIN {fact.relation} AS f ON f.{quote(sk)} = r._sk
                WHERE f.{quote(sk)} IS NULL"""
        if found := self.reader.count(f"({unused})"):
            self._remove(self._copy_entries(f"_member = 'inferred' AND _sk IN ({unused})"))
        return found > 0

    def _copy_entries(self, where: str) -> str:
        return self.reader.temp_table(
            f"SELECT r.*, _sk AS {quote(self.table.sk)} FROM {self.registry} AS r WHERE {where}"
        )

    def _assign_keys(self, rows: str, old: str) -> str:
        """Return a temporary table of `rows` with surrogate keys, reusing those of the entries `old`.

        A natural key that has lost all its rows stays as an inferred member, until `prune` finds it unused.
        """
        known = self.reader.temp_table(rows)
        inferred = keys.select_inferred(self.natural_key, self.table, old, known)
        members = f"SELECT * FROM {known} AS k UNION ALL {inferred}"
        if self.table.mart:
            star = self.engine.dialect.table("audit", keys.registry_name(replace(self.table, mart=None)))
            old = f"({keys.select_with_borrowed(self.natural_key, old, star, known)})"
        return self.reader.temp_table(
            keys.assign_durable_keys(self.natural_key, self.table, members, old, self.last_key)
        )

    def _remove(self, entries: str) -> None:
        sk = quote(self.table.sk)
        old = f"SELECT * FROM {self.relation} WHERE {sk} IN (SELECT e.{sk} FROM {entries} AS e)"
        self.changes.record(self.label, old, REMOVED)
        self.engine.delete(self.relation, entries, [self.table.sk])
        self.engine.delete(self.registry, entries, keys.entry_key(self.natural_key))

    def _append(self, select: str) -> None:
        added = self.changes.record(self.label, select, ADDED)
        self.engine.append(self.relation, list(self.table.columns), added)

    def _add(self, numbered: str) -> str:
        """Add members to the table and the registry. Return a temporary table of the new entries."""
        self._append(keys.select_dimension_rows(self.natural_key, self.table, numbered))
        entries = self.reader.temp_table(keys.select_entries(self.natural_key, numbered))
        self._register(entries)
        self._save_last_key(entries, "_sk")
        return entries

    def _register(self, entries: str) -> None:
        self.engine.append(
            self.registry, list(keys.registry_columns(self.natural_key)), f"SELECT * FROM {entries} AS e"
        )

    def _save_last_key(self, relation: str, sk: str) -> None:
        highest = self.engine.value(f"SELECT max({quote(sk)}) FROM {relation} AS n") or 0
        self.ledger.put(state.LAST_SURROGATE_KEY[self.table.name], max(self.last_key, highest))


class StoredFact:
    """Writes a fact table. `rebuild`, `extend` and `update` return the dimensions that gained members."""

    def __init__(
        self, rows: FactRows, dimensions: dict[str, StoredDimension], new_rows: NewRows | None
    ) -> None:
        self.rows, self.dimensions, self.new_rows = rows, dimensions, new_rows
        self.registries = {
            p.dimension: dimensions[p.dimension].registry for p in rows.table.dimension_keys.values()
        }
        self.reader, self.engine, self.table = rows.reader, rows.reader.engine, rows.table
        self.relation = self.engine.dialect.table(self.table.schema, self.table.relation)
        self.label, self.changes = self.table.label, self.reader.changes or Changes(self.engine)
        key_types = {name: path.type for name, path in self.table.key.items()}
        from_model = self.reader.project.is_model(self.table.origin)  # then a key may have empty parts
        self.key = KeyMatch(self.engine.dialect, key_types, nullable=key_types if from_model else ())
        self.is_rebuilt = False  # in this refresh
        self.added = ""  # a subquery of the rows that `extend` added, with natural keys
        self.local_rows = ""  # their source rows in the embedded DuckDB, if they were derived there

    def rebuild(self) -> set[str]:
        self.engine.execute(f"DELETE FROM {self.relation}")
        self.changes.mark_rewritten(self.label)
        self.is_rebuilt = True
        return self.extend(self.make_new_keys_reader(None) or self.reader, many=True)

    def make_new_keys_reader(self, since: datetime | None) -> VaultReader | None:
        """Return a reader of the source's new keys after `since`, or None if old keys changed too."""
        new_rows = self._get_new_rows(since)
        return self.reader.limit_to_new_keys(self.table.origin, since, certain=bool(new_rows))

    def _get_new_rows(self, since: datetime | None) -> NewRows | None:
        """Return the rows that are still in memory, if they are all that the source gained after `since`."""
        return self.new_rows if self.new_rows and self.new_rows.since == since else None

    def extend(self, reader: VaultReader, *, many: bool) -> set[str]:
        """Add the facts that `reader` gives. None of their keys may be in the table yet."""
        rows = self.rows.select(reader=reader)
        self.added = f"({rows})"
        new_rows = reader.first_rows and self._get_new_rows(reader.first_rows.since)
        member_count = sum(self.dimensions[name].last_key for name in self.registries)
        if many:
            fit_large_join(self.engine.local, self.reader.project, member_count)
        is_bulk = new_rows and new_rows.size >= member_count and not self.changes.is_recording(self.label)
        if new_rows and is_bulk and local_build.can_resolve(self.rows, new_rows.select):
            self.local_rows, select = (
                new_rows.select,
                local_build.select_resolved(self.rows, new_rows.select, self.registries),
            )
            self.engine.upload_into(self.relation, list(self.table.columns), select)
        else:
            self._append(self.added, many=many)
        return self._infer_missing_members(rows)

    def find_added_dates(self) -> str:
        """Return a relation with the date keys of the facts that this refresh has added."""
        if self.local_rows:
            return self.engine.upload(
                f"dates_{self.table.name}", local_build.select_date_keys(self.rows, self.local_rows)
            )
        return (
            self.relation
            if self.is_rebuilt
            else self.reader.temp_table(self.rows.select_date_keys(self.added))
        )

    def update(self, scope: str) -> set[str]:
        """Rewrite the facts whose keys are in `scope`."""
        self.ensure_index(*self.table.key)
        self.changes.record(self.label, self._select_stored(scope), REMOVED)
        self.engine.delete_where(self.relation, scope, self.key.match("t", "u"))
        rows = self.rows.select(scope)
        self._append(f"({rows})")
        return self._infer_missing_members(rows)

    def find_emptied_rows(self) -> str | None:
        """Return a scope of the source rows that erasures have emptied, or None if a rebuild is called for.

        With joins, other facts may show those rows' values.
        """
        source = self.reader.project.sources.get(self.table.origin)
        if not source or len(self.rows.plan.tables) > 1:
            return None
        main = satellites(source)[0].table(self.engine.dialect)
        emptied = self.reader.temp_table(f"SELECT DISTINCT hash_key FROM {main} WHERE {ERASED} IS NOT NULL")
        if self.reader.count(emptied) > FEW:
            return None
        return self.reader.temp_table(self.reader.select_latest(source.name, [], emptied))

    def has_dangling_keys(self) -> bool:
        """True if a fact points at a member that is not in its dimension's registry."""
        for sk, dimension_key in self.table.dimension_keys.items():
            used = f"(SELECT {quote(sk)} AS _sk FROM {self.relation} WHERE {quote(sk)} > 0)"
            if self.reader.count(f"({anti_join(used, self.registries[dimension_key.dimension], ['_sk'])})"):
                return True
        return False

    def repoint(self, sk: str, moves: str) -> bool:
        """Point facts at other dimension rows, as `moves` says. Return True if any changed.

        A dimension change that arrives on time moves no fact, and reading the recent facts is enough to see
        that.
        """
        if not (recent := self.rows.build_recent_filter(sk, moves)):
            self.ensure_index(sk)
        moved = self.reader.temp_table(self.rows.select_repointed(self.relation, sk, moves, recent or "TRUE"))
        if found := self.reader.count(moved):
            self.ensure_index(sk)
            self.ensure_index(*self.table.key)
            self.changes.expect(self.label, found, self.relation)
            if self.key.nullable:  # rows with such a key cannot be told apart, so all are written again
                self.update(self.reader.temp_table(self._select_scope(moved)))
                return True
            self.changes.record(self.label, self._select_stored(moved), REMOVED)
            self.engine.update(self.relation, moved, list(self.table.key), [sk])
            self.changes.record(self.label, self._select_stored(moved), ADDED)
        return found > 0

    def _select_stored(self, keys: str) -> str:
        return f"SELECT * FROM {self.relation} AS f WHERE {self.key.is_in('f', keys)}"

    def _select_scope(self, keys: str) -> str:
        rows = self.reader.select_latest(self.table.origin, [])
        return f"SELECT * FROM ({rows}) AS r WHERE {self.key.is_in('r', keys)}"

    def ensure_index(self, *columns: str) -> None:
        """Index these columns on first need. Many fact tables are only appended to, and never pay for it."""
        self.engine.ensure_index(self.relation, {name: self.table.columns[name] for name in columns})

    def _append(self, rows: str, *, many: bool = False) -> None:
        resolved = self.rows.select_resolved(rows, self.registries, many=many)
        added = self.changes.record(self.label, resolved, ADDED)
        self.engine.append(self.relation, list(self.table.columns), added)

    def _infer_missing_members(self, rows: str) -> set[str]:
        """Infer members for the facts that found none, and write those facts again.

        Unknown natural keys are rare, so they are looked for after the insert, and not in a pass of their
        own.
        """
        table, unknown = self.table, build_unresolved_test(self.table)
        if not unknown or not self.reader.count(self.relation, unknown):
            return set()
        keys = self.reader.temp_table(f"SELECT {names(table.key)} FROM {self.relation} WHERE {unknown}")
        orphans = self.reader.temp_table(f"SELECT * FROM ({rows}) AS r WHERE {self.key.is_in('r', keys)}")
        if self.key.nullable:  # other rows may share such a key, and are written again too
            unknown = self.key.is_in("", keys)
        grown = {
            dimension_key.dimension
            for sk, dimension_key in table.dimension_keys.items()
            if self.dimensions[dimension_key.dimension].infer(self.rows.select_referenced_keys(orphans, sk))
        }
        self.changes.record(self.label, f"SELECT * FROM {self.relation} WHERE {unknown}", REMOVED)
        if self.key.nullable:
            self.engine.delete_where(self.relation, keys, self.key.match("t", "u"))
        else:
            self.engine.execute(f"DELETE FROM {self.relation} WHERE {unknown}")
        self._append(orphans)
        return grown


def guard_rules(mart: DimensionRows | FactRows) -> AbstractContextManager[None]:
    """Keep the values of a row on which one of the mart's rules fails out of the error message."""
    return explain_rule_errors(mart.table.label, mart.plan.rules, "marts")
