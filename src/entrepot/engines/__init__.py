"""Connections, types, bulk loading and differences of dialect. Nothing here knows what a hub is."""

from entrepot.engines.connect import connect
from entrepot.engines.dialect import Dialect
from entrepot.engines.engine import Engine, Lookup, Mode

__all__ = ["Dialect", "Engine", "Lookup", "Mode", "connect"]
