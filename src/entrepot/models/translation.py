"""Turning a qualified query into a template in the warehouse's dialect, keeping DuckDB's meaning."""

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.schema import MappingSchema

from entrepot.engines import Dialect
from entrepot.models.parsing import find_line
from entrepot.models.query import MARK, GroupTerm, Mistake, Query, Slot
from entrepot.models.trees import get_label, get_window
from entrepot.outputs.rounding import make_rounding_portable

# What `partitions.py` notes in the `meta` of a table, and the function that it puts in a WHERE clause.
CHANGES, NEEDS, IN_GROUPS = "changes", "needs", "entrepot_in_groups"
_TYPES = exp.DataType
_ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Greatest, exp.Least, exp.Min, exp.Max)


class Translator:
    """Translates the trees of one query, and adds their slots to it."""

    def __init__(self, query: Query, schema: MappingSchema, dialect: Dialect) -> None:
        self.query, self.schema, self.dialect = query, schema, dialect
        self.labels = {label.lower(): label for label in query.reads}

    def translate(self, tree: exp.Expr) -> str:
        """Return the template of a tree."""
        try:
            tree = self._make_portable(tree.copy())
            for node in list(tree.find_all(exp.Anonymous)):
                if node.name == IN_GROUPS:
                    node.replace(self._add_slot({"in_groups": self._list_terms(node)}))
            for table in list(tree.find_all(exp.Table)):
                if label := self.labels.get(get_label(table)):
                    slot = Slot(changes=label) if table.meta.get(CHANGES) else Slot(rows=label)
                    if needs := table.meta.get(NEEDS):
                        slot["needs"] = needs
                    table.replace(exp.Subquery(this=self._add_slot(slot), alias=table.args["alias"]))
            return self._generate(tree)
        except SqlglotError as error:
            problem = f"It cannot be translated for {self.dialect.name}: {error}. Write it another way."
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
        return terms

    def _make_portable(self, tree: exp.Expr) -> exp.Expr:
        for division in list(tree.find_all(exp.Div, exp.IntDiv, exp.Mod)):  # engines disagree on x / 0
            if not (division.expression.is_number and division.expression.to_py()):
                division.set("expression", exp.Nullif(this=division.expression, expression=_ZERO.copy()))
        tree = annotate_types(tree, schema=self.schema, dialect="duckdb")
        for node in reversed(list(tree.walk(bfs=False))):  # operands first
            kind = node.type
            if replacement := self._rewrite(node):
                node.replace(replacement)
                replacement.type = kind
        make_rounding_portable(tree, self.dialect.name, annotate=False)
        return tree

    def _rewrite(self, node: exp.Expr) -> exp.Expr | None:
        """Return what must stand in a node's place on this engine, or change the node and return None."""
        engine = self.dialect.name
        if isinstance(node, exp.ArgMax | exp.ArgMin):
            self._pick_by_order(node)
        elif engine == "duckdb":
            return None
        elif isinstance(node, exp.Sub) and node.this.is_type("date") and node.expression.is_type("date"):
            return exp.DateDiff(this=node.this, expression=node.expression) if engine == "spark" else None
        elif isinstance(node, exp.Avg) and engine == "spark" and not isinstance(node.this, exp.Distinct):
            node.set("this", exp.cast(node.this, "double"))  # or it keeps only four more places
        elif engine == "postgres":
            return self._rewrite_for_postgres(node)
        return None

    def _rewrite_for_postgres(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, exp.TryCast):  # sqlglot would silently turn it into CAST
            problem = "PostgreSQL has no TRY_CAST. Test the value with CASE, then CAST it."
            raise Mistake(problem, find_line(node))
        if isinstance(node, exp.JSONExtractScalar):  # json is stored as text
            node.set("this", exp.cast(node.this, "json"))
        if isinstance(node, exp.Min | exp.Max) and node.this.is_type("boolean"):
            return (exp.LogicalAnd if isinstance(node, exp.Min) else exp.LogicalOr)(this=node.this)
        if isinstance(node, (*_ORDERING, exp.Ordered)):
            self._order_by_code_point(node)
        return None

    def _order_by_code_point(self, node: exp.Expr) -> None:
        """Make texts compare as on the other engines, whatever the server's locale."""
        if not all(operand.is_type(*_TYPES.TEXT_TYPES) for operand in node.iter_expressions()):
            return
        collation = exp.to_identifier("C", quoted=True)
        node.set("this", exp.Paren(this=exp.Collate(this=exp.Paren(this=node.this), expression=collation)))

    def _pick_by_order(self, node: exp.ArgMax | exp.ArgMin) -> None:
        """Rewrite arg_max or arg_min so that, of tied rows, it takes the greatest or the least value."""
        assert not get_window(node)
        value, by, is_max = node.this, node.expression, isinstance(node, exp.ArgMax)
        whole = node.parent if isinstance(node.parent, exp.Filter) else node
        given = [whole.expression.this] if whole is not node else []
        counts = exp.and_(*given, *(term.is_(exp.null()).not_() for term in (value, by)))
        picked: exp.Expr
        if self.dialect.name == "spark":
            pair = exp.Anonymous(this="struct", expressions=[by.copy(), value.copy()])
            picked = exp.Anonymous(this="max_by" if is_max else "min_by", expressions=[value.copy(), pair])
        else:
            terms = [exp.Ordered(this=term.copy(), desc=is_max, nulls_first=False) for term in (by, value)]
            for term in terms if self.dialect.binary_collation else ():
                self._order_by_code_point(term)
            name = "first" if self.dialect.name == "duckdb" else "array_agg"
            picked = exp.Anonymous(this=name, expressions=[exp.Order(this=value.copy(), expressions=terms)])
        picked = exp.Filter(this=picked, expression=exp.Where(this=counts))
        if self.dialect.name == "postgres":  # sqlglot counts from 0
            picked = exp.Bracket(this=exp.Paren(this=picked), expressions=[_ZERO.copy()])
        picked.type = value.type
        whole.replace(picked)


_ZERO = exp.Literal.number(0)
