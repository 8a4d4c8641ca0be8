"""Writing the recovery log: a copy of what the raw batches do not say, kept outside the warehouse.

That is the batches, the loads, the row errors, some notes, and which member has which surrogate key. Each
transaction that changes any of it raises the warehouse's revision and adds one record. So a warehouse with a
lower revision than its log is an older copy, and a log with a lower one is written again.

The log holds personal data, so an erasure ends by writing it again from the clean warehouse.
"""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress

from entrepot.errors import WarehouseError
from entrepot.ledger import batches, state
from entrepot.ledger.changes import CommitListener, LedgerChanges
from entrepot.recovery.log import FOLDER, Counter, Record, RecoveryLog
from entrepot.recovery.target_list import save_targets
from entrepot.session import Session
from entrepot.sql import names, quote, text
from entrepot.state_files import StateFiles

_COPIED = {
    notes.kind
    for notes in (
        *state.FOLLOW_LOADS,
        *state.SURVIVE_RESTORE,
        *state.NEVER_GO_BACK,
        state.LOG_PURGED,
        state.LAYOUT,
    )
}
_MOST_FIRST_KEYS = 100_000  # a dimension's first members are in every backup that has the dimension


def open_log(session: Session) -> RecoveryLog:
    return RecoveryLog(session.project, session.files, session.ledger.get(state.WAREHOUSE_ID) or "")


class FileSaver(CommitListener):
    """Saves the project's files before each commit, so that the warehouse counts on none that is lost."""

    def __init__(self, files: StateFiles) -> None:
        self.files = files

    def before_commit(self, changes: LedgerChanges) -> None:
        self.files.save()


class Recorder(FileSaver):
    """Adds a record to the log for each transaction of a session. `logged` is the log's last revision."""

    def __init__(self, session: Session, logged: int) -> None:
        super().__init__(session.files)
        self.session, self.ledger, self.log, self.logged = session, session.ledger, open_log(session), logged
        self._record: Record | None = None

    @property
    def revision(self) -> int:
        return self.ledger.get(state.REVISION) or 0

    @property
    def is_current(self) -> bool:
        return 0 < self.logged == self.revision

    def before_commit(self, changes: LedgerChanges) -> None:
        if counters := self._list_new_counters(changes):
            self.log.reserve(counters)
        if any(kind == state.TARGETS.kind for kind, _ in changes.notes):
            save_targets(self.session)
        super().before_commit(changes)
        if changes.everything or self._was_rewritten(changes) or not self.is_current:
            self._record = self._describe_everything()
        else:
            self._record = {name: part for name, part in self._describe(changes).items() if part}
        if self._record:
            self.ledger.put(state.REVISION, max(self.logged, self.revision) + 1)

    def after_commit(self) -> None:
        if self._record:
            self.log.append(self.revision, self._record)
            self.logged, self._record = self.revision, None

    def _list_new_counters(self, changes: LedgerChanges) -> list[Counter]:
        kind, surrogates = state.LAST_NUMBER.kind, state.LAST_SURROGATE_KEY
        given = [(kind, "load", load.load) for load in changes.loads[-1:]]
        given += [(kind, "batch", n) for n, columns in changes.batches.items() if "batch" in columns][-1:]
        renewed = (name for of, name in changes.notes if of == surrogates.kind)
        return given + [(surrogates.kind, name, self.ledger.get(surrogates[name]) or 0) for name in renewed]

    def _was_rewritten(self, changes: LedgerChanges) -> bool:
        """True after a migration or the like, which changes the audit tables with SQL of its own."""
        kinds = {kind for kind, _ in changes.notes}
        is_replayed = state.GENERATION.kind in kinds and not self.ledger.get(state.UNFINISHED_ERASURE)
        return is_replayed or bool(kinds & {state.LAYOUT.kind, state.STORAGE_RULES.kind})

    def _describe(self, changes: LedgerChanges) -> Record:
        notes = [state.Note[object](kind, name) for kind, name in changes.notes if kind in _COPIED]
        errors = sorted(changes.with_errors)
        return {
            "batches": changes.batches,
            "loads": [vars(load) for load in changes.loads],
            "notes": [(note.kind, note.name, self.ledger.get(note)) for note in notes],
            "errors": errors and [errors, self._pack_errors(f"batch IN ({', '.join(map(str, errors))})")],
            "keys": list(self._pack_new_keys(changes)),
        }

    def _describe_everything(self) -> Record:
        from entrepot.models.test_results import select_accepted

        ledger, accepted = self.ledger, select_accepted(self.ledger)
        known, registries = ledger.batches(), self._list_registries()
        with_errors = [
            n for (n,) in ledger.engine.rows(f"SELECT DISTINCT batch FROM {ledger.table('errors')}")
        ]
        return {
            "whole": True,
            "batches": {batch.batch: vars(batch) for batch in known},
            "loads": [vars(load) for load in ledger.loads()],
            "notes": [
                (kind, name, value)
                for kind in sorted(_COPIED)
                for name, value in ledger.all(state.Notes[object](kind)).items()
            ],
            "errors": with_errors and [with_errors, self._pack_errors("TRUE")],
            "keys": [self._pack_keys(label, "TRUE") for label in registries],
            "accepted": accepted and self._pack(accepted),
            "restores": [vars(restore) for restore in ledger.restores()],
        }

    def _list_registries(self) -> list[str]:
        labels = [label for label in self.ledger.all(state.MART_TABLES) if label.startswith("audit.keys_")]
        present = self.ledger.engine.relations() if labels else {}
        return [label for label in labels if ("audit", label.removeprefix("audit.")) in present]

    def _pack_new_keys(self, changes: LedgerChanges) -> Iterator[list[object]]:
        """Yield the registries' entries of the natural keys that have been given a new surrogate key."""
        kind, dialect = state.LAST_SURROGATE_KEY.kind, self.ledger.engine.dialect
        before = {name: json.loads(old) or 0 for (of, name), old in changes.notes.items() if of == kind}
        if not before:
            return
        from entrepot.marts import keys

        stars, registries = self.session.project.stars.values(), self._list_registries()
        for table in (table for star in stars for table in star.dimensions.values() if table.name in before):
            label = f"audit.{keys.registry_name(table)}"
            old, new = before[table.name], self.ledger.get(state.LAST_SURROGATE_KEY[table.name]) or 0
            if label not in registries or new <= old or (not old and new > _MOST_FIRST_KEYS):
                continue
            natural_key = keys.make_natural_key(dialect, table)
            # The dimension has an index on the surrogate key, and the registry one on the natural key.
            gained = f"""
                SELECT {natural_key.alias_parts([quote(name) for name in table.key])}
                FROM {dialect.table(table.schema, table.relation)}
                WHERE {quote(table.sk)} BETWEEN {old + 1} AND {new}"""
            if self.ledger.get(state.ANYONE_RESTRICTED):  # they have keys, but no row in the dimension
                gained += f"""
                    UNION ALL SELECT {names(natural_key.columns)} FROM {dialect.table(*label.split("."))}
                    WHERE _member = 'withheld' AND _sk > {old}"""
            yield self._pack_keys(label, natural_key.is_in(natural_key.qualify("r"), f"({gained})"))

    def _pack_keys(self, label: str, where: str) -> list[object]:
        registry = self.ledger.engine.dialect.table(*label.split("."))
        made = self.ledger.get(state.MART_TABLES[label])
        return [label, made and made["columns"], self._pack(f"SELECT * FROM {registry} AS r WHERE {where}")]

    def _pack_errors(self, where: str) -> str:
        return self._pack(
            f"SELECT {names(batches.ERROR_COLUMNS)} FROM {self.ledger.table('errors')} WHERE {where}"
        )

    def _pack(self, select: str) -> str:
        """Return a result as a Parquet file in Base64."""
        engine = self.ledger.engine
        with self.session.workspace.scratch() as scratch:
            rows, file = engine.download("recorded", select), scratch / "rows"
            engine.local.execute(f"COPY (FROM {rows}) TO {text(str(file))} (FORMAT parquet)")
            return b64encode(file.read_bytes()).decode()


def purge_logs(session: Session) -> None:
    """Write the log again after an erasure, and cut those of other warehouses down to their counters."""
    from entrepot.recovery.recorded_state import RecordedState

    seal = session.ledger.get(state.JOURNAL_APPLIED)
    with session.transaction():
        session.ledger.put(state.LOG_PURGED[""], seal)
        session.ledger.changes.everything = True
    if not (seal and seal["entries"]):
        return
    for other in set(session.files.list_names(FOLDER)) - {session.ledger.get(state.WAREHOUSE_ID)}:
        log, recorded = RecoveryLog(session.project, session.files, other), RecordedState()
        with suppress(WarehouseError):
            recorded = RecordedState.read(log)
        if recorded.all(state.LOG_PURGED).get("") != seal:
            log.append(0, {"whole": True, "notes": recorded.list_counters()})
