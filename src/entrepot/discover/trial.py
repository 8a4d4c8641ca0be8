"""Tries a proposed source on its samples as `run` would, and mends what stands in the way."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from entrepot.discover.drafts import Draft
from entrepot.discover.keys import fall_back_on_lines
from entrepot.discover.samples import Sample, build_source
from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import Rows
from entrepot.extract.files import read_local_file
from entrepot.project import Source
from entrepot.staging.raw import write_raw
from entrepot.staging.stage import stage
from entrepot.staging.staged import StagingJob

_ROUNDS = 4
_PLACING = ("header", "position", "optional", "start", "width")  # the settings that a text column keeps


class _Failure(NamedTuple):
    file: Path
    reason: str  # never quotes a value
    columns: dict[str, str]  # a problem of each column that has bad values


def try_on_samples(local: DuckDBPyConnection, draft: Draft, samples: dict[Path, Sample]) -> None:
    """Change the draft until its samples load, or else warn of what `run` will reject."""
    for turn in range(_ROUNDS + 1):
        columns = {
            name: {"type": c.type, **{k: v for k, v in c.settings.items() if k != "references"}}
            for name, c in draft.columns.items()
        }
        source = build_source(draft.pattern, draft.delivery, draft.key, columns, draft.settings, draft.name)
        failures = [found for file in draft.files if (found := _try_file(local, source, file, samples[file]))]
        if turn == _ROUNDS or not any(_mend(draft, failure) for failure in failures):
            break
    is_waiting = any("Nothing loads until" in warning for warning in draft.warnings)
    if failures and not is_waiting:
        more = f" and {len(failures) - 1} more" if failures[1:] else ""
        draft.warnings.append(
            f"`entrepot run` will reject {failures[0].file.name}{more}. {failures[0].reason}"
        )


def _try_file(local: DuckDBPyConnection, source: Source, file: Path, sample: Sample) -> _Failure | None:
    reader = read_local_file(file, source)

    def first_rows() -> Iterator[Rows]:
        rows = 0
        for chunk in reader:
            yield chunk
            if (rows := rows + len(chunk.lines)) >= sample.raw.rows and not sample.complete:
                return

    try:
        raw = write_raw(
            sample.raw.path.with_suffix(".tried"),
            first_rows(),
            lambda: {"columns": reader.columns(), "delimiter": reader.delimiter()},
        )
    except UnreadableDelivery as error:
        return _Failure(file, str(error), {})
    part = "part" if source.has_parts else None
    staged = stage(local, StagingJob(source, raw, datetime.now(UTC), source.delivery, part))
    if staged.refusal:
        return _Failure(file, staged.refusal, {})
    if not staged.bad:
        return None
    bad = f"""SELECT "column", min(problem) FROM {staged.row_errors} WHERE severity = 'error'"""
    return _Failure(
        file, staged.summary, dict(local.execute(f'{bad} AND "column" NOT NULL GROUP BY 1').fetchall())
    )


def _mend(draft: Draft, failure: _Failure) -> bool:
    """Change the draft so as to avoid a failure. Return False if nothing can safely be changed."""
    if (advice := re.search(r"set (skip_rows) = (\d+)", failure.reason)) and advice[1] not in draft.settings:
        draft.settings[advice[1]] = int(advice[2])
        draft.warnings.append("A line above its header looks like a record. It is taken for a title.")
        return True
    for name, problem in failure.columns.items():
        column = draft.columns.get(name)
        if problem.startswith(("has the same key", "is empty")):
            if fall_back_on_lines(draft):
                return True
        elif column and column.type != "text" and name != draft.settings.get("inscribed_at"):
            draft.warnings.append(f"{name} stays text: as a {column.kind}, a value of it {problem}.")
            column.type = "text"
            column.settings = {key: value for key, value in column.settings.items() if key in _PLACING}
            return True
    return False
