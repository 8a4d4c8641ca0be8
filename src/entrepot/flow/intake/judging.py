"""One batch from raw to its verdict. Its status, its source's position and its vault rows commit together."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from entrepot.flow.intake import faults, numbering
from entrepot.flow.intake.restaging import restaged
from entrepot.flow.logs.carrying import carry
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.ledger.ledger import KeptRows
from entrepot.privacy.masking import masked_columns
from entrepot.project import Source
from entrepot.sql import names
from entrepot.staging import gates
from entrepot.staging.rows import set_aside
from entrepot.staging.stage import stage
from entrepot.staging.staged import Staged, Staging
from entrepot.vault import links
from entrepot.vault.claims import Claims
from entrepot.vault.comparison import Comparison
from entrepot.vault.layout import ERASED
from entrepot.vault.live import LiveRead
from entrepot.vault.loading import Loader

if TYPE_CHECKING:
    import pyarrow as pa

_SAMPLE = 5


@dataclass
class Trial:
    """A batch, typed and set against the vault. Use it within one transaction."""

    session: Session
    batch: Batch

    @property
    def source(self) -> Source:
        return self.session.project.source(self.batch.source)

    @cached_property
    def staged(self) -> Staged:
        batch, engine, project = self.batch, self.session.engine, self.session.project
        parents = {}
        for number, reference in enumerate(project.shapes[batch.source].references.values()):
            if reference.orphans == "reject":
                known = links.known_keys(engine.dialect, project, reference.target)
                key = names(project.shapes[reference.target].key)
                parents[reference.name] = engine.fetch(
                    f"parents_{number}", f"SELECT {key} FROM ({known}) AS k"
                )
        suspects = faults.listed(self.session, batch) if batch.status == "loaded" else None
        job = Staging(
            self.source,
            self.session.raw(batch),
            batch.delivered_at,
            batch.kind,
            batch.part,
            parents,
            suspects,
        )
        return stage(engine.local, job)

    @cached_property
    def same_date(self) -> list[Batch]:
        """The other loaded batches of its kind, delivery time and part."""
        b = self.batch
        if b.kind == "changes":
            return []
        return self.session.ledger.batches(
            f"batch <> {b.batch}",
            source=b.source,
            status="loaded",
            kind=b.kind,
            delivered_at=b.delivered_at,
            part=b.part,
        )

    @property
    def replaces(self) -> Batch | None:
        """The batch whose statements it withdraws: its own, if it is loaded already."""
        if self.batch.status == "loaded":
            return self.batch
        return self.same_date[-1] if self.batch.kind == "partition" and self.same_date else None

    @cached_property
    def comparison(self) -> Comparison:
        ledger, batch = self.session.ledger, self.batch
        load = ledger.next_load(
            self.session.workspace.now(),
            batch.source,
            batch=batch.batch,
            withdraws=self.replaces and ledger.loads(batch=self.replaces.batch, stands=True)[0].load,
            definition=self.source.fingerprint,
        )
        return compare(self.session, batch, self.staged, load)

    def hold(self) -> str | None:
        source, batch, comparison = self.source, self.batch, self.comparison
        counts, load = comparison.counts, comparison.load
        twins = []
        if batch.digest and batch.kind != "snapshot" and batch.rows >= gates.LARGE:
            twins = self.session.ledger.batches(
                f"batch < {batch.batch}", source=batch.source, digest=batch.digest, status=("loaded", "held")
            )
        altered = counts.changed + counts.deleted + (counts.new if batch.kind == "snapshot" else 0)

        def baseline(enough: int) -> int:
            if batch.kind == "partition":
                return comparison.keys_of(load.withdraws) if load.withdraws else 0
            return comparison.live_keys(max(batch.delivered_at, load.until or batch.delivered_at), enough)

        reasons = [
            gates.repeat(source, batch, twins),
            gates.renamed(source, batch, self.same_date),
            gates.future(source, load.until or batch.delivered_at, self.session.workspace.now()),
            gates.moved_rows(source, batch, comparison.keys_stated_elsewhere),
            gates.too_much_change(source, altered, counts.deleted, baseline),
        ]
        return " ".join(filter(None, reasons)) or None

    def sample(self) -> pa.Table:
        """Some of the rows that it would add, change and delete."""
        table = self.session.engine.arrow(self.comparison.sample(_SAMPLE))
        return table.rename_columns(["change", *table.column_names[1:]])


def compare(session: Session, batch: Batch, staged: Staged, load: Load) -> Comparison:
    """Hand a batch's good rows to the warehouse, as the statements of `load`."""
    engine, source = session.engine, session.project.sources[batch.source]
    columns = ["hash_key", "inscribed_at", "_sequence", "_line", "_deleted", ERASED, *source.stored_columns]
    if source.is_log:
        staged = carry(session, batch, staged, load)
    typed = f"SELECT {names(columns)} FROM {staged.rows}"
    claims = Claims(
        engine, typed, staged.good, staged.one_per_key, batch.delivered_at, keyless=staged.keyless
    )
    if staged.bad:
        keys = (
            f"SELECT DISTINCT hash_key FROM {staged.faults} WHERE severity = 'error' AND hash_key IS NOT NULL"
        )
        claims.silent = engine.receive("silent", keys)
    if batch.live:
        LiveRead(engine, session.project, batch).adjust(claims)
    latest = batch.delivered_at
    if batch.kind != "snapshot" and (source.inscribed_at or source.is_log or batch.live) and staged.good:
        claims.earliest, latest = (time or batch.delivered_at for time in claims.span())
    covers = batch.kind == "snapshot" and source.absent != "kept" and not staged.keyless
    load = replace(
        load, stands=True, part=batch.part or "", covers=claims.earliest if covers else None, until=latest
    )
    return Comparison(engine, session.project, load, claims)


def judge(
    session: Session, batch: Batch, *, approved: bool = False, samples: dict[int, pa.Table] | None = None
) -> Batch:
    """Load a batch, or stop it. `samples` gains what a held batch, or any in a dry run, would change."""
    with session.transaction():
        if batch.status == "staged" and batch.position:
            session.ledger.put("position", batch.source, json.loads(batch.position))
        if batch.status == "loaded":
            verdict = _release(session, batch)
        else:
            batch, verdict = _verdict(session, batch, approved, samples)
        source = session.project.sources[batch.source]
        watched = [batch.source, *session.project.strict_parents(batch.source)]
        judged = {"definition": source.fingerprint, "judged_after": session.ledger.last_load_number(watched)}
        return session.ledger.change(batch, **verdict, **judged, position=None)


def _verdict(
    session: Session, batch: Batch, approved: bool, samples: dict[int, pa.Table] | None
) -> tuple[Batch, dict[str, Any]]:
    if batch.raw is None:
        return batch, {}
    if batch.number is not None and batch.status in ("staged", "waiting"):
        batch, reason = numbering.placed(session, batch)
        if reason:
            return batch, {"status": "waiting", "reason": reason}
    trial = Trial(session, batch)
    if trial.replaces and trial.replaces.batch > batch.batch:
        return batch, {"status": "replaced", "reason": f"Replaced by batch {trial.replaces.batch}."}
    staged = trial.staged
    faults.record(session, batch, staged)
    found = {**_tally(staged), "new": 0, "changed": 0, "deleted": 0}
    if reason := gates.rejection(trial.source, staged, batch.rows):
        return batch, {**found, "status": "rejected", "reason": reason}
    found |= vars(trial.comparison.counts)
    reason = None if approved else trial.hold()
    if samples is not None and (reason or session.rehearsal):
        samples[batch.batch] = _masked(trial.sample(), masked_columns(session.project, batch.source))
    if reason:
        return batch, {**found, "status": "held", "reason": reason}
    if trial.replaces:
        session.ledger.change(trial.replaces, status="replaced", reason=f"Replaced by batch {batch.batch}.")
    return batch, {**found, **_load(trial), "status": "loaded", "loaded_at": trial.comparison.load.loaded_at}


def _masked(sample: pa.Table, personal: set[str]) -> pa.Table:
    """What `run` prints ends in logs. `preview` shows the values, and records that it did."""
    import pyarrow as pa

    for place, name in enumerate(sample.column_names):
        if place and name in personal:
            sample = sample.set_column(place, name, pa.repeat("(personal)", len(sample)))
    return sample


def _release(session: Session, batch: Batch) -> dict[str, Any]:
    """Load a batch again if some of its quarantined rows now pass, and its loaded rows still say the same."""
    trial, local = Trial(session, batch), session.engine.local
    said = names(["hash_key", "inscribed_at", "_sequence", "_deleted", *trial.source.stored_columns])
    then, _ = restaged(session, batch, session.ledger.loads(batch=batch.batch, stands=True)[0])
    if then.refusal:
        return {}
    local.execute(f"CREATE OR REPLACE TEMP TABLE loaded_rows AS SELECT {said} FROM {then.rows}")
    staged = trial.staged
    if staged.refusal:
        return {}
    if local.execute(f"FROM loaded_rows EXCEPT SELECT {said} FROM {staged.rows} LIMIT 1").fetchall():
        if staged.bad < batch.errors:
            session.workspace.progress.note(
                f"The bad rows of {batch.label} stay out: read as the project file now says, its loaded rows "
                "would change. Deliver them again, corrected."
            )
        return {}
    if staged.bad >= batch.errors:
        return {}
    counts = trial.comparison.counts
    faults.release(trial.session, batch, staged, trial.comparison.load)
    added = {name: getattr(batch, name) + more for name, more in vars(counts).items()}
    return {**_tally(staged), **added, **_load(trial)}


def _load(trial: Trial) -> dict[str, Any]:
    session, staged = trial.session, trial.staged
    before = session.ledger.last_load([trial.source.name])
    Loader(session.ledger, session.project, trial.comparison.load).write(trial.comparison)
    pending = (
        faults.settle(session, trial.batch, staged) if trial.source.has_cursor or trial.source.is_log else 0
    )
    if trial.source.is_log:
        from entrepot.flow.logs.reworking import rework

        rework(session, trial.batch.batch)
    elif _is_wanted_for_marts(trial, first=before is None):
        rows = set_aside(session.engine.local, trial.source, trial.batch.delivered_at)
        session.ledger.kept[trial.source.name] = KeptRows(rows, staged.good, before)
    return {"reason": f"Quarantined: {staged.summary}" if staged.bad else None, "pending": pending}


def _is_wanted_for_marts(trial: Trial, *, first: bool) -> bool:
    session, comparison = trial.session, trial.comparison
    origins = [fact.origin for fact in session.project.fact_tables.values()]
    origins += [dimension.origin for dimension in session.project.dimension_tables.values() if first]
    feeds = trial.source.name in origins
    return feeds and session.engine.joins_slowly and comparison.claims.is_large and comparison.is_all_new


def _tally(staged: Staged) -> dict[str, Any]:
    rows = {"good": staged.good, "errors": staged.bad, "repeated": staged.repeated, "warnings": staged.warned}
    return {**rows, "notes": "\n".join(staged.notes) or None}
