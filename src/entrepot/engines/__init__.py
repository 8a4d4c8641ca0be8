"""Warehouse engines: connections, types, bulk loading and SQL dialects. They know nothing of the vault."""

from entrepot.engines.dialect import Dialect
from entrepot.engines.engine import Engine, Index, Mode
from entrepot.engines.factory import connect

__all__ = ["Dialect", "Engine", "Index", "Mode", "connect"]
