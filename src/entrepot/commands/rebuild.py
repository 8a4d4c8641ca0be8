"""`migrate` and `rebuild`: deriving the warehouse again, without reading any source."""

from entrepot.commands import migration, steps
from entrepot.commands.sessions import open_for_write
from entrepot.report import Report
from entrepot.workspace import Workspace


def migrate(workspace: Workspace, *, confirmed: bool = False) -> Report:
    """Apply an edit of the project file."""
    return _derive(workspace, migration.Options(confirmed=confirmed), rebuild_outputs=False)


def rebuild(workspace: Workspace, *, vault: bool = False, reread: bool = False) -> Report:
    """Rebuild every output; with `vault`, first replay the vault from the raw batches."""
    return _derive(workspace, migration.Options(replay=vault, reread=reread), rebuild_outputs=True)


def _derive(workspace: Workspace, options: migration.Options, *, rebuild_outputs: bool) -> Report:
    report = Report()
    with open_for_write(workspace, report, options) as session:
        steps.apply_retention(session, report)  # a replay brings back versions that had expired
        steps.refresh_outputs(session, report, rebuild=rebuild_outputs)
    return report
