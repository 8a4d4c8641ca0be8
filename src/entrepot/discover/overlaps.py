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
    # A wrong "no" is safe: files that are known by line are held if they overlap. A wrong "yes" merges rows.
    if (agreeing := _measure_agreeing_days(local, draft, export)) is not None:
        return export if agreeing > 0.5 else None  # two shops have the same days too, but other rows
    is_daily = "{date}" in draft.pattern and measure_rows_of_file_date(local, draft, export.day) > 0.5
    spans_days = not is_daily and _varies_in_a_file(local, draft, day_sql(export.day))
    return export if spans_days and _reads_like_a_journal(local, draft, export) else None


def find_day_of_amounts(draft: Draft) -> DraftColumn | None:
    """Return the column of dates, if the rows may be dated amounts such as a statement's."""
    has_amount = any(name in keywords.AMOUNT for name in draft.columns)
    is_list = keywords.names_a_list(draft.name) or draft.name in keywords.HELD
    times = [column for column in draft.columns.values() if _is_time(column) and column.filled]
    return times[0] if times and (draft.is_of_events or (has_amount and not is_list)) else None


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
        warning += f" A file replaces the earlier rows of each {export.day.name} that it has."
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


def _hash_row_sql(local: DuckDBPyConnection, draft: Draft, export: PeriodExport) -> str:
    stable = [
        column.sql
        for column in draft.columns.values()
        if column not in export.unstable and _is_in_every_download(local, draft, column)
    ]
    return f"hash({', '.join([*stable, '0'])})"


def _measure_agreeing_days(local: DuckDBPyConnection, draft: Draft, export: PeriodExport) -> float | None:
    """Return the share of the days in several files of a part on which those files agree, or None if none is.

    They agree if one has all the rows of the others, which may be cut within the day. Common rows do so by
    chance, so outside a journal each must also come equally often.
    """
    is_journal = _reads_like_a_journal(local, draft, export)
    share: float | None = local.execute(f"""
        WITH counted AS (
            SELECT _part, _file, {day_sql(export.day)} AS day, {_hash_row_sql(local, draft, export)} AS row,
                count(*) AS times
            FROM {draft.table} WHERE day NOT NULL GROUP BY ALL
        ),
        files AS (SELECT _part, day, sum(times) AS size FROM counted GROUP BY _part, day, _file),
        rows AS (
            SELECT _part, day, min(times) AS fewest, max(times) AS most FROM counted GROUP BY _part, day, row
        ),
        by_file AS (SELECT _part, day, max(size) AS fullest FROM files GROUP BY ALL HAVING count(*) > 1),
        by_row AS (
            SELECT _part, day, sum(most) AS merged, bool_and(fewest = most) AS same_counts
            FROM rows GROUP BY ALL
        )
        SELECT avg(if(merged = fullest AND (same_counts OR {is_journal}), 1, 0))
        FROM by_file AS f JOIN by_row AS r ON r.day = f.day AND r._part IS NOT DISTINCT FROM f._part
    """).fetchall()[0][0]
    return share


def _reads_like_a_journal(local: DuckDBPyConnection, draft: Draft, export: PeriodExport) -> bool:
    """True if rows are mostly in the order of their days and differ from each other, as a period's do."""
    ((days, stretches, rows, distinct),) = local.execute(f"""
        SELECT count(DISTINCT (_file, day)), count(*) FILTER (day IS DISTINCT FROM before),
            count(*), count(DISTINCT (_file, row))
        FROM (
            SELECT _file, {day_sql(export.day)} AS day, {_hash_row_sql(local, draft, export)} AS row,
                lag({day_sql(export.day)}) OVER (PARTITION BY _file ORDER BY rowid) AS before
            FROM {draft.table}
        )""").fetchall()
    return bool(stretches <= 1.5 * days and distinct > rows / 2)
