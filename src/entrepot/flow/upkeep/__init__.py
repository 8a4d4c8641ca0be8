"""Keeping what is stored in line: edits of the project file, replays, new formats, backups."""
