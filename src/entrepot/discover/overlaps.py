"""Recognises exports that cover a period and may overlap, such as bank downloads, and proposes a `row_id`."""

import re
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from entrepot.discover import keywords
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.project.columns import TIME_TYPES
from entrepot.staging.headers import column_name

_DAY_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d.%m.%y")


class PeriodExport(NamedTuple):
    day: DraftColumn  # the date or time of each row
    unstable: list[DraftColumn]  # they describe the download, such as its date or a running number


def find_period_export(local: DuckDBPyConnection, draft: Draft) -> PeriodExport | None:
    """Return how to read the files as exports of periods, or None if each has rows of its own."""
    times = [c for c in draft.columns.values() if _is_time(c) and c.filled > draft.rows / 2]
    if not times or keywords.names_a_list(draft.name):
        return None
    varying = [column for column in times if _varies_in_a_file(local, draft, column.sql)]
    unstable = [column for column in times if varying and column not in varying]
    if draft.is_of_events:
        unstable += [column for column in draft.columns.values() if _is_running_number(local, draft, column)]
    export = PeriodExport((varying or times)[0], unstable)
    if (shared := _measure_shared_rows(local, draft, export)) is not None:
        return export if shared > 0.5 else None  # two shops have the same days too, but other rows
    is_daily = "{date}" in draft.pattern and measure_rows_of_file_date(local, draft, export.day) > 0.5
    return export if not is_daily and _varies_in_a_file(local, draft, day_sql(export.day)) else None


def key_by_row_id(draft: Draft, export: PeriodExport) -> None:
    """Key the rows by their values. `complete_row_id` later says by which."""
    name = column_name("row_id", draft.columns)
    draft.row_id = draft.columns[name] = DraftColumn(name, "NULL", {"row_id": True})
    draft.key, draft.delivery = [name], "changes"
    warning = (
        "No columns surely tell its rows apart, so each is known by its values, and the rows that files "
        "share count once. If some columns do, make them the key."
    )
    if not re.search(r"[{*]", draft.pattern):  # a new download, or the old file edited: this suits both
        draft.settings["list_per"] = export.day.name
        warning += f" A file replaces the earlier rows of each {export.day.name} that it has. If it may "
        warning += "have only some of them, remove list_per."
    draft.warnings.append(warning)
    if export.unstable:
        draft.settings["ignore"] = [draft.columns.pop(column.name).header for column in export.unstable]


def complete_row_id(local: DuckDBPyConnection, draft: Draft) -> None:
    """List the columns that the `row_id` is made from, unless `true` would choose the same."""
    if not draft.row_id:
        return
    delivered = [column for column in draft.columns.values() if column.sql != "NULL"]
    inputs = [
        column
        for column in delivered
        if column.target or "subject" in column.settings or _is_in_every_download(local, draft, column)
    ]
    if inputs != [column for column in delivered if "optional" not in column.settings]:
        draft.row_id.settings["row_id"] = [column.name for column in inputs]


def day_sql(column: DraftColumn) -> str:
    """Return SQL for a column's text without its time of day."""
    return rf"regexp_replace({column.sql}, '[ T]\d+:\d\d.*', '')"


def measure_rows_of_file_date(local: DuckDBPyConnection, draft: Draft, column: DraftColumn) -> float:
    """Return the share of rows that are dated on their file's day or the day before, in any usual format."""
    days = [f"starts_with({column.sql}, strftime(_day - {n}, '{s}'))" for s in _DAY_FORMATS for n in (0, 1)]
    share = local.execute(f"SELECT avg(if({' OR '.join(days)}, 1, 0)) FROM {draft.table}").fetchall()[0][0]
    return float(share or 0)


def _is_time(column: DraftColumn) -> bool:
    is_temporal = column.is_temporal or column.ambiguous_type in TIME_TYPES
    return is_temporal and column.name not in keywords.BIRTH and column.name not in keywords.CHANGE_TIME


def _varies_in_a_file(local: DuckDBPyConnection, draft: Draft, value: str) -> bool:
    query = f"SELECT 1 FROM {draft.table} GROUP BY _file HAVING min({value}) < max({value})"
    return bool(local.execute(query).fetchall())


def _is_running_number(local: DuckDBPyConnection, draft: Draft, column: DraftColumn) -> bool:
    """True if the column is named like a row's number, and counts each file's rows from the start."""
    if column.name not in keywords.ROW_NUMBER:
        return False
    number = f"TRY_CAST({column.sql} AS BIGINT)"
    counts = f"count(DISTINCT {number}) = count(*) AND min({number}) <= 1 AND max({number}) <= count(*)"
    return not local.execute(f"SELECT 1 FROM {draft.table} GROUP BY _file HAVING NOT ({counts})").fetchall()


def _is_in_every_download(local: DuckDBPyConnection, draft: Draft, column: DraftColumn) -> bool:
    """False for a column that some files lack, and for a balance, which depends on the order within a day."""
    if column.is_number and column.name in keywords.BALANCE:
        return False
    lacking = f"SELECT 1 FROM {draft.table} GROUP BY _file HAVING count({column.sql}) = 0"
    return "optional" not in column.settings or not local.execute(lacking).fetchall()


def _measure_shared_rows(local: DuckDBPyConnection, draft: Draft, export: PeriodExport) -> float | None:
    """Return the share of rows that another file repeats, on the days that several files of a part have.

    Each such day's fullest file is left out of the count. Return None if no files share a day.
    """
    stable = [
        column.sql
        for column in draft.columns.values()
        if column not in export.unstable and _is_in_every_download(local, draft, column)
    ]
    share: float | None = local.execute(f"""
        WITH rows AS (
            SELECT DISTINCT _part, _file, {day_sql(export.day)} AS day,
                hash({", ".join([*stable, "0"])}) AS row
            FROM {draft.table} WHERE day NOT NULL
        ),
        sized AS (SELECT *, count(*) OVER (PARTITION BY _part, day, _file) AS size FROM rows),
        days AS (
            SELECT count(*) - count(DISTINCT row) AS repeated, count(*) - max(size) AS others
            FROM sized GROUP BY _part, day
        )
        SELECT sum(repeated) / nullif(sum(others), 0) FROM days""").fetchall()[0][0]
    return share
