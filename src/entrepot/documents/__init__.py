"""Documents derived from the vault: a root row with its children and labels, as JSON."""
