"""Staging on its own: a source's settings and some rows in, typed rows and faults out."""

import csv
import io
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pytest

from entrepot.extract.delivery import Rows
from entrepot.project import Project
from entrepot.staging.raw import write_raw
from entrepot.staging.stage import stage
from entrepot.staging.staged import Staged, StagingJob

DELIVERED = datetime(2026, 10, 1, tzinfo=UTC)


@dataclass
class Outcome:
    staged: Staged
    rows: list[dict]
    faults: list[tuple]  # line, column, value, problem, severity

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def places(self):
        return [fault[:2] for fault in self.faults]


class Bench:
    def __init__(self, folder, local):
        self.path, self.local = folder / "raw.parquet", local

    def source(self, columns, settings="", project=""):
        given = tomllib.loads(f"{project}\n[sources.s]\n{settings}\n[sources.s.columns]\n{columns}")
        defaults = {"files": "s_{date}.csv", "delivery": "changes", "key": "id"}
        given["sources"]["s"] = defaults | given["sources"]["s"]
        return Project.model_validate(given).sources["s"]

    def job(self, source, table, marks=None, cells=None, **more):
        header, *records = csv.reader(io.StringIO(table)) if isinstance(table, str) else table
        arrays = [pa.array([record[i] for record in records], pa.string()) for i in range(len(header))]
        chunk = Rows(
            pa.record_batch(arrays, names=header),
            pa.array(range(2, len(records) + 2), pa.int64()),
            {name: pa.array(values, pa.string()) for name, values in (marks or {}).items()},
        )
        raw = write_raw(self.path, [chunk], lambda: {"columns": cells or {}})
        return StagingJob(source, raw, DELIVERED, **{"kind": source.delivery, **more})

    def stage(self, columns, table, settings="", project="", **more):
        job = self.job(self.source(columns, settings, project), table, **more)
        staged = stage(self.local, job)
        if not staged.rows:
            return Outcome(staged, [], [])
        rows = self.local.sql(f"FROM {staged.rows} ORDER BY _line").to_arrow_table().to_pylist()
        faults = self.local.sql(
            f"SELECT * EXCLUDE (hash_key) FROM {staged.row_errors} ORDER BY ALL"
        ).fetchall()
        assert staged.good == len(rows)
        assert staged.good + staged.bad + staged.repeated == job.raw.rows
        assert staged.bad == len({fault[0] for fault in faults if fault[4] == "error"})
        return Outcome(staged, rows, faults)

    def read(self, column, values, **more):
        """One column `v`, whose values come back in their places, with None for a bad one."""
        table = [["id", "v"], *([str(n), value] for n, value in enumerate(values))]
        self.last = self.stage(f'id = "integer"\nv = {column}', table, **more)
        read = {row["id"]: row["v"] for row in self.last.rows}
        return [read.get(n) for n in range(len(values))]


@pytest.fixture(scope="session")
def embedded():
    with duckdb.connect(config={"threads": 1}) as local:
        yield local


@pytest.fixture
def bench(tmp_path, embedded):
    embedded.execute("SET TimeZone = 'Asia/Tokyo'; BEGIN")  # the session's zone must make no difference
    yield Bench(tmp_path, embedded)
    embedded.execute("ROLLBACK")
