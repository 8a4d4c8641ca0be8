"""A rule's decimals and quotients round alike on every engine: halves go away from zero.

No engine divides exactly: 0.10 / 1.2 * 0.9 falls just short of 0.075 on some. So a quotient is first rounded
to a few places more than are wanted, which puts it back on the half. Floats are left to the engine.
"""

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

_GUARD_PLACES = 6  # places
_MAX_PLACES = 12  # places; past them, no half is told from its neighbours
_TYPES = exp.DataType


def make_rounding_portable(tree: exp.Expr, dialect: str) -> None:
    """Rewrites the operands of what rounds, within a tree that is not itself replaced."""
    roundings = [
        (node, _rounds_a_quotient(node)) for node in annotate_types(tree).find_all(exp.Cast, exp.Round)
    ]
    for node, of_quotient in reversed(roundings):
        fractional = of_quotient or node.this.is_type(*_TYPES.REAL_TYPES)
        if of_quotient:
            node.set("this", _round_to_guard_places(node, dialect))
        if dialect == "spark" and fractional and _is_integer_cast(node):  # it would cut the fraction off
            node.set("this", exp.Round(this=node.this))
        if dialect == "duckdb" and of_quotient and isinstance(node, exp.Round):  # it stays a float there
            node.replace(_cast(node.copy(), "double"))


def _rounds_a_quotient(node: exp.Expr) -> bool:
    operand, places = node.this, _count_places(node)
    if places is None or places > _MAX_PLACES or operand.is_type(*_TYPES.TEXT_TYPES, "boolean"):
        return False
    floats = [cast for cast in operand.find_all(exp.Cast) if cast.to.is_type(*_TYPES.FLOAT_TYPES)]
    return bool(operand.find(exp.Div)) and not floats


def _round_to_guard_places(node: exp.Expr, dialect: str) -> exp.Expr:
    for division in list(node.this.find_all(exp.Div)):
        if dialect == "spark" and division.this.is_type(*_TYPES.NUMERIC_TYPES):  # it may keep only six places
            division.set("this", _cast(division.this, "double"))
        if dialect == "postgres" and division.this.is_type(*_TYPES.INTEGER_TYPES):  # or only fifteen digits
            division.set("this", _cast(division.this, "decimal"))
    kind = _TYPES.build(f"decimal(38, {(_count_places(node) or 0) + _GUARD_PLACES})")
    return (exp.TryCast if isinstance(node, exp.TryCast) else exp.Cast)(this=node.this, to=kind)


def _cast(operand: exp.Expr, kind: str) -> exp.Expr:
    return exp.Cast(this=operand, to=_TYPES.build(kind))


def _is_integer_cast(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*_TYPES.INTEGER_TYPES)


def _count_places(node: exp.Expr) -> int | None:
    """How many decimal places it keeps, if it rounds to a known number."""
    if not isinstance(node, exp.Cast):
        decimals = node.args.get("decimals") or exp.Literal.number(0)
        return max(int(decimals.to_py()), 0) if decimals.is_int else None
    if node.to.is_type("decimal"):
        return int(node.to.expressions[1].name) if node.to.expressions[1:] else 0
    return 0 if _is_integer_cast(node) else None
