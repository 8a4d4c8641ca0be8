"""Writing the marts' tables: whole, or only the rows that a load affects."""

from datetime import datetime

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.ledger import Ledger, state
from entrepot.marts import keys, local_build
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts, unresolved
from entrepot.outputs.reader import VaultReader
from entrepot.sql import names, quote
from entrepot.vault.new_rows import NewRows


class StoredDimension:
    def __init__(self, ledger: Ledger, members: Members, new_rows: NewRows | None = None) -> None:
        self.first_load = new_rows if new_rows and new_rows.since is None else None
        self.ledger, self.engine, self.members = ledger, ledger.engine, members
        self.reader, self.table, self.code = members.reader, members.table, members.code
        self.relation = self.engine.dialect.table("mart", self.table.relation)
        self.registry = self.engine.dialect.table("audit", keys.registry_name(self.table))

    @property
    def last_key(self) -> int:
        return int(self.ledger.get(state.LAST_SURROGATE_KEY[self.table.name]) or 0)

    def derive(self) -> None:
        """Every row, with the keys that the registry remembers."""
        self.engine.execute(f"DELETE FROM {self.relation}")
        self._append(keys.standing_members(self.engine.dialect, self.table))
        remembered, kept = self.reader.count(self.registry), self.first_load
        if kept and not remembered and local_build.can_number(self.members):
            self._copy(local_build.numbered(self.members, kept.select, self.last_key))
            return
        rows = self.members.rows(reader=self.reader.first_rows(self.table.origin))
        if remembered or self.reader.restricted:
            numbered = self._renumbered(rows, self.registry)
            self.engine.execute(f"DELETE FROM {self.registry}")
            self._add(numbered)
            return
        # The first time, rows go straight to the table, and the registry is read back from there.
        numbered = f"(SELECT m.*, {self.last_key} + _number AS _sk FROM {self.engine.number_rows(rows)} AS m)"
        self._append(keys.shown(self.code, self.table, numbered))
        stored = f"""(
            SELECT {self.code.named([quote(name) for name in self.table.key])}, {quote(self.table.sk)} AS _sk,
                valid_from AS _from, valid_to AS _to, member AS _member
            FROM {self.relation} WHERE {quote(self.table.sk)} > 0)"""
        closed = self.engine.rows(f"SELECT 1 FROM {self.relation} WHERE NOT is_current LIMIT 1")
        entries = keys.registered(self.code, stored) if closed else keys.registered_alone(self.code, stored)
        self._register(f"({entries})")
        self._note_highest(self.relation, self.table.sk)

    def _copy(self, numbered: str) -> None:
        """From a table of the embedded DuckDB, in which each code has one row."""
        code = keys.code_of(LOCAL, self.table)
        self.engine.upload_into(
            self.relation, list(self.table.columns), keys.shown(code, self.table, numbered)
        )
        self.engine.upload_into(
            self.registry, list(keys.registry_columns(code)), keys.registered_alone(code, numbered)
        )
        self._note_highest(self.relation, self.table.sk)

    def revise(self, scope: str) -> str:
        """The rows of the codes in `scope`. Gives the work table of `keys.moves`; empty text if none."""
        code = self.code
        old = self._entries(code.among(code.of("r"), scope))
        numbered = self._renumbered(self.members.rows(scope), old)
        self._remove(old)
        moves = self.reader.temp_table(keys.moves(code, old, self._add(numbered)))
        return moves if self.reader.count(moves) else ""

    def infer(self, cited: str) -> bool:
        """Add a member for each unknown code of a select."""
        unknown = keys.inferred(self.code, self.table, f"({cited})", self.registry)
        numbered = self.reader.temp_table(keys.numbered(self.code, unknown, self.last_key))
        if found := self.reader.count(numbered):
            self._add(numbered)
        return found > 0

    def prune(self, citing: list[tuple["StoredFact", str]]) -> bool:
        """Remove the inferred members that none of these facts points at, in these roles."""
        unused = f"SELECT _sk FROM {self.registry} WHERE _member = 'inferred'"
        if not self.reader.count(f"({unused})"):
            return False
        for fact, sk in citing:
            fact.seek(sk)
            unused = f"""
                SELECT r._sk FROM ({unused}) AS r LEFT JOIN {fact.relation} AS f ON f.{quote(sk)} = r._sk
                WHERE f.{quote(sk)} IS NULL"""
        if found := self.reader.count(f"({unused})"):
            self._remove(self._entries(f"_member = 'inferred' AND _sk IN ({unused})"))
        return found > 0

    def _entries(self, where: str) -> str:
        return self.reader.temp_table(
            f"SELECT r.*, _sk AS {quote(self.table.sk)} FROM {self.registry} AS r WHERE {where}"
        )

    def _renumbered(self, rows: str, old: str) -> str:
        """A code that has lost all its rows stays as an inferred member, until `prune` finds it unused."""
        known = self.reader.temp_table(rows)
        members = f"SELECT * FROM {known} AS k UNION ALL {keys.inferred(self.code, self.table, old, known)}"
        return self.reader.temp_table(keys.renumbered(self.code, self.table, members, old, self.last_key))

    def _remove(self, entries: str) -> None:
        self.engine.delete(self.relation, entries, [self.table.sk])
        self.engine.delete(self.registry, entries, keys.entry_key(self.code))

    def _append(self, select: str) -> None:
        self.engine.append(self.relation, list(self.table.columns), select)

    def _add(self, numbered: str) -> str:
        """Gives a work table of what the registry gains."""
        self._append(keys.shown(self.code, self.table, numbered))
        entries = self.reader.temp_table(keys.registered(self.code, numbered))
        self._register(entries)
        self._note_highest(entries, "_sk")
        return entries

    def _register(self, entries: str) -> None:
        self.engine.append(
            self.registry, list(keys.registry_columns(self.code)), f"SELECT * FROM {entries} AS e"
        )

    def _note_highest(self, relation: str, sk: str) -> None:
        highest = self.engine.value(f"SELECT max({quote(sk)}) FROM {relation} AS n") or 0
        self.ledger.put(state.LAST_SURROGATE_KEY[self.table.name], max(self.last_key, highest))


class StoredFact:
    """Its methods give the dimensions that gained inferred members."""

    def __init__(
        self, facts: Facts, dimensions: dict[str, StoredDimension], new_rows: NewRows | None
    ) -> None:
        self.facts, self.dimensions, self.new_rows = facts, dimensions, new_rows
        self.registries = {
            p.dimension: dimensions[p.dimension].registry for p in facts.table.dimension_keys.values()
        }
        self.reader, self.engine, self.table = facts.reader, facts.reader.engine, facts.table
        self.relation = self.engine.dialect.table("mart", self.table.relation)
        self.is_derived = False  # whole, in this refresh
        self.added = ""  # a relation of the `Facts.rows` that `extend` was given
        self.copied = ""  # a select of the embedded DuckDB, if it derived them from that

    def derive(self) -> set[str]:
        self.engine.execute(f"DELETE FROM {self.relation}")
        self.is_derived = True
        return self.extend(self.first_rows(None) or self.reader, many=True)

    def first_rows(self, since: datetime | None) -> VaultReader | None:
        kept = self._get_new_rows(since)
        return self.reader.first_rows(self.table.origin, since, certain=bool(kept))

    def _get_new_rows(self, since: datetime | None) -> NewRows | None:
        """Return the rows that are still in memory, if they are all that the source gained after `since`."""
        return self.new_rows if self.new_rows and self.new_rows.since == since else None

    def extend(self, reader: VaultReader, *, many: bool) -> set[str]:
        """Add the facts of a reader, none of whose keys the table has."""
        rows = self.facts.rows(reader=reader)
        self.added = f"({rows})"
        kept = reader.firsts and self._get_new_rows(reader.firsts.since)
        members = sum(self.dimensions[name].last_key for name in self.registries)
        if kept and kept.size >= members and local_build.can_resolve(self.facts, kept.select):
            self.copied, select = kept.select, local_build.resolved(self.facts, kept.select, self.registries)
            self.engine.upload_into(self.relation, list(self.table.columns), select)
        else:
            self._append(self.added, many=many)
        return self._adopt(rows)

    def added_dates(self) -> str:
        """A relation with the date keys of the facts that this refresh has added."""
        if self.copied:
            return self.engine.upload(f"dates_{self.table.name}", local_build.dates(self.facts, self.copied))
        return self.relation if self.is_derived else self.reader.temp_table(self.facts.dates(self.added))

    def revise(self, scope: str) -> set[str]:
        self.seek(*self.table.key)
        self.engine.delete(self.relation, scope, list(self.table.key))
        rows = self.facts.rows(scope)
        self._append(f"({rows})")
        return self._adopt(rows)

    def repoint(self, sk: str, moves: str) -> bool:
        """A change that comes in time moves none, which a look at the latest facts shows."""
        if not (recent := self.facts.recent(sk, moves)):
            self.seek(sk)
        wrong = self.reader.temp_table(self.facts.repointed(self.relation, sk, moves, recent or "TRUE"))
        if found := self.reader.count(wrong):
            self.seek(sk)
            self.seek(*self.table.key)
            self.engine.update(self.relation, wrong, list(self.table.key), [sk])
        return found > 0

    def seek(self, *columns: str) -> None:
        """Many facts are only ever added to, and so never pay for an index that finds a row again."""
        self.engine.ensure_index(self.relation, {name: self.table.columns[name] for name in columns})

    def _append(self, rows: str, *, many: bool = False) -> None:
        resolved = self.facts.resolved(rows, self.registries, many=many)
        self.engine.append(self.relation, list(self.table.columns), resolved)

    def _adopt(self, rows: str) -> set[str]:
        """Unknown codes are rare, so they are looked for afterwards, and not in a pass of their own."""
        table, unknown = self.table, unresolved(self.table)
        if not unknown or not self.reader.count(self.relation, unknown):
            return set()
        key = names(table.key)
        orphans = self.reader.temp_table(f"""
            SELECT * FROM ({rows}) AS r
            WHERE ({key}) IN (SELECT {key} FROM {self.relation} WHERE {unknown})""")
        grown = {
            pointer.dimension
            for sk, pointer in table.dimension_keys.items()
            if self.dimensions[pointer.dimension].infer(self.facts.cited(orphans, sk))
        }
        self.engine.execute(f"DELETE FROM {self.relation} WHERE {unknown}")
        self._append(orphans)
        return grown
