"""Removal of deleted values from Iceberg's data files.

Metadata holds no such values: column bounds are kept only for Entrepot's own counters and times.
"""

from entrepot.engines.dialect import Dialect
from entrepot.engines.spark.cluster import Cluster, translate_errors
from entrepot.engines.spark.dialect import to_backticks
from entrepot.errors import WarehouseError

OUT_OF_REACH = (
    "Storage that keeps versions or a trash folder still has the Iceberg files that were deleted, "
    "and Spark's event logs and spilled files may hold values."
)


def scrub(cluster: Cluster, dialect: Dialect, table: str) -> None:
    """Delete every data file in the table's folder that is not in its current snapshot."""
    details = {row[0]: row[1] for row in cluster.run(f"DESCRIBE EXTENDED {table}")}
    [(live,)] = cluster.run(f"SELECT count(*) FROM {table}.data_files")
    name = dialect.string(to_backticks(table))
    procedures = [
        f"expire_snapshots(table => {name}, older_than => TIMESTAMP '9999-01-01', retain_last => 1)",
        # Files of failed tasks. We list them, as Iceberg would skip recent ones to protect other writers.
        f"remove_orphan_files(table => {name}, file_list_view => 'stored_files')",
    ]
    while _count_stored_files(cluster, dialect, details["Location"].rstrip("/")) != live:
        if not procedures:
            raise WarehouseError(
                f"The rows are deleted, but a tag or a branch of {to_backticks(table)} keeps their files, "
                "or they are outside its folder (write.data.path). Drop it or move them, and run again."
            )
        cluster.run(f"CALL system.{procedures.pop(0)}")


def _count_stored_files(cluster: Cluster, dialect: Dialect, location: str) -> int:
    """List the table's Parquet files in the view `stored_files`, and return how many there are.

    Each path must start with the location exactly as the table records it, or Iceberg would ignore it.
    """
    whole, last = (dialect.string(f"{part}/") for part in (location, location.rpartition("/")[2]))
    with translate_errors():
        reader = cluster.session.read.format("binaryFile")
        files = reader.options(recursiveFileLookup=True, pathGlobFilter="*.parquet").load(location)
        files.selectExpr(
            f"{whole} || substring_index(path, {last}, -1) AS file_path",
            "TIMESTAMP '1970-01-01' AS last_modified",
        ).createOrReplaceTempView("stored_files")
    return int(cluster.run("SELECT count(*) FROM stored_files")[0][0])
