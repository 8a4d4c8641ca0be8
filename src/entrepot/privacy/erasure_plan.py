"""Finds people in the vault and the raw batches, and then removes them.

Each step of the removal leaves enough for the people to be found again, so an erasure that is interrupted is
simply repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from entrepot.ledger import state
from entrepot.outputs.output import Output
from entrepot.privacy import raw_edits, vault_edits
from entrepot.privacy.audit_cleanup import clean_audit_tables, clear_error_keys
from entrepot.privacy.list_cleanup import clean_lists
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search, hash_sql
from entrepot.privacy.vault_edits import VaultMatches
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import names, quote, text, union
from entrepot.vault import layout


@dataclass(frozen=True)
class Touch:
    """How many rows an erasure changes in one place: a source's vault, or a raw batch."""

    place: str
    removed: int  # rows that are the person, and are deleted
    emptied: int  # rows that lose the reference and their personal columns


class ErasurePlan:
    """The rows that concern the people of a search. Building a plan changes no stored data.

    `rewrite_files` and then `rewrite_warehouse` apply it. With `vault=False`, only the given files are
    searched, as is enough for new deliveries.
    """

    def __init__(self, search: Search, files: Sequence[RawBatchFile], *, vault: bool = True) -> None:
        self.search, self.project = search, search.project
        self.vault_matches: dict[str, VaultMatches] = {}
        self.files = files
        file_matches: dict[Path, str | None] = {}
        due = sorted(
            self.project.erasure_scopes, key=lambda name: len(self.project.erasure_scopes[name].parents)
        )
        while due:  # each new owned key makes the sources that depend on it due again
            source = self.project.sources[due.pop(0)]
            own = {
                c.raw.path: raw_edits.match_rows(search, c)
                for c in files
                if c.source and c.source.name == source.name
            }
            file_matches |= own
            matches = list(filter(None, own.values()))
            if vault and (stored := vault_edits.find_matches(search, source)):
                self.vault_matches[source.name] = stored
                matches.append(stored.matches)
            is_tracked = self.project.erasure_scopes[source.name].tracks_erased_keys
            if is_tracked and sum(search.add_owned_keys(source, table) for table in matches) > 0:
                due += [name for name in self._list_dependent_sources(source.hub) if name not in due]
        found = (
            raw_edits.plan_edits(search, file, file_matches.get(file.raw.path), lambda: self._traces)
            for file in files
        )
        self.file_edits = [edits for edits in found if edits is not None]

    def _list_dependent_sources(self, hub: str) -> list[str]:
        """Return the sources that belong to a hub, or whose rows refer to it as their parent."""
        return [
            name
            for name, scope in self.project.erasure_scopes.items()
            if self.project.sources[name].hub == hub or any(parent.hub == hub for parent in scope.parents)
        ]

    def may_affect_stored_rows(self, hubs: Sequence[str]) -> bool:
        """True if stored rows may depend on the keys of `hubs` just found to be about erased people.

        For example, a new delivery shows that an order is an erased customer's, and the order's lines are
        loaded already.
        """
        search, scopes = self.search, self.project.erasure_scopes
        if any(parent.hub in hubs for scope in scopes.values() for parent in scope.parents):
            return True
        with search.engine.transaction():
            for edits in self.file_edits:
                if edits.matches and (source := edits.file.source) and source.hub in hubs:
                    key = hash_sql(source, source.key_columns)
                    keys = f"SELECT {key} AS hash_key FROM {edits.matches} WHERE _owned"
                    hub = search.engine.dialect.table("vault", layout.hub_name(source))
                    uploaded = search.engine.upload("keys", keys)
                    if search.engine.rows(
                        f"SELECT 1 FROM {hub} AS h JOIN {uploaded} AS k ON k.hash_key = h.hash_key LIMIT 1"
                    ):
                        return True
        return False

    @cached_property
    def _traces(self) -> str | None:
        """A local table of the people's traces (see `mentions`), or None if no text column could hold any.

        Values of one or two characters, short numbers, and values that someone else also has are left out.
        """
        search, found = self.search, []
        for vault in self.vault_matches.values():
            for satellite in (
                layout.satellites(vault.source) if search.count_rows(f"{vault.matches} WHERE _gone") else []
            ):
                for name, column in vault.source.stored_columns.items():
                    is_identifying = column.kind == "text" and (column.personal or name in vault.source.key)
                    if is_identifying and name in satellite.columns:
                        found.append(self._select_unshared_values(vault, satellite, name))
        if not found:
            return None
        return search.temp_table(
            f"SELECT DISTINCT lower(trace) AS trace FROM ({union(found)}) "
            "WHERE length(trace) > 2 AND NOT regexp_full_match(trace, '[\\d.,]{1,7}')"
        )

    def _select_unshared_values(self, vault: VaultMatches, satellite: layout.Satellite, column: str) -> str:
        """Return a SELECT of the people's values in a column that no other key of the satellite has."""
        engine = self.search.engine
        with engine.transaction():
            theirs = engine.upload(
                "theirs",
                f"SELECT DISTINCT hash_key, {quote(column)} AS trace FROM {vault.matches} WHERE _gone",
            )
            return "FROM " + self.search.download(f"""
                SELECT trace FROM {theirs} AS t WHERE NOT EXISTS (
                    SELECT 1 FROM {satellite.table(engine.dialect)} AS s
                    WHERE s.{quote(column)} = t.trace
                    AND NOT EXISTS (SELECT 1 FROM {theirs} AS o WHERE o.hash_key = s.hash_key)
                )""")

    def count_touched_rows(self) -> list[Touch]:
        """Return how many rows would be removed or emptied in each place, for the receipt."""
        found, count_rows = [], self.search.count_rows
        for name, vault in self.vault_matches.items():
            changed = vault_edits.select_changed_rows(self.search, vault)
            found.append(
                Touch(
                    f"vault: {name}",
                    count_rows(f"{changed} WHERE _gone"),
                    count_rows(f"{changed} WHERE NOT _gone"),
                )
            )
        for edits in self.file_edits:
            batch = edits.file.batch
            place = (
                f"batch {batch.batch} of {batch.source} ({batch.status})"
                if batch
                else edits.file.raw.path.name
            )
            found.append(Touch(f"raw: {place}", edits.removed + edits.erase_header, edits.emptied))
        return [touch for touch in found if touch.removed or touch.emptied]

    def find_unmatched_keys(self, kind: SubjectType, keys: str) -> list[int]:
        """Return the `_number` of each key in the local table `keys` that is sought, but is in no row."""
        search = self.search
        matched = [(vault.source, vault.matches) for vault in self.vault_matches.values()]
        matched += [(e.file.source, e.matches) for e in self.file_edits if e.file.source and e.matches]
        unmatched = search.temp_table(f"""
            SELECT _number, {hash_sql(kind.source, kind.key)} AS hash_key FROM {keys}
            WHERE {search.id_sql(hash_sql(kind.source, kind.key))}
                IN (SELECT id FROM {search.sought} WHERE among = {text(kind.name)})""")
        for source, matches in matched:
            for probe in search.list_probes(source) if search.count_rows(unmatched) else []:
                if probe.target == kind.name:
                    found = f"SELECT {hash_sql(source, probe.columns)} FROM {matches} WHERE {probe.flag}"
                    search.local.execute(f"DELETE FROM {unmatched} WHERE hash_key IN ({found})")
        return [n for (n,) in search.local.execute(f"SELECT _number FROM {unmatched} ORDER BY 1").fetchall()]

    def rewrite_files(self) -> list[RawBatchFile]:
        """Rewrite the raw files that need it. Return all the files, as they are afterwards."""
        new = {
            edits.file.raw.path: raw_edits.rewrite(self.search, edits) for edits in self.file_edits if edits
        }
        return [replace(file, raw=new.get(file.raw.path, file.raw)) for file in self.files]

    def rewrite_warehouse(
        self, session: Session, files: Sequence[RawBatchFile], outputs: Sequence[Output]
    ) -> bool:
        """Remove the people from the vault and the audit tables. Return True if these held any of their data.

        Runs in the caller's transaction. `files` is the result of `rewrite_files`.
        """
        ledger, changed = session.ledger, False
        for vault in self.vault_matches.values():
            if moved := vault_edits.erase_rows(self.search, vault):
                changed = True
                ledger.invalidate(vault.source.name, self._forget_keys(session, vault, outputs))
                clear_error_keys(self.search, ledger, vault.source, moved)
        for name, lists in ledger.all(state.LISTS).items():
            if name in self.project.erasure_scopes:
                source, members = self.project.sources[name], self.vault_matches.get(name)
                changed |= clean_lists(self.search, source, lists["parent"], members)
        return clean_audit_tables(self.search, ledger, files) or changed

    def _forget_keys(self, session: Session, vault: VaultMatches, outputs: Sequence[Output]) -> list[str]:
        """Remove erased keys from the outputs. Return the checkpoints of tables that need no rebuild."""
        count_rows, source, gone = self.search.count_rows, vault.source, f"{vault.matches} WHERE _gone"
        if not count_rows(gone):
            return []
        keys = session.engine.upload("gone", f"SELECT DISTINCT {names(source.key_columns)} FROM {gone}")
        up_to_date = [name for output in outputs for name in output.forget(session, source.name, keys)]
        changed = vault_edits.select_changed_rows(self.search, vault)
        altered = f"{vault.rows} WHERE hash_key IN (SELECT hash_key FROM {changed})"
        return up_to_date if count_rows(altered) == count_rows(gone) else []
