"""`anonymize`: writing a declared release to a file."""

from pathlib import Path

from entrepot.commands.sessions import open_for_export
from entrepot.errors import UsageError
from entrepot.ledger import state
from entrepot.privacy.anonymity.release import RELEASED, Anonymized, anonymize
from entrepot.privacy.anonymity.release_file import require_release_path, write_release
from entrepot.privacy.log import log_request
from entrepot.project.settings import suggest_choice
from entrepot.workspace import Workspace


def publish_release(workspace: Workspace, name: str, path: Path) -> Anonymized:
    releases, folder = workspace.project.releases, workspace.folder
    if name not in releases:
        raise UsageError(f'There is no release "{name}". {suggest_choice(name, releases)}')
    require_release_path(workspace, path)
    with open_for_export(workspace) as session:
        log_request(workspace, "anonymize", name)  # even a refusal may show values
        made = anonymize(workspace, session.engine, name, path)
        noted = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
        with session.transaction():  # first: a file that the ledger does not know of could not be traced
            files = session.ledger.get(state.RELEASES[name]) or {}
            files[noted] = {"at": workspace.now().isoformat(), "from": releases[name].relation}
            session.ledger.put(state.RELEASES[name], files)
        write_release(session.engine.local, RELEASED, path)
    return made
