"""Copies of the marts for other programs: a DuckDB file, or a folder of Parquet files."""
