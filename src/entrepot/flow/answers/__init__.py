"""The commands that only read: status, history, a batch in detail, `verify`."""
