"""`migrate` and `rebuild`: deriving again, with no new extraction."""

from entrepot.flow.following import follow
from entrepot.flow.people import retaining
from entrepot.flow.report import Report
from entrepot.flow.session import writing
from entrepot.flow.upkeep import migration
from entrepot.workspace import Workspace


def rebuild(
    workspace: Workspace,
    *,
    confirmed: bool = False,
    whole: bool = True,
    vault: bool = False,
    reread: bool = False,
) -> Report:
    with writing(workspace, adapt=False) as session:
        report = Report(
            alterations=migration.apply(session, confirmed=confirmed, replay=vault, reread=reread)
        )
        report.alterations += retaining.apply(session)  # a replay brings back versions that had expired
        follow(session, report, whole=whole)
        return report
