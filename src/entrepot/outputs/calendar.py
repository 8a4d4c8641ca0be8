"""The date dimension. It covers whole years, from the facts' first date to their last."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from entrepot.engines import Dialect, Engine
from entrepot.sql import quote, union

RELATION = "dim_date"
NO_DATE = -1
FIRST_YEAR, LAST_YEAR = 1900, 2199  # outside these, only days that occur in a fact get a row

# Each column's type, and its SQL for the embedded DuckDB.
_COLUMNS = {
    "date_sk": ("int32", f"coalesce(year(d) * 10000 + month(d) * 100 + day(d), {NO_DATE})"),
    "date": ("date", "d"),
    "year": ("int32", "year(d)"),
    "quarter": ("int32", "quarter(d)"),
    "month": ("int32", "month(d)"),
    "month_name": ("text", "monthname(d)"),
    "year_month": ("text", "strftime(d, '%Y-%m')"),
    "day": ("int32", "day(d)"),
    "day_of_year": ("int32", "dayofyear(d)"),
    "day_of_week": ("int32", "isodow(d)"),
    "day_name": ("text", "dayname(d)"),
    "is_weekend": ("boolean", "isodow(d) > 5"),
    "iso_year": ("int32", "isoyear(d)"),
    "iso_week": ("int32", "week(d)"),
}
COLUMNS = {name: kind for name, (kind, _) in _COLUMNS.items()}


def build_date_key(dialect: Dialect, day: str) -> str:
    """Return SQL for a date's key: yyyymmdd, or `NO_DATE` if it is null or before the year 1."""
    key = dialect.cast(dialect.date_key_sql.format(day), "int32")
    return f"CASE WHEN {day} >= {dialect.literal(date.min)} THEN {key} ELSE {NO_DATE} END"


@dataclass(frozen=True)
class Extent:
    """The days that the calendar must have."""

    years: range
    outliers: tuple[int, ...]  # date keys outside FIRST_YEAR to LAST_YEAR


def measure_extent(engine: Engine, date_columns: Iterable[tuple[str, str]]) -> Extent:
    """Return the extent that covers the date keys in these (relation, column) pairs."""
    low, high = FIRST_YEAR * 10000, LAST_YEAR * 10000 + 1231
    selects = []
    for relation, column in date_columns:
        sk, in_range = quote(column), f"{quote(column)} BETWEEN {low} AND {high}"
        selects += [
            f"SELECT {aggregate}({sk}) FROM {relation} AS f WHERE {in_range}" for aggregate in ("min", "max")
        ]
        selects.append(
            f"SELECT DISTINCT {sk} FROM {relation} AS f WHERE {sk} > 0 AND ({sk} < {low} OR {sk} > {high})"
        )
    found = {sk for (sk,) in engine.rows(union(selects)) if sk is not None}
    years = [sk // 10000 for sk in found if low <= sk <= high]
    strays = tuple(sorted(sk for sk in found if not low <= sk <= high))
    return Extent(range(min(years), max(years) + 1) if years else range(0), strays)


def upload_days(engine: Engine, extent: Extent) -> str:
    """Generate the calendar's rows in the embedded DuckDB. Return a relation of them in the warehouse."""
    dates = ["SELECT NULL::DATE AS d"]
    if extent.years:
        dates.append(
            f"SELECT day::DATE FROM range(DATE '{extent.years.start}-01-01', "
            f"DATE '{extent.years.stop}-01-01', INTERVAL 1 DAY) AS days(day)"
        )
    if extent.outliers:
        dates.append(
            "SELECT try(make_date(sk // 10000, sk // 100 % 100, sk % 100)) AS d "
            f"FROM unnest({list(extent.outliers)}) AS strays(sk) WHERE d IS NOT NULL"
        )
    selected = (
        f"({sql}){'::INTEGER' if kind == 'int32' else ''} AS {quote(c)}"
        for c, (kind, sql) in _COLUMNS.items()
    )
    return engine.upload("mart_days", f"SELECT {', '.join(selected)} FROM ({union(dates)}) ORDER BY 1")
