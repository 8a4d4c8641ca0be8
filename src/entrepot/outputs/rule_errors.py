"""Hiding the engine's message when a rule fails on a row: it quotes the value, which may be personal."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from entrepot.errors import WarehouseError


@contextmanager
def explain_rule_errors(label: str, rules: Collection[str], outputs: str) -> Iterator[None]:
    """Replace an error of the SQL that derives `label` by one that names its rules."""
    try:
        yield
    except WarehouseError as error:
        if not rules or is_operational(error):
            raise
        raise WarehouseError(
            f"{label} cannot be derived: a rule fails on one of the rows ({', '.join(rules)}). The vault is "
            f"loaded, and the {outputs} are as they were. `entrepot rules` tells which rule and which row; "
            "correct one of them, and run again."
        ) from None


def is_operational(error: WarehouseError) -> bool:
    """True if the engine failed, as with a full disk, and the SQL is not to blame (PEP 249)."""
    return any(kind.__name__ == "OperationalError" for kind in type(error.__cause__).__mro__)
