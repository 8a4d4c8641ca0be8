"""Testing business rules on the rows of documents."""

from collections.abc import Collection, Iterator

from entrepot.documents.rows import DatedJoinPlan
from entrepot.engines import Engine
from entrepot.outputs.rule_tests import RuleTest, run_on_rows
from entrepot.project import Project


def run_row_tests(engine: Engine, project: Project, chosen: Collection[str]) -> Iterator[RuleTest]:
    """Test the `chosen` rules on the loaded rows. A failure names the key of a row that causes it.

    Call it outside any transaction.
    """
    for documents in project.document_sets.values():
        for _, level in documents.root.levels():
            current = [*level.where, *level.current.values(), *(path for path, _ in level.order)]
            for paths, build in (
                (current, DatedJoinPlan.build_value),
                (level.as_of_fields.values(), DatedJoinPlan.build_dated_value),
            ):
                for path in dict.fromkeys(paths):
                    plan = DatedJoinPlan(engine.dialect, project, level.origin)
                    plan.time = level.at
                    where = () if path in level.where else level.where
                    yield from run_on_rows(engine, plan, build(plan, path), where, documents.label, chosen)
