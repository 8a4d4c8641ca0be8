"""Turning a qualified query into a template in the warehouse's dialect."""

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError
from sqlglot.schema import MappingSchema

from entrepot.engines import Dialect
from entrepot.models.portability import make_portable
from entrepot.models.query import MARK, GroupTerm, Mistake, Query, Slot
from entrepot.models.trees import get_label

# What `partitions.py` notes in the `meta` of a table, and the function that it puts in a WHERE clause.
CHANGES, NEEDS, IN_GROUPS = "changes", "needs", "entrepot_in_groups"
_DAYS = {"year": 366, "quarter": 92, "month": 31, "week": 7, "day": 1, "hour": 1, "minute": 1}
_TIMES = ("date", "timestamp", "timestamptz", "timestampntz")
_KINDS = (_TIMES, ("int", "bigint"), ("text", "varchar"))  # a cast within one of these keeps the period


class Translator:
    """Translates the trees of one query, and adds their slots to it."""

    def __init__(self, query: Query, schema: MappingSchema, dialect: Dialect) -> None:
        self.query, self.schema, self.dialect = query, schema, dialect
        self.labels = {label.lower(): label for label in query.reads}

    def translate(self, tree: exp.Expr) -> str:
        """Return the template of a tree."""
        try:
            tree = make_portable(tree.copy(), self.schema, self.dialect.name)
            for node in list(tree.find_all(exp.Anonymous)):
                if node.name == IN_GROUPS:
                    node.replace(self._add_slot({"in_groups": self._list_terms(node)}))
            for table in list(tree.find_all(exp.Table)):
                if label := self.labels.get(get_label(table)):
                    slot = Slot(changes=label) if table.meta.get(CHANGES) else Slot(rows=label)
                    if needs := table.meta.get(NEEDS):
                        slot["needs"] = needs
                    alias, joins = table.args["alias"], table.args.get("joins")
                    table.replace(exp.Subquery(this=self._add_slot(slot), alias=alias, joins=joins))
            return self._generate(tree)
        except SqlglotError as error:
            cause = str(error).rstrip(".")
            problem = f"It cannot be translated for {self.dialect.name}: {cause}. Write it another way."
            raise Mistake(problem) from None

    def _generate(self, tree: exp.Expr) -> str:
        sql = tree.sql(self.dialect.name, unsupported_level=ErrorLevel.RAISE, comments=False)
        return sql.replace("${", "\\u0024{") if self.dialect.name == "spark" else sql  # or it is a variable

    def _add_slot(self, slot: Slot) -> exp.Expr:
        if slot not in self.query.slots:
            self.query.slots.append(slot)
        return exp.var(f"{MARK}{self.query.slots.index(slot)}{MARK}")

    def _list_terms(self, condition: exp.Expr) -> list[GroupTerm]:
        terms = []
        for column, value in zip(condition.meta["columns"], condition.expressions, strict=True):
            terms.append(GroupTerm(column=column, sql=self._generate(value)))
            if period := _find_period(value):
                time, terms[-1]["days"] = period
                terms[-1]["time"] = self._generate(time)
                terms[-1]["time_type"] = "date" if time.is_type("date") else "timestamp"
        return terms


def _find_period(value: exp.Expr) -> tuple[exp.Column, int] | None:
    """Return the column of times that a value truncates, and at most how many days one value covers."""
    days, node = 0, value.unnest()
    while not isinstance(node, exp.Column):
        if isinstance(node, exp.DateTrunc | exp.TimestampTrunc) and node.text("unit").lower() in _DAYS:
            days += _DAYS[node.text("unit").lower()]
        elif isinstance(node, exp.Year):
            days += _DAYS["year"]
        elif isinstance(node, exp.TimeToStr) and node.text("format") in ("%Y-%m", "%Y-%m-%d"):
            days += _DAYS["month"]
        elif isinstance(node, exp.Cast) and any(
            node.to.is_type(*k) and node.this.is_type(*k) for k in _KINDS
        ):
            days += 1
        else:
            return None
        node = node.this.unnest()
    return (node, days) if days and node.is_type(*_TIMES) else None
