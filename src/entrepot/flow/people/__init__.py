"""Erasure, restriction and retention, as steps of the commands and as commands of their own."""
