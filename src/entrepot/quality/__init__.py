"""Data quality profiles: how good a source's data is, and whether its missing values may bias it."""
