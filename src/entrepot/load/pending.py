"""A batch on its way into the vault: typed, compared with history, and put to the gates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from entrepot.ledger import Batch, Load
from entrepot.ledger.batches import VANISHED
from entrepot.load import long_rows, quarantine, repeats, writer
from entrepot.load.clashes import Clash, ClashFinder, find_contradicting
from entrepot.load.list_gates import check_lists
from entrepot.load.uniqueness import stage_and_check
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import names
from entrepot.staging import gates
from entrepot.staging.staged import Staged, StagingJob
from entrepot.vault import incoming, links
from entrepot.vault.diff import Counts, Diff

if TYPE_CHECKING:
    import pyarrow as pa

_SAMPLE_ROWS = 5  # of each kind of change
_MEMORY_TO_READ_ONCE = 256_000_000  # reading a raw file takes memory that cannot spill, unlike a table


def fetch_parent_keys(session: Session, source: str) -> dict[str, str]:
    """Download the known keys for each of a source's checked references. Return `StagingJob.parents`."""
    engine, project, parents = session.engine, session.project, {}
    for number, reference in enumerate(project.shapes[source].references.values()):
        if reference.orphans == "reject":
            known = links.select_known_keys(engine.dialect, project, reference.target)
            key = names(project.shapes[reference.target].key)
            parents[reference.name] = engine.download(
                f"parents_{number}", f"SELECT {key} FROM ({known}) AS k"
            )
    return parents


@dataclass
class PendingLoad:
    """Works each step out when it is first asked for, and changes no history. Use it in one transaction."""

    session: Session
    batch: Batch

    @property
    def source(self) -> Source:
        return self.session.project.source(self.batch.source)

    @cached_property
    def staged(self) -> Staged:
        """The batch, typed and checked. Of a loaded batch, only the quarantined rows are checked."""
        batch, parents = self.batch, fetch_parent_keys(self.session, self.batch.source)
        bad_lines = quarantine.fetch_bad_lines(self.session, batch) if batch.status == "loaded" else None
        raw = self.session.raw.open(batch)
        if raw.layout and raw.layout not in self.source.layouts:
            return Staged(refusal=f"Its layout {raw.layout} is gone. Declare it again, or discard the batch.")
        if batch.status == "staged":
            long_rows.note_batch(self.session, self.source, raw)
        job = StagingJob(self.source, raw, batch.delivered_at, batch.kind, batch.part, parents, bad_lines)
        return stage_and_check(
            self.session, batch, replace(job, is_read_once=self._is_read_once()), self.replaced_load
        )

    def _is_read_once(self) -> bool:
        """True for a large first load, which goes straight into the vault, or snapshot, which is one join."""
        session, source = self.session, self.source
        has_room = session.project.memory_bytes >= _MEMORY_TO_READ_ONCE and not session.engine.vector_bytes
        if self.batch.rows < incoming.LARGE or not has_room:
            return False
        if not session.ledger.last_load([source.name]):  # on a server, the outputs may read the rows too
            return not (source.satellites or session.engine.prefers_local_joins)
        return self.batch.kind == "snapshot" and not source.keeps_absent_keys

    @cached_property
    def same_date(self) -> list[Batch]:
        """The other loaded batches with the same kind, delivery time and part."""
        batch = self.batch
        if not batch.digest and batch.kind == "changes":
            return []
        found = self.session.ledger.batches(
            source=batch.source,
            status="loaded",
            kind=batch.kind,
            delivered_at=batch.delivered_at,
            part=batch.part,
        )
        return [other for other in found if other.batch != batch.batch]

    @property
    def replaces(self) -> Batch | None:
        """The batch whose statements this load withdraws. A batch that is loaded already replaces itself."""
        if self.batch.status == "loaded":
            return self.batch
        earlier = self.same_date
        if self.batch.kind != "partition":
            resent = self.batch.digest and self.source.is_replaced_when_resent(self.batch.kind)
            earlier = [other for other in earlier if other.delivery == self.batch.delivery] if resent else []
        return earlier[-1] if earlier else None

    @cached_property
    def replaced_load(self) -> Load | None:
        return self.session.ledger.loads(batch=self.replaces.batch, stands=True)[0] if self.replaces else None

    @cached_property
    def diff(self) -> Diff:
        return writer.compare(self.session, self.batch, self.staged, self._build_load())

    @property
    def counts(self) -> Counts:
        return self.diff.counts

    @cached_property
    def load(self) -> Load:
        return self.diff.load

    def _build_load(self) -> Load:
        return self.session.ledger.next_load(
            self.session.workspace.now(),
            self.batch.source,
            batch=self.batch.batch,
            withdraws=self.replaced_load.load if self.replaced_load else None,
            definition=self.source.fingerprint,
        )

    @cached_property
    def rows_digest(self) -> str | None:
        return repeats.digest_rows(self.session, self.batch, self.staged)

    @cached_property
    def clashes(self) -> list[Clash]:
        batch = replace(self.batch, rows_digest=self.rows_digest)
        finder = ClashFinder(self.session, [batch])
        return finder.find(batch, partial(find_contradicting, self.session, batch, self.diff))

    def find_hold_reason(self) -> str | None:
        """Run the gates. Return why the batch must wait for a person, or None if it may load."""
        source, batch, counts, load = self.source, self.batch, self.counts, self.load
        repeated = []
        if counts.new or counts.changed or counts.deleted:
            repeated = repeats.find_repeated(self.session, replace(batch, rows_digest=self.rows_digest))
        repeat = gates.check_repeat(repeated, new=counts.new, altered=counts.changed + counts.deleted)
        list_received = partial(self.session.ledger.batches, source=batch.source, status=gates.RECEIVED)
        altered = counts.changed + counts.deleted
        if batch.kind == "snapshot" and not source.keeps_absent_keys:
            altered += counts.new
        elif not self.replaces and gates.is_growth(counts.new, counts.changed):
            altered = counts.deleted

        def count_baseline(enough: int) -> int:
            if batch.kind == "partition":
                return self.diff.count_keys_of_load(load.withdraws) if load.withdraws else 0
            return self._count_live_keys(enough)

        resent = None
        if batch.kind != "partition" and self.replaces and load.withdraws and self.diff.dropped_keys:
            dropped = self.session.engine.value(f"SELECT count(*) FROM {self.diff.dropped_keys}")
            resent = gates.check_resent(
                source, self.replaces, dropped, self.diff.count_keys_of_load(load.withdraws)
            )
        reasons = [
            gates.check_vanished(source, counts.deleted) if batch.stamp == VANISHED else None,
            self._check_lists(),
            repeat or next((clash.reason for clash in self.clashes if not clash.other_yields), None),
            gates.check_new_keys(source, batch, counts.new, list_received),
            gates.check_renamed(source, batch, self.same_date),
            gates.check_future(source, load.until or batch.delivered_at, self.session.workspace.now()),
            gates.check_moved_rows(source, batch, self._count_moved_keys),
            resent or gates.check_max_change(source, altered, counts.deleted, count_baseline),
        ]
        return " ".join(filter(None, reasons)) or None

    def _count_live_keys(self, enough: int) -> int:
        at = self.batch.delivered_at
        return self.diff.count_live_keys(max(at, self.load.until or at), enough)

    def _count_moved_keys(self) -> int:
        return self.diff.count_keys_in_other_loads()

    def _check_lists(self) -> str | None:
        return check_lists(self.session, self.diff)

    def sample_changes(self) -> pa.Table:
        """Return some of the rows that the batch would add, change and delete."""
        table = self.session.engine.arrow(self.diff.select_sample(_SAMPLE_ROWS))
        return table.rename_columns(["change", *table.column_names[1:]])
