"""The console: web pages for whoever operates the loads. Pages call the Python API and show its results."""

from entrepot.console.server import Console

__all__ = ["Console"]
