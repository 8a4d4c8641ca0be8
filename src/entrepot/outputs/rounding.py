"""Making a rule's decimals and quotients round the same on every engine: halves go away from zero.

No engine divides exactly: 0.10 / 1.2 * 0.9 falls just short of 0.075 on some. So a quotient is first rounded
to a few more places than are wanted, which makes it an exact half again. Floats are left to the engine.
"""

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

_GUARD_PLACES = 6
_MAX_PLACES = 12  # beyond this, a half cannot be distinguished from the values next to it
_TYPES = exp.DataType


def make_rounding_portable(tree: exp.Expr, dialect: str, *, annotate: bool = True) -> None:
    """Rewrite the operand of each CAST and ROUND in the tree, in place. The root is never replaced.

    Without `annotate`, the tree has its types already.
    """
    typed = annotate_types(tree) if annotate else tree
    roundings = [(node, _rounds_a_quotient(node)) for node in typed.find_all(exp.Cast, exp.Round)]
    for node, of_quotient in reversed(roundings):
        fractional = of_quotient or node.this.is_type(*_TYPES.REAL_TYPES)
        if of_quotient:
            node.set("this", _round_to_guard_places(node, dialect))
        if dialect == "spark" and fractional and _is_integer_cast(node):  # Spark's cast truncates
            node.set("this", exp.Round(this=node.this))
        if dialect == "duckdb" and of_quotient and isinstance(node, exp.Round):  # DuckDB gives a float
            node.replace(_cast(node.copy(), "double"))


def _rounds_a_quotient(node: exp.Expr) -> bool:
    """True if the node rounds the result of a division, with no floats, to a known number of places."""
    operand, places = node.this, _count_places(node)
    if places is None or places > _MAX_PLACES or operand.is_type(*_TYPES.TEXT_TYPES, "boolean"):
        return False
    floats = [cast for cast in operand.find_all(exp.Cast) if cast.to.is_type(*_TYPES.FLOAT_TYPES)]
    return bool(operand.find(exp.Div)) and not floats


def _round_to_guard_places(node: exp.Expr, dialect: str) -> exp.Expr:
    """Return the node's operand, cast to a decimal with `_GUARD_PLACES` more places than the node keeps."""
    # Without these casts, Spark may keep only six places of a quotient, and PostgreSQL only fifteen digits.
    for division in list(node.this.find_all(exp.Div)):
        if dialect == "spark" and division.this.is_type(*_TYPES.NUMERIC_TYPES):
            division.set("this", _cast(division.this, "double"))
        if dialect == "postgres" and division.this.is_type(*_TYPES.INTEGER_TYPES):
            division.set("this", _cast(division.this, "decimal"))
    kind = _TYPES.build(f"decimal(38, {(_count_places(node) or 0) + _GUARD_PLACES})")
    return (exp.TryCast if isinstance(node, exp.TryCast) else exp.Cast)(this=node.this, to=kind)


def _cast(operand: exp.Expr, kind: str) -> exp.Expr:
    return exp.Cast(this=operand, to=_TYPES.build(kind))


def _is_integer_cast(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*_TYPES.INTEGER_TYPES)


def _count_places(node: exp.Expr) -> int | None:
    """Return how many decimal places a CAST or ROUND keeps, or None if that is not known."""
    if not isinstance(node, exp.Cast):
        decimals = node.args.get("decimals") or exp.Literal.number(0)
        return max(int(decimals.to_py()), 0) if decimals.is_int else None
    if node.to.is_type("decimal"):
        return int(node.to.expressions[1].name) if node.to.expressions[1:] else 0
    return 0 if _is_integer_cast(node) else None
