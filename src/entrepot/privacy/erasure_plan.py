"""Finds people in the vault and the raw batches, and then removes them.

Each step of the removal leaves enough for the people to be found again, so an erasure that is interrupted is
simply repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from entrepot.ledger import state
from entrepot.outputs.output import Output
from entrepot.privacy import raw_edits, vault_edits
from entrepot.privacy.audit_cleanup import clean_audit_tables, clear_error_keys
from entrepot.privacy.emptied_lists import find_own_parents, keep_emptied_lists, select_own_empty_lists
from entrepot.privacy.holders import IS_ERASED, Holders
from entrepot.privacy.list_cleanup import clean_lists, delete_lists
from entrepot.privacy.losses import Losses
from entrepot.privacy.ownership import Ownership
from entrepot.privacy.questions import Questions
from entrepot.privacy.raw_files import RawBatchFile, Unloaded, list_raw_files, list_unloaded
from entrepot.privacy.related_rows import Reach, RelatedRows
from entrepot.privacy.search import Search, hash_sql
from entrepot.privacy.vault_edits import VaultMatches
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import names, quote, text, union


@dataclass(frozen=True)
class Touch:
    """How many rows an erasure changes in one place: a source's vault, or a raw batch."""

    place: str
    removed: int  # rows that are the person, and are deleted
    emptied: int  # rows that lose the reference and their personal columns


class ErasurePlan:
    """The rows that concern the people of a search. Building a plan changes no stored data.

    `save_memory`, `rewrite_files` and then `rewrite_warehouse` apply it. With `vault=False`, only the given
    files are searched, as is enough for new deliveries. With `since`, so are the keys loaded after that.
    """

    def __init__(
        self,
        search: Search,
        files: Sequence[RawBatchFile],
        *,
        vault: bool = True,
        since: datetime | None = None,
    ) -> None:
        self.search, self.project, self.files = search, search.project, files
        self._unloaded = list_unloaded(search)
        self._unloaded |= {} if vault else {file.raw.path: Unloaded(file) for file in files}
        related = RelatedRows(search, Reach(files, vault, since), self._unloaded)
        self.holders = Holders(related)
        self.losses = Losses(Ownership(self.holders))
        self._where = "true" if vault else f"_file BETWEEN 0 AND {len(files) - 1}"  # the rows to be edited
        self.vault_matches = self.losses.find_vault_matches() if vault else {}

    @cached_property
    def file_edits(self) -> list[raw_edits.RawEdits]:
        found = (self._plan_edits(number, file) for number, file in enumerate(self.files))
        return [edits for edits in found if edits is not None]

    def _plan_edits(self, number: int, file: RawBatchFile) -> raw_edits.RawEdits | None:
        search, name = self.search, file.source.name if file.source else ""
        matches = self.losses.find_file_matches(number)
        lists = select_own_empty_lists(search, file, self._own_parents.get(name))
        edits = raw_edits.plan_edits(search, file, matches, lambda: self._traces, lists)
        return keep_emptied_lists(search, edits, self.vault_matches.get(name)) if edits else edits

    @cached_property
    def _own_parents(self) -> dict[str, str | None]:
        """By source: the personal list parents, such as addresses, that only the sought people have."""
        sources = (self.project.sources[name] for name in self.losses.matches)
        return {
            source.name: find_own_parents(
                self.losses, self.files, source, self.vault_matches.get(source.name)
            )
            for source in sources
            if source.may_state_lists
        }

    @cached_property
    def questions(self) -> Questions:
        """What the plan leaves in place, because the project does not say whose it is."""
        return Questions(self.losses, self._where)

    def match_copy(self, file: RawBatchFile) -> str | None:
        """Return the matches in a further raw file, whose rows say nothing new of who holds what."""
        others = {path: unloaded for path, unloaded in self._unloaded.items() if path != file.raw.path}
        related = RelatedRows(self.search, Reach([file], vault=False), others)
        return Losses(Ownership(Holders(related))).find_file_matches(0)

    def save_memory(self) -> bool:
        """Save what later deliveries are screened with: the owned keys, and hashes of some erased values.

        Return True if other rows may depend on a key that was not known to be an erased person's, as stored
        lines do on an order that has just come. Runs in the caller's transaction.
        """
        search, project, holders, has_news = self.search, self.project, self.holders, False
        for hub, periods in holders.periods.items():
            if not project.erasure_scopes[project.shapes[hub].sources[0].name].tracks_erased_keys:
                continue
            keys = f"SELECT id FROM ({holders.select_keys(hub)}) WHERE _key IN"
            erased = search.temp_table(f"{keys} ({holders.select_erased_keys(hub)})")
            known = f"SELECT id FROM {search.sought} WHERE known AND among = {text(hub)}"
            has_news |= (
                project.has_dependents(hub) and search.count_rows(f"{erased} WHERE id NOT IN ({known})") > 0
            )
            if project.is_held_from_outside(hub):  # nothing in its rows would show that the others have left
                erased = f"({keys} (SELECT _key FROM {periods} WHERE {IS_ERASED} AND NOT _weak))"
            search.save_owned_keys(hub, f"FROM {erased}")
        self.losses.remember_values(self._where)
        return has_news

    @cached_property
    def _traces(self) -> str | None:
        """A local table of the people's traces (see `mentions`), or None if no text column could hold any.

        Values of one or two characters, short numbers, and values that someone else also has are left out.
        """
        search, found = self.search, []
        for vault in self.vault_matches.values():
            columns = vault.source.stored_columns if search.count_rows(vault.gone) else {}
            for name, column in columns.items():
                if column.kind == "text" and (column.personal or name in vault.source.key):
                    own = vault_edits.find_own_values(search, vault.source, [name], vault.gone, vault.gone)
                    found.append(f"SELECT {quote(name)} AS trace FROM {own}")
        if not found:
            return None
        return search.temp_table(
            f"SELECT DISTINCT lower(trace) AS trace FROM ({union(found)}) "
            "WHERE length(trace) > 2 AND NOT regexp_full_match(trace, '[\\d.,]{1,7}')"
        )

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
                if self.search.count_rows(moved):
                    spared = self._forget_keys(session, vault, outputs)
                else:
                    spared = [
                        name for o in outputs for name in o.note_emptied_rows(session, vault.source.name)
                    ]
                ledger.invalidate(vault.source.name, spared)
                clear_error_keys(self.search, ledger, vault.source, moved)
        for name, lists in ledger.all(state.LISTS).items():
            if name in self.project.erasure_scopes:
                source, members = self.project.sources[name], self.vault_matches.get(name)
                if own := self._own_parents.get(name):
                    delete_lists(self.search, source, own)
                    changed = True
                changed |= clean_lists(self.losses, source, lists["parent"], members)
        return clean_audit_tables(self.search, ledger, files) or changed

    def _forget_keys(self, session: Session, vault: VaultMatches, outputs: Sequence[Output]) -> list[str]:
        """Remove erased keys from the outputs. Return the checkpoints of tables that need no rebuild."""
        count_rows, source, gone = self.search.count_rows, vault.source, vault.gone
        if not count_rows(gone):
            return []
        keys = session.engine.upload("gone", f"SELECT DISTINCT {names(source.key_columns)} FROM {gone}")
        up_to_date = [name for output in outputs for name in output.forget(session, source.name, keys)]
        changed = vault_edits.select_changed_rows(self.search, vault)
        altered = f"{vault.rows} WHERE hash_key IN (SELECT hash_key FROM {changed})"
        return up_to_date if count_rows(altered) == count_rows(gone) else []


def require_known_owners(search: Search, *, raw: bool) -> None:
    """Raise if the project does not say whose some of the sought people's rows are. `raw` looks there too."""
    if search.project.has_undecided_owners:
        files = list_raw_files(search.session) if raw else []
        ErasurePlan(search, files).questions.require_none("Nothing was changed.")


def exclude_undecided_people(search: Search, kind: SubjectType, outcome: str) -> None:
    """Stop looking for those whose erasure needs a declaration, and say so. This is for when nobody asked."""
    if search.project.has_undecided_owners and search.list_people(kind):
        questions = ErasurePlan(search, list_raw_files(search.session)).questions
        if asked := questions.describe():
            search.session.workspace.progress.note(f"{asked}\n{outcome}")
            search.exclude_ids(kind, questions.select_people(kind))
