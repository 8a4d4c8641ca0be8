"""The way of a batch into the vault: extract it to a raw file, register it, then type, gate and write it."""
