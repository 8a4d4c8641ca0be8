"""The `audit` schema: what was received, what became of it, and how far each output has got."""

from entrepot.ledger.batches import Batch
from entrepot.ledger.ledger import Lag, Ledger
from entrepot.ledger.loads import Load

__all__ = ["Batch", "Lag", "Ledger", "Load"]
