"""The privacy commands: `erase`, `restrict`, `readmit`, `subject`, `register` and `journal`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from entrepot.commands import steps
from entrepot.commands.registry import list_outputs
from entrepot.commands.sessions import open_for_read, open_for_write
from entrepot.errors import UsageError
from entrepot.ledger import Ledger, state
from entrepot.privacy import rights
from entrepot.privacy.access import Dossier
from entrepot.privacy.journal import Journal
from entrepot.privacy.keys import Key
from entrepot.privacy.log import log_request
from entrepot.privacy.pending import open_journal
from entrepot.privacy.receipt import Receipt
from entrepot.workspace import Workspace


def erase(
    workspace: Workspace, name: str, keys: Sequence[Key], *, confirm: Callable[[Receipt], bool]
) -> Receipt:
    """Erase people from every copy. Nothing is changed unless `confirm` accepts a preview of the receipt."""
    kind = workspace.project.subject_type(name)
    with open_for_write(workspace) as session:
        outputs = list_outputs(session.project, session.ledger)
        receipt = rights.erase_people(session, outputs, kind, keys, confirm)
        if not receipt.done_at:
            return receipt
        out_of_reach = steps.finish_erasure(session)
    done_at = workspace.now().astimezone(workspace.project.zone)
    return replace(receipt, done_at=done_at, beyond=[*receipt.beyond, *out_of_reach])


def change_status(workspace: Workspace, action: rights.StatusChange, name: str, keys: Sequence[Key]) -> int:
    """Restrict, unrestrict or readmit people, and return how many it changed. It is safe to repeat."""
    kind = workspace.project.subject_type(name)
    with open_for_write(workspace) as session:
        if changed := rights.change_status(session, action, kind, keys):
            steps.finish_erasure(session)
    return changed


def show_subject(workspace: Workspace, name: str, key: Key) -> Dossier:
    kind = workspace.project.subject_type(name)
    with open_for_read(workspace) as session:
        return rights.collect_subject_data(session, kind, key)


def count_people(workspace: Workspace) -> int:
    """Return how many people the hubs hold: none before the first load."""
    with workspace.connect() as engine:
        hubs = [
            f"hub_{kind}"
            for kind in workspace.project.subject_types
            if ("vault", f"hub_{kind}") in engine.relations()
        ]
        return sum(engine.value(f"SELECT count(*) FROM {engine.dialect.table('vault', hub)}") for hub in hubs)


def summarise_journal(workspace: Workspace) -> dict[str, object]:
    """Return where the journal is and how many it lists. A lost journal is an error, not an empty one."""
    with workspace.connect() as engine:
        ledger = Ledger(engine)
        journal = open_journal(workspace, ledger) if ledger.exists() else Journal(workspace)
    return journal.summary()


def give_up_journal(workspace: Workspace) -> None:
    """Accept that the journal is lost, and start another. What is left of the old one is kept, renamed."""
    with workspace.lock(), workspace.connect("write") as engine:
        ledger, journal = Ledger(engine), Journal(workspace)
        seal = ledger.get(state.JOURNAL_APPLIED) if ledger.exists() else None
        if journal.is_sound(seal):
            raise UsageError(f"The journal in {journal.folder} is sound, so there is nothing to give up.")
        log_request(workspace, "journal lost", outcome="earlier erasures no longer keep anybody out")
        journal.start_afresh()
        if seal:
            with ledger.transaction():
                ledger.put(state.JOURNAL_APPLIED, journal.blank_seal())
