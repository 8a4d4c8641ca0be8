"""Trying the rules on the rows that documents give them."""

from collections.abc import Collection, Iterator

from entrepot.documents.rows import DatedJoinPlan
from entrepot.engines import Engine
from entrepot.outputs.rule_tests import RuleTest, test_value
from entrepot.project import Project


def test_rows(engine: Engine, project: Project, chosen: Collection[str]) -> Iterator[RuleTest]:
    """Call it outside any transaction. A problem names the key of a row that a rule fails on."""
    for documents in project.document_sets.values():
        for _, level in documents.root.levels():
            current = [*level.where, *level.current.values(), *(path for path, _ in level.order)]
            for paths, read in (
                (current, DatedJoinPlan.value),
                (level.as_of_fields.values(), DatedJoinPlan.dated),
            ):
                for path in dict.fromkeys(paths):
                    walk = DatedJoinPlan(engine.dialect, project, level.origin)
                    walk.time = level.at
                    where = () if path in level.where else level.where
                    yield from test_value(engine, walk, read(walk, path), where, documents.label, chosen)
