"""Notifications and metadata for people and other tools. Nothing sent from here holds a delivered value."""
