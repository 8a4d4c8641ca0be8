"""One pass over the vault and the raw batches: first find, then remove.

Each step leaves what the next one needs to find them again, so a pass that is cut short is simply repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from entrepot.outputs.output import Output
from entrepot.privacy import raw_edits, satellites
from entrepot.privacy.audit_cleanup import forget_faults, reconcile
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.satellites import Held
from entrepot.privacy.search import Search, hashed
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import names, quote, text, union
from entrepot.vault import layout


@dataclass(frozen=True)
class Touch:
    place: str
    removed: int  # rows that are the person
    emptied: int  # rows that lose the reference and their personal columns


class ErasurePlan:
    def __init__(self, search: Search, files: Sequence[RawBatchFile], *, vault: bool = True) -> None:
        self.search, self.project = search, search.project
        self.held: dict[str, Held] = {}
        self.files, read = files, dict[Path, str | None]()
        due = sorted(
            self.project.erasure_scopes, key=lambda name: len(self.project.erasure_scopes[name].parents)
        )
        while due:  # a key that proves to be theirs sends us back to the rows that refer to it
            source = self.project.sources[due.pop(0)]
            own = {
                c.raw.path: raw_edits.read(search, c)
                for c in files
                if c.source and c.source.name == source.name
            }
            read |= own
            marks = list(filter(None, own.values()))
            if vault and (held := satellites.find(search, source)):
                self.held[source.name] = held
                marks.append(held.marks)
            remembered = self.project.erasure_scopes[source.name].tracks_erased_keys
            if remembered and sum(search.own(source, table) for table in marks) > 0:
                due += [name for name in self._depending_on(source.hub) if name not in due]
        found = (
            raw_edits.find(search, copy, read.get(copy.raw.path), lambda: self._traces) for copy in files
        )
        self.edits = [edits for edits in found if edits is not None]

    def _depending_on(self, hub: str) -> list[str]:
        return [
            name
            for name, reach in self.project.erasure_scopes.items()
            if self.project.sources[name].hub == hub or any(parent.hub == hub for parent in reach.parents)
        ]

    def reaches_further(self, hubs: Sequence[str]) -> bool:
        """Keys of these hubs have newly proved to be theirs. Might stored rows depend on them?"""
        search, reaches = self.search, self.project.erasure_scopes
        if any(parent.hub in hubs for reach in reaches.values() for parent in reach.parents):
            return True
        with search.engine.transaction():
            for edits in self.edits:
                if edits.marks and (source := edits.copy.source) and source.hub in hubs:
                    key = hashed(source, source.key_columns)
                    keys = f"SELECT {key} AS hash_key FROM {edits.marks} WHERE _owned"
                    hub = search.engine.dialect.table("vault", layout.hub_name(source))
                    among = search.engine.upload("keys", keys)
                    if search.engine.rows(
                        f"SELECT 1 FROM {hub} AS h JOIN {among} AS k ON k.hash_key = h.hash_key LIMIT 1"
                    ):
                        return True
        return False

    @cached_property
    def _traces(self) -> str | None:
        """Their keys and personal texts, but for numbers and what others have too."""
        search, found = self.search, []
        for held in self.held.values():
            for satellite in (
                layout.satellites(held.source) if search.size(f"{held.marks} WHERE _gone") else []
            ):
                for name, column in held.source.stored_columns.items():
                    telling = column.kind == "text" and (column.personal or name in held.source.key)
                    if telling and name in satellite.columns:
                        found.append(self._only_theirs(held, satellite, name))
        if not found:
            return None
        return search.table(
            f"SELECT DISTINCT lower(trace) AS trace FROM ({union(found)}) "
            "WHERE length(trace) > 2 AND NOT regexp_full_match(trace, '[\\d.,]{1,7}')"
        )

    def _only_theirs(self, held: Held, satellite: layout.Satellite, column: str) -> str:
        engine = self.search.engine
        with engine.transaction():
            theirs = engine.upload(
                "theirs", f"SELECT DISTINCT hash_key, {quote(column)} AS trace FROM {held.marks} WHERE _gone"
            )
            return "FROM " + self.search.fetch(f"""
                SELECT trace FROM {theirs} AS t WHERE NOT EXISTS (
                    SELECT 1 FROM {satellite.table(engine.dialect)} AS s
                    WHERE s.{quote(column)} = t.trace
                    AND NOT EXISTS (SELECT 1 FROM {theirs} AS o WHERE o.hash_key = s.hash_key)
                )""")

    def touches(self) -> list[Touch]:
        found, size = [], self.search.size
        for name, held in self.held.items():
            changed = satellites.changes(self.search, held)
            found.append(
                Touch(f"vault: {name}", size(f"{changed} WHERE _gone"), size(f"{changed} WHERE NOT _gone"))
            )
        for edits in self.edits:
            batch = edits.copy.batch
            place = (
                f"batch {batch.batch} of {batch.source} ({batch.status})"
                if batch
                else edits.copy.raw.path.name
            )
            found.append(Touch(f"raw: {place}", edits.removed + edits.header, edits.emptied))
        return [touch for touch in found if touch.removed or touch.emptied]

    def unmatched(self, kind: SubjectType, keys: str) -> list[int]:
        """The `_number` of each of the typed keys that is sought, and that no row has."""
        search = self.search
        marked = [(held.source, held.marks) for held in self.held.values()]
        marked += [(e.copy.source, e.marks) for e in self.edits if e.copy.source and e.marks]
        left = search.table(f"""
            SELECT _number, {hashed(kind.source, kind.key)} AS hash_key FROM {keys}
            WHERE {search.ident(hashed(kind.source, kind.key))}
                IN (SELECT id FROM {search.sought} WHERE among = {text(kind.name)})""")
        for source, marks in marked:
            for probe in search.probes(source) if search.size(left) else []:
                if probe.among == kind.name:
                    found = f"SELECT {hashed(source, probe.columns)} FROM {marks} WHERE {probe.flag}"
                    search.local.execute(f"DELETE FROM {left} WHERE hash_key IN ({found})")
        return [n for (n,) in search.local.execute(f"SELECT _number FROM {left} ORDER BY 1").fetchall()]

    def rewrite_files(self) -> list[RawBatchFile]:
        """Gives every file as it is afterwards."""
        new = {edits.copy.raw.path: raw_edits.rewrite(self.search, edits) for edits in self.edits if edits}
        return [replace(copy, raw=new.get(copy.raw.path, copy.raw)) for copy in self.files]

    def rewrite_warehouse(
        self, session: Session, files: Sequence[RawBatchFile], outputs: Sequence[Output]
    ) -> bool:
        """In the caller's transaction. True if it held anything."""
        ledger, changed = session.ledger, False
        for held in self.held.values():
            if moved := satellites.erase(self.search, held):
                changed = True
                ledger.invalidate(held.source.name, self._forget_keys(session, held, outputs))
                forget_faults(self.search, ledger, held.source, moved)
        return reconcile(self.search, ledger, files) or changed

    def _forget_keys(self, session: Session, held: Held, outputs: Sequence[Output]) -> list[str]:
        """Tell the outputs which keys are gone. Return the checkpoints of the tables that need no rebuild."""
        size, source, gone = self.search.size, held.source, f"{held.marks} WHERE _gone"
        if not size(gone):
            return []
        keys = session.engine.upload("gone", f"SELECT DISTINCT {names(source.key_columns)} FROM {gone}")
        mended = [name for output in outputs for name in output.forget(session, source.name, keys)]
        altered = (
            f"{held.rows} WHERE hash_key IN (SELECT hash_key FROM {satellites.changes(self.search, held)})"
        )
        return mended if size(altered) == size(gone) else []
