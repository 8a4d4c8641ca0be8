"""What an edit of the project file will do to the marts, in sentences."""

from entrepot.ledger import Ledger, state
from entrepot.marts import layout
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts
from entrepot.marts.refresh import Refresh
from entrepot.outputs.output import Output
from entrepot.outputs.tables import TableSpec, plan_tables


def describe_changes(ledger: Ledger, star: Output) -> list[str]:
    project, refresh = star.project, Refresh(ledger, star, {})
    if project.rules:
        from entrepot.outputs.rule_tests import require_examples

        require_examples(ledger.engine, project)
    changes = plan_tables(ledger, star, layout.specify_tables(ledger.engine.dialect, project).values())
    said = {label: "will be dropped" for label in changes.dropped if not label.startswith("audit.")}
    for relation in changes.described:
        said[relation.label] = "will get its new descriptions"
    marts: list[Members | Facts] = [d.members for d in refresh.dimensions.values()]
    whole = set()
    for mart in [*marts, *(fact.facts for fact in refresh.facts)]:
        label = f"mart.{mart.table.relation}"
        pointers = mart.table.dimension_keys.values() if isinstance(mart, Facts) else ()
        if not ledger.checkpoint_definition(label).startswith(refresh.definition(mart)):
            said[label] = "will be derived again from the vault, as its definition changed"
            whole.add(label)
        elif again := sorted({f"mart.dim_{p.dimension}" for p in pointers} & whole):
            said[label] = f"will be pointed anew at {' and '.join(again)}"
    for relation in changes.created:
        before = ledger.get(state.MART_TABLES[relation.label])
        if relation.schema != "audit":
            said[relation.label] = (
                _remade(relation, {column[0]: column[1] for column in before["columns"]})
                if before
                else "will be created"
            )
        elif before and before["columns"] != relation.note["columns"]:
            said[relation.label.replace("audit.keys_", "mart.dim_")] += (
                "; with another key, it gets new surrogate keys"
            )
    return [f"{label} {what}." for label, what in said.items()]


def _remade(relation: TableSpec, before: dict[str, str]) -> str:
    now = relation.columns
    edits = {
        "gain": [column for column in now if column not in before],
        "lose": [column for column in before if column not in now],
        "change the type of": [column for column in now if before.get(column, now[column]) != now[column]],
    }
    what = [f"{verb} {', '.join(columns)}" for verb, columns in edits.items() if columns]
    return "will " + " and ".join(
        [*what, "be made again" if relation.view_of else "be derived again from the vault"]
    )
