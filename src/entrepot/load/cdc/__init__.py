"""What batches of a change log need on top: log order, unsent values, and reloads after a late event."""
