"""Staging: the raw store, typing, checks and gates. Nothing here applies business rules."""
