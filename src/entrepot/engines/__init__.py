"""Connections, types, bulk loading and differences of dialect. Nothing here knows what a hub is."""

from entrepot.engines.dialect import Dialect
from entrepot.engines.engine import Engine, Lookup, Mode
from entrepot.engines.factory import connect

__all__ = ["Dialect", "Engine", "Lookup", "Mode", "connect"]
