"""Proposes a first project file from sample files, and builds the project file's JSON Schema."""
