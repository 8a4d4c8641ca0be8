"""Making a source's vault anew from its raw batches, load by load, with the load times that it had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from entrepot.errors import ProjectError, WarehouseError
from entrepot.flow.intake.judging import compare
from entrepot.flow.intake.numbering import as_loaded
from entrepot.flow.intake.relabelling import relabelled
from entrepot.flow.intake.restaging import restaged
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.project import Source
from entrepot.vault.loading import Loader


def delivered_before(session: Session, source: Source, columns: Sequence[str]) -> set[str]:
    """Those of the columns that a loaded raw batch has."""
    from entrepot.extract.files.headers import normal

    loaded = session.ledger.batches("loaded_at IS NOT NULL AND raw IS NOT NULL", source=source.name)
    headers = {normal(header) for batch in loaded for header in session.raw(batch).header.values()}
    headers |= {name for name in ("part", "date") if f"{{{name}}}" in (source.files or "")}
    return {c for c in columns if headers & {normal(name) for name in (c, *source.columns[c].header)}}


def replay(session: Session, source: Source, *, reread: bool) -> None:
    """Into empty tables, in the caller's transaction. Gates have had their say, and checks too: the rows
    that were quarantined stay out, and all others must load."""
    ledger = session.ledger
    loads = ledger.loads(source=source.name)
    batches = {batch.batch: batch for batch in ledger.batches(source=source.name)}
    for number in dict.fromkeys(load.batch for load in loads if load.batch):
        batches[number] = relabelled(session, batches[number], retime=reread)
    if misfit := next(_misfits(source, loads, batches), None):
        raise ProjectError(f"{source.name}: {misfit} Nothing was changed.")
    parts = {load.load: batches[load.batch].part or "" for load in loads if load.batch}
    if expired := [load.batch for load in loads if load.batch and batches[load.batch].raw is None]:
        raise WarehouseError(
            f"The vault of {source.name} cannot be made anew: the raw copy of batch {expired[0]} has "
            "expired. Nothing was changed. For a new layout, declare a new source beside this one."
        )
    session.engine.execute(
        f"DELETE FROM {ledger.table('loads')} WHERE source = {ledger.literal(source.name)}"
    )
    for done, load in enumerate(loads):
        session.workspace.progress.step(f"Replaying {source.name}", done, len(loads))
        if load.batch is None:
            Loader(ledger, session.project, replace(load, part=parts[load.withdraws or 0])).withdraw()
            continue
        batch = as_loaded(session, batches[load.batch], load)
        staged, listed = restaged(session, batch, load, reread=reread)
        problem = staged.refusal
        if not problem and staged.bad:
            unlisted = (
                f"SELECT min(line) FROM {staged.faults} WHERE severity = 'error' "
                f"AND line NOT IN (FROM {listed})"
            )
            if line := session.engine.local.sql(unlisted).fetchall()[0][0]:
                problem = f"Line {line} would be lost. {staged.summary}"
        if problem:
            raise ProjectError(
                f"{source.name}: {batch.label} no longer loads under the project file. "
                f"{problem} Nothing was changed."
            )
        if batch.status == "loaded" and load.stands:  # another key may make rows equal, or part them
            batches[load.batch] = ledger.change(batch, good=staged.good, repeated=staged.repeated)
        if reread:
            load = replace(load, definition=source.fingerprint)
        comparison = compare(session, batch, staged, load)
        Loader(ledger, session.project, comparison.load).write(comparison)


def _misfits(source: Source, loads: list[Load], batches: dict[int, Batch]) -> Iterator[str]:
    """A replay repeats who replaced whom, which may no longer suit a new kind of delivery or new parts."""

    def period(batch: Batch) -> object:
        return (batch.delivered_at, batch.part) if batch.kind == "partition" else batch.batch

    makers = {load.load: batches[load.batch] for load in loads if load.batch}
    standing: dict[object, Batch] = {}
    for load in (load for load in loads if load.batch and load.stands):
        batch = makers[load.load]
        if source.has_parts and batch.part is None and batch.kind != "changes":
            yield f'{batch.label} has no {{part}} in its name. Say whose such files were: first_part = "...".'
        rival = standing.setdefault(period(batch), batch)
        replaced = makers.get(load.withdraws or 0, batch)
        if rival is not batch or period(replaced) != period(batch):
            other = replaced if rival is batch else rival
            yield (
                f"{batch.label} would now stand otherwise to {other.label}. Take the edit back, undo one of "
                "them, and edit again; `entrepot approve` then brings it back."
            )
