"""What all data that is derived from the vault shares: the `Output` contract, its runner, joins and rules."""
