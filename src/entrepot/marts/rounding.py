"""A rule's numbers round alike on every engine, and halves go away from zero.

No engine divides exactly: 0.10 / 1.2 * 0.9 falls just short of 0.075 on some. So a quotient is first rounded
to a few places more than are wanted, which puts it back on the half.
"""

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

_GUARD = 6  # places
_MOST = 12  # places; past them, no half is told from its neighbours
_DECIMAL = exp.DataType.Type.DECIMAL


def round_alike(tree: exp.Expr, dialect: str) -> None:
    """Rewrites the operands of what rounds, within a tree that is not itself replaced."""
    nodes = annotate_types(tree).find_all(exp.Cast, exp.Round, exp.Floor, exp.Ceil, exp.Div)
    for node, real in [(node, node.this.is_type(*exp.DataType.REAL_TYPES)) for node in nodes][::-1]:
        operand, places = node.this, _places(node)
        if isinstance(node, exp.Div):
            if dialect == "spark" and node.is_type(*exp.DataType.REAL_TYPES):  # it may keep only six places
                node.set("this", _cast(operand, "double"))
        elif real and places is not None and places <= _MOST:
            exact = operand.is_type(_DECIMAL)
            if operand.find(exp.Div):
                operand, exact = _cast(operand, f"decimal(38, {places + _GUARD})"), True
            if dialect == "spark" and _is_whole(node):  # it would cut the fraction off
                operand = exp.Anonymous(this="round" if exact else "bround", expressions=[operand])
            if dialect == "postgres" and isinstance(node, exp.Round):  # a float's half would go to even
                operand = _cast(operand, "decimal")
            node.set("this", operand)


def _cast(operand: exp.Expr, kind: str) -> exp.Expr:
    return exp.Cast(this=operand, to=exp.DataType.build(kind))


def _is_whole(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES)


def _places(node: exp.Expr) -> int | None:
    """How many decimal places it keeps, if it rounds to a known number."""
    if not isinstance(node, exp.Cast):
        given = node.args.get("decimals") or exp.Literal.number(0)
        return max(int(given.to_py()), 0) if given.is_int else None
    if node.to.is_type(_DECIMAL):
        return int(node.to.expressions[1].name) if node.to.expressions[1:] else 0
    return 0 if _is_whole(node) else None
