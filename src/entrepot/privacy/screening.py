"""Taking erased people out of new deliveries, before their raw files are registered."""

from collections.abc import Sequence
from dataclasses import replace

from entrepot.extract.delivery import MOVED
from entrepot.ledger import Batch, state
from entrepot.ledger.batches import ScreenedBatches
from entrepot.privacy.journal import Journal
from entrepot.privacy.pending import open_journal
from entrepot.project import Source
from entrepot.session import Session


def screen(session: Session, batches: Sequence[Batch]) -> ScreenedBatches:
    """Rewrite the batches' raw files without the people whom the journal lists, and return the batches."""
    if not batches or (journal := open_journal(session.workspace, session.ledger)).is_blank:
        return ScreenedBatches(list(batches))
    return ScreenedBatches(_remove_erased_people(session, journal, batches))


def has_expired_people(session: Session, source: Source) -> bool:
    """True if the source leads to people, and some people's statements count only from a certain time on."""
    if source.name not in session.project.erasure_scopes:
        return False
    journal = open_journal(session.workspace, session.ledger)
    return any(status.erased_until for status in journal.statuses.values())


def _remove_erased_people(session: Session, journal: Journal, batches: Sequence[Batch]) -> list[Batch]:
    from entrepot.privacy.erasure_plan import ErasurePlan
    from entrepot.privacy.key_changes import extend_journal_to_new_keys
    from entrepot.privacy.raw_files import RawBatchFile
    from entrepot.privacy.search import open_search
    from entrepot.privacy.sweep import Sweep

    project, incoming = session.project, session.raw.incoming()
    arriving = [
        RawBatchFile(session.raw.open_file(incoming / batch.raw), project.sources[batch.source], batch)
        for batch in batches
        if batch.raw
    ]
    files = [file for file in arriving if file.source and file.source.name in project.erasure_scopes]
    if any(MOVED in file.raw.marks for file in files):
        for kind in project.subject_types.values():
            extend_journal_to_new_keys(session, journal, kind, files)
    if not any(status.erased or status.erased_until for status in journal.statuses.values()):
        return list(batches)
    with open_search(session, journal, by_token=True) as search:
        search.add_erased()
        plan = ErasurePlan(search, files, vault=False)
        plan.questions.require_none("A delivery has rows of someone who is erased, so nothing was loaded.")
        sweep = Sweep(session, plan, (batches, arriving))
        with session.transaction():
            if plan.save_memory():
                session.ledger.put(state.ERASURE_MODEL, None)  # so that all that is stored is searched again
        about = {file.raw.path.name: file.raw.about for file in sweep.rewrite_files()}
    kept = []
    for batch in batches:
        facts = about.get(batch.raw or "", {})
        now = replace(sweep.renames.rename_batch(batch), erased=facts.get("erased", 0))
        taken = now.delivery != batch.delivery and session.ledger.batches(
            source=now.source, delivery=now.delivery
        )
        if taken and taken[-1].digest == now.digest:  # the ledger does not keep its name, so it looked new
            if batch.raw:
                (incoming / batch.raw).unlink()
        else:
            kept.append(now)
    return kept
