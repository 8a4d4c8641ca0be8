"""Settings for where the warehouse is, and for the memory that Entrepot may use."""

import re

from pydantic import field_validator

from entrepot.project.settings import Settings


class Storage(Settings):
    warehouse: str = "warehouse.duckdb"
    """Where the data is kept: a DuckDB file, postgresql://..., or sc://... for Spark Connect."""
    prefix: str = ""
    """On PostgreSQL and Spark, a prefix for the name of every schema: "shop_" gives shop_mart."""
    catalog: str | None = None
    """On Spark, the Iceberg catalog that holds the warehouse. Default: the cluster's default catalog."""
    exchange: str | None = None
    """On Spark, a folder or URL for rows in transit. This machine and the cluster must both reach it under
    that name. Default: a folder under .entrepot/."""
    shared_storage: str = ""
    """An s3://bucket/prefix for the raw batches and the journal of erasures, so that a run needs nothing but
    the project file. Default: the project's folder."""
    memory: str = "640MB"
    """How much memory the embedded DuckDB may use before it spills to disk. At least 64MB. Unless it is
    set, it grows to 1.4 GB for joins to millions of keys, on a machine with memory to spare."""

    @property
    def memory_bytes(self) -> int:
        number, unit, binary = re.findall(r"([\d.]+) ?([MG])(i?)B", self.memory)[0]
        return int(float(number) * (1024 if binary else 1000) ** (3 if unit == "G" else 2))

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, memory: str) -> str:
        size = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([MG])i?B", memory)
        if not size or float(size[1]) * (1000 if size[2] == "G" else 1) < 64:
            raise ValueError('Write a size of at least 64MB, such as "640MB" or "4GB".')
        return memory

    @field_validator("shared_storage")
    @classmethod
    def _check_shared_storage(cls, address: str) -> str:
        if address and not re.match(r"s3://|\$\{\w+\}", address):
            raise ValueError('Write an address such as "s3://bucket/shop".')
        return address

    @field_validator("prefix")
    @classmethod
    def _check_prefix(cls, prefix: str) -> str:
        if not re.fullmatch(r"((?!pg_)[a-z][a-z0-9_]{0,29})?", prefix):
            raise ValueError(
                'Write a prefix such as "shop_": a small letter, then up to 29 more, digits or _. Not "pg_".'
            )
        return prefix
