"""The query that gives a raw batch's rows with their typed values."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from entrepot.project.columns import NUMBER_TYPES, TIME_TYPES
from entrepot.sql import quote
from entrepot.staging.date_formats import declared_format_parser
from entrepot.staging.dates import detect_date_parser
from entrepot.staging.fields import Field
from entrepot.staging.numbers import Origin, detect_number_parsers
from entrepot.staging.parsers import plain_parser, text_of


def raw_of(field: Field) -> str:
    """Return the quoted name of the column that holds a field's text as delivered."""
    return quote(f"_raw {field.alias}")


@dataclass
class RowTyper:
    """The parsers for a batch's fields, and the query that applies them.

    Each field starts with its plain parser. `learn` replaces those that fail on the batch's values.
    """

    local: DuckDBPyConnection
    rows: str  # SQL for the table or subquery to select from
    fields: Sequence[Field]
    kept: Sequence[str] = ()  # other columns of `rows` to pass through
    well_formed: str = "true"  # SQL for the rows that count as evidence of a format
    origin: Origin = "unknown"

    def __post_init__(self) -> None:
        self.parsers = {field.alias: plain_parser(field) for field in self.fields}

    @property
    def refusals(self) -> list[str]:
        return [parser.refusal for parser in self.parsers.values() if parser.refusal]

    @property
    def is_quick(self) -> bool:
        """True if typing the rows twice costs less than storing them."""
        return all(parser.is_quick for parser in self.parsers.values())

    def select(self, where: str = "true", problems: bool = False) -> str:
        """Return a query for each field's typed value under its alias, and its `text_of` and `raw_of`.

        With `problems`, it also has each field's `problem_of` column.
        """
        pairs = [(field, self.parsers[field.alias]) for field in self.fields]
        texts = [f"{p.text} AS {text_of(f)}, {f.raw} AS {raw_of(f)}" for f, p in pairs]
        values = [f"{p.value} AS {f.value}" for f, p in pairs]
        if problems:
            values += [
                f"CASE WHEN {text_of(f)} NOT NULL AND ({p.value}) IS NULL THEN {p.problem} END "
                f"AS {problem_of(f)}"
                for f, p in pairs
            ]
        kept = [quote(name) for name in self.kept]
        return (
            f"SELECT {', '.join([*kept, *(f'{text_of(f)}, {raw_of(f)}' for f in self.fields), *values])}\n"
            f"FROM (SELECT {', '.join([*kept, *texts])} FROM {self.rows} WHERE {where}) AS texts\n"
            + "\n".join(parser.join for _, parser in pairs if parser.join)
        )

    def detect_formats(self, sample: int | None = None) -> bool:
        """Detect the format of each field whose plain parser fails. Return False if none fails.

        With `sample`, only that many rows are searched for failures.
        """
        plain = [field for field in self.fields if self.parsers[field.alias].plain]
        if not plain:
            return False
        texts = ", ".join(f"{self.parsers[f.alias].text} AS {text_of(f)}" for f in plain)
        tests = ", ".join(
            f"bool_or({text_of(f)} NOT NULL AND ({self.parsers[f.alias].value}) IS NULL)" for f in plain
        )
        limit = f"LIMIT {sample}" if sample else ""
        failing = self.local.execute(
            f"SELECT {tests} FROM (SELECT {texts} FROM {self.rows} {limit})"
        ).fetchall()[0]
        unparsed = [field for field, fails in zip(plain, failing, strict=True) if fails]
        well_formed_rows = f"(SELECT * FROM {self.rows} WHERE {self.well_formed})"
        numbers = [field for field in unparsed if field.column.kind in NUMBER_TYPES]
        others = [
            field for field in self.fields if field.column.kind in NUMBER_TYPES and field not in numbers
        ]
        self.parsers |= detect_number_parsers(self.local, well_formed_rows, numbers, others, self.origin)
        for field in unparsed:
            if field.column.kind in TIME_TYPES and field.column.date_format:
                self.parsers[field.alias] = declared_format_parser(field)
            elif field.column.kind in TIME_TYPES:
                self.parsers[field.alias] = detect_date_parser(self.local, well_formed_rows, field)
        return bool(unparsed)


def problem_of(field: Field) -> str:
    """Return the quoted name of the column that says why a field's text cannot be parsed."""
    return quote(f"_problem {field.alias}")
