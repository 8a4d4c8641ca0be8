"""Testing business rules on the rows of dimensions and facts."""

from collections.abc import Collection, Iterator

from entrepot.engines import Engine
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.rule_tests import RuleTest, run_on_rows
from entrepot.project import Project
from entrepot.project.star import DimensionTable, FactTable


def run_row_tests(engine: Engine, project: Project, chosen: Collection[str]) -> Iterator[RuleTest]:
    """Test the `chosen` rules on the loaded rows. A failure names the key of a row that causes it.

    Call it outside any transaction.
    """
    tables: list[DimensionTable | FactTable] = [
        *project.dimension_tables.values(),
        *project.fact_tables.values(),
    ]
    for table in tables:
        for path in dict.fromkeys(table.paths):
            plan = JoinPlan(engine.dialect, project, table.origin)
            if any(
                ("mart", name) not in engine.relations() for name in {table.origin} - project.shapes.keys()
            ):
                continue  # its model has not been built
            where = () if path in table.where else table.where
            history = isinstance(table, DimensionTable) and not table.at
            label = f"mart.{table.relation}"
            yield from run_on_rows(
                engine, plan, plan.build_value(path), where, label, chosen, history=history
            )
