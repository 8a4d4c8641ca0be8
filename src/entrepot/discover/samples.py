"""Reads a source's sample files into one table of text, with a column for each header in any of them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.discover.file_patterns import file_dates
from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import PROBLEM, Rows
from entrepot.extract.files import read_local_file
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.files.patterns import Pattern, normalise_file_name
from entrepot.extract.files.records import split_path
from entrepot.extract.files.table_shape import TableShape, kind_of
from entrepot.extract.files.verdicts import UNITS
from entrepot.project import Project, Source
from entrepot.project.file_settings import FileSettings
from entrepot.sql import quote, text
from entrepot.staging.headers import column_name
from entrepot.staging.raw import RawFile, write_raw
from entrepot.staging.traits import TIDY
from entrepot.words import count

_FIRST_ROWS, _LAST_ROWS = 20, 50
_DIALECTS: list[dict[str, Any]] = [{"allow_ragged": True}, {"escape": "\\"}, {"quote": ""}]
_FOR_ANY_FILE = ("allow_ragged", "escape")  # harmless to the files that do not need them
_NUMBER_OR_DATE = re.compile(r"\W*\d[\d\WT]*")
_THREADS = 4
_NESTED_ROWS = 200_000  # over all of a source's samples


@dataclass(frozen=True)
class Sample:
    """The first rows of one sample file, copied as text."""

    raw: RawFile
    complete: bool  # False if the file has more rows than were read
    layout: dict[str, Any]  # the settings that it was read with
    sheets: list[str]
    guessed_encoding: str | None = None  # unless it is ASCII or Unicode
    path: tuple[str, ...] = ()  # to the records of a nested file
    contrast: str = ""  # a letter that the guessed encoding reads otherwise than cp1252
    text_format: str | None = None


def build_source(
    files: str,
    delivery: str,
    key: list[str],
    columns: dict[str, Any],
    settings: dict[str, Any],
    name: str = "s",
) -> Source:
    """Return a source as a project file with these settings would give it."""
    given = {"files": files, "delivery": delivery, "key": key, "columns": columns, **settings}
    return Project.model_validate({"sources": {name: given}}).sources[name]


def read_sample(
    file: Path, copy: Path, max_rows: int, layout: dict[str, Any], columns: dict[str, Any] | None = None
) -> Sample:
    """Copy about the first `max_rows` rows of a file to `copy`, and work out its header and footer.

    If the rows show that the header takes more lines, that there is no header, that there is a footer, or
    that they are quoted or cut in another way, the file is read again with a corrected layout. `columns` are
    for what the reader finds only if it is declared.
    """
    sample = _read_with_layout(file, copy, max_rows, layout, columns)
    is_delimited = sample.raw.about["delimiter"] and not columns
    for number, change in enumerate(_DIALECTS if is_delimited and _count_malformed(sample) else ()):
        with suppress(UnreadableDelivery):
            other = _read_with_layout(file, copy.with_suffix(f".{number}"), max_rows, layout | change, None)
            if not _count_malformed(other) and ("allow_ragged" not in change or _is_ragged(sample, other)):
                return other
    return sample


def read_nested_samples(
    draft: Draft, samples: dict[Path, Sample], name: str, layout: dict[str, Any], columns: dict[str, Any]
) -> dict[Path, Sample]:
    """Read a draft's files again for other records in them, such as each order's lines."""
    rows = _NESTED_ROWS // len(draft.files)
    return {
        file: read_sample(file, samples[file].raw.path.with_suffix(f".{name}"), rows, layout, columns)
        for file in draft.files
    }


def _count_malformed(sample: Sample) -> int:
    marked = sample.raw.chunks() if PROBLEM in sample.raw.marks else ()
    return sum(len(chunk.lines) - chunk.marks[PROBLEM].null_count for chunk in marked) - sample.raw.left_out


def _is_ragged(strict: Sample, lenient: Sample) -> bool:
    """True if short rows are the sender's habit, and their values are still in the right columns."""
    chunk = next(lenient.raw.chunks())
    cells = [[(cell or "").strip() for cell in column[:1000].to_pylist()] for column in chunk.values.columns]
    shape = TableShape(list(zip(*cells, strict=True)), len(cells))
    fits = all(
        kind_of(cell) in (shape.columns[n].kind, "empty")
        for n in (*shape.numbers, *shape.dates)
        for cell in cells[n]
    )
    # If every row is short, nothing shows that it is the last fields that they lack.
    return fits and max(1, strict.raw.records / 20) < _count_malformed(strict) < strict.raw.records


def _read_with_layout(
    file: Path, copy: Path, max_rows: int, layout: dict[str, Any], columns: dict[str, Any] | None
) -> Sample:
    settings = (
        build_source("*", "snapshot", list(columns)[:1], columns, layout)
        if columns
        else FileSettings.model_validate(layout)
    )
    reader, complete = read_local_file(file, settings, guess_encoding=True), True
    # Only a table whose columns are not yet known has a header to find.
    header_rows = 0 if columns else layout.get("header_rows", 1)
    corrections: dict[str, int] = {}

    def first_rows() -> Iterator[Rows]:
        nonlocal complete
        rows = 0
        for chunk in reader:
            if rows >= max_rows:
                complete = False
                return
            problems = chunk.marks.get(PROBLEM, chunk.lines[:0])
            # Below a header with gaps or repeats, a row of units is needed to tell the columns apart.
            names = chunk.values.schema.names
            has_units = UNITS.what in "".join(filter(None, problems[:1].to_pylist()))
            continues = has_units and (len(set(names)) < len(names) or not all(map(str.strip, names[1:])))
            if not rows and 0 < header_rows < 4 and (continues or _first_row_is_header(chunk)):
                corrections["header_rows"] = header_rows + 1
            elif not rows and header_rows == 1 and _header_is_data(chunk):
                corrections["header_rows"] = 0
            last_problems = " ".join(filter(None, problems[-_LAST_ROWS:].to_pylist()))
            footer = re.search(r"set footer_rows = ([1-9]\d*)", last_problems)
            if footer and int(footer[1]) > layout.get("footer_rows", 0):
                corrections["footer_rows"] = int(footer[1])
            rows += len(chunk.lines)
            yield chunk

    raw = write_raw(
        copy, first_rows(), lambda: {"columns": reader.columns(), "delimiter": reader.delimiter()}
    )
    if corrections and not reader.sheets[1:]:
        return _read_with_layout(file, copy, max_rows, layout | corrections, columns)
    found = reader.detection
    guessed = None if (found.used or "").startswith("utf") else found.used
    path = reader.columns.path
    return Sample(raw, complete, layout, reader.sheets, guessed, path, found.contrast, reader.text_format)


def settle_encoding(draft: Draft, samples: dict[Path, Sample]) -> None:
    """Give the source the encoding that most of its rows suggest, and read its other samples again in it."""
    votes = Counter[str]()
    for sample in (samples[file] for file in draft.files):
        if sample.guessed_encoding:
            votes[sample.guessed_encoding] += sample.raw.rows + 1
    for encoding, _ in votes.most_common(1):
        draft.settings["encoding"] = encoding
        contrast = max(samples[f].contrast for f in draft.files if samples[f].guessed_encoding == encoding)
        draft.warnings.append(
            f"Its encoding, {encoding}, is a guess{contrast and f': it has {contrast}'}. "
            "If letters come out wrong, name another in encoding."
        )
        for file in draft.files:
            if (sample := samples[file]).guessed_encoding not in (None, encoding):
                with suppress(UnreadableDelivery):  # `run` will name the line that does not decode
                    copy, layout = (
                        sample.raw.path.with_suffix(".again"),
                        sample.layout | {"encoding": encoding},
                    )
                    samples[file] = read_sample(file, copy, sample.raw.rows + 1, layout)


def _header_is_data(chunk: Rows) -> bool:
    """True if the supposed header is a row of data: every numeric column has a number for its header too.

    Years and days can be real headers, so at least one must also have the same form as the values below it,
    and not be a year.
    """
    numeric = [
        (name.strip(), cells)
        for name, column in zip(chunk.values.schema.names, chunk.values.columns, strict=True)
        if (cells := list(filter(None, column[:_FIRST_ROWS].to_pylist())))
        if name.strip() and all(map(_NUMBER_OR_DATE.fullmatch, cells))
    ]
    return (
        all(_NUMBER_OR_DATE.fullmatch(name) for name, _ in numeric)
        and any(
            _digit_pattern(name) in map(_digit_pattern, cells) and not re.fullmatch(r"(19|20)\d\d", name)
            for name, cells in numeric
        )
        and chunk.lines[0].as_py() == 2
    )


def _digit_pattern(value: str) -> str:
    """Replace each run of digits with 9, so that "12.50" and "7.99" both give "9.9"."""
    return re.sub(r"\d+", "9", value.strip(" -"))


def _first_row_is_header(chunk: Rows) -> bool:
    """True if the first row continues the header.

    It then has words in all of several numeric columns, or names only the columns that have no name yet.
    """
    columns = [[cell or "" for cell in column[:_FIRST_ROWS].to_pylist()] for column in chunk.values.columns]
    numeric = [
        cells for cells in columns if sum(bool(re.fullmatch(r"[-\d., ]*\d", c)) for c in cells[1:]) > 5
    ]
    firsts = [cells[0].strip() if cells else "" for cells in columns]
    names_the_rest = sum(map(bool, firsts)) > 1 and not any(
        first and (name.strip() or kind_of(first) != "text")
        for name, first in zip(chunk.values.schema.names, firsts, strict=True)
    )
    return len(numeric) > 1 and (names_the_rest or all(re.search(r"[^\W\d_]{3}", c[0]) for c in numeric))


def build_sample_table(
    local: DuckDBPyConnection, draft: Draft, samples: dict[Path, Sample], folder: Path
) -> None:
    """Copy a draft's samples into one table, and add its columns in the order of its latest file."""
    draft.text_format = samples[draft.files[-1]].text_format
    layouts = [samples[file].layout for file in draft.files]
    draft.settings |= {
        name: value for layout in layouts for name, value in layout.items() if name in _FOR_ANY_FILE
    }
    draft.settings |= layouts[-1]
    if footer_rows := max(layout.get("footer_rows", 0) for layout in layouts):
        draft.settings["footer_rows"] = footer_rows
    if records := _find_common_path([samples[file] for file in draft.files]):
        draft.settings.setdefault("records", records)  # on a day when it is empty, another list is not read
    pattern = Pattern.of(draft.pattern, folder)
    by_header: dict[tuple[str, int], DraftColumn] = {}
    files_with: dict[DraftColumn, set[int]] = {}
    selects, days = [], file_dates(draft.files)
    alike = _find_alike_paths([samples[file] for file in draft.files]) if _is_nested(draft) else set()
    for number, file in reversed(list(enumerate(draft.files))):
        raw, items = samples[file].raw, []
        header_counts, occurrence = Counter(map(normalise_header, raw.header.values())), Counter[str]()
        for position, (name, header) in enumerate(raw.header.items(), start=1):
            occurrence[key := header if header in alike else normalise_header(header)] += 1
            if (identity := (key, occurrence[key])) not in by_header:
                by_header[identity] = _add_column(
                    draft,
                    header.strip(),
                    position,
                    unique_header=bool(key) and (header in alike or header_counts[key] == 1),
                )
                if header in alike:
                    by_header[identity].settings["header"] = header
            column = by_header[identity]
            column.cell_type = column.cell_type or raw.about["columns"].get(header)
            files_with.setdefault(column, set()).add(number)
            trimmed = quote(name) if TIDY in raw.traits.get(name, ()) else f"trim({quote(name)})"
            items.append(f"nullif({trimmed}, '') AS {column.sql}")
        part = (pattern.match(normalise_file_name(file.as_posix()).removeprefix(pattern.base)) or {}).get(
            "part", ""
        )
        items += [
            f"{number} AS _file",
            f"{text(part)} AS _part",
            f"DATE '{days[number]}' AS _day",
        ]
        well_formed = f"{PROBLEM} IS NULL" if PROBLEM in raw.marks else "true"
        same = [
            f"trim({quote(n)}, chr(65279) || ' ') = {text(h.strip())}"
            for n, h in raw.header.items()
            if h.strip()
        ]
        records = f"{well_formed} AND ({' AND '.join(same[:8]) or 'false'}) IS NOT TRUE"  # no repeated header
        selects.append(f"SELECT {', '.join(items)} FROM {raw.scan(local)} WHERE {records}")
    draft.table = quote(f"sample_{draft.name}")
    local.execute(f"CREATE TABLE {draft.table} AS {' UNION ALL BY NAME '.join(selects)}")
    draft.rows = local.execute(f"SELECT count(*) FROM {draft.table}").fetchall()[0][0]

    _merge_renamed_columns(local, draft, files_with)
    with_header = sum(bool(samples[file].raw.header) for file in draft.files)
    count_values(local, draft, list(draft.columns.values()))
    for column in list(draft.columns.values()):
        if len(files_with[column]) < with_header:
            column.settings["optional"] = True
        if column.filled < draft.rows and _is_nested(draft):
            column.settings["optional"] = True  # JSON and XML records may omit empty fields
        if not column.filled and "header" not in column.settings and "position" in column.settings:
            del draft.columns[column.name]
    if draft.settings.get("header_rows") == 0:
        draft.warnings.append("It seems to have no header. Give its columns names.")
    if left_out := sum(samples[file].raw.left_out for file in draft.files):
        draft.warnings.append(
            f"Left out as no record, such as a total or a note: {count(left_out, 'row')}. "
            "After a run, `entrepot errors` shows them."
        )
    if not all(samples[file].complete for file in draft.files):
        draft.warnings.append(f"Its key and types rest on the first {draft.rows:,} rows alone.")


def count_values(local: DuckDBPyConnection, draft: Draft, columns: Sequence[DraftColumn]) -> None:
    """Set the columns' `filled`, `distinct` and `examples` from the sample table, several at once."""

    def count_column(column: DraftColumn) -> None:
        with local.cursor() as own:
            column.filled, column.distinct, examples = own.execute(
                f"SELECT coalesce(sum(n), 0), count(*), min(value, 500) FROM (SELECT {column.sql} AS value, "
                f"count(*) AS n FROM {draft.table} WHERE value NOT NULL GROUP BY 1)"
            ).fetchall()[0]
        column.examples = examples or []

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(count_column, columns))


def _find_common_path(samples: list[Sample]) -> str | None:
    """Return the path to the records of nested samples, if they agree on one that `records` can name."""
    paths = {tuple(filter(None, sample.path)) for sample in samples if sample.raw.rows}
    path = paths.pop() if len(paths) == 1 else ()
    return ".".join(path) if split_path(".".join(path)) == path else None


def _is_nested(draft: Draft) -> bool:
    return draft.text_format in ("json", "jsonl", "xml")


def _find_alike_paths(samples: list[Sample]) -> set[str]:
    """Return the paths that only their exact spelling tells apart, as `ship.cost` and `ship_cost`."""
    paths = [list(sample.raw.header.values()) for sample in samples]
    shared = {form for own in paths for form, n in Counter(map(normalise_header, own)).items() if n > 1}
    return {path for own in paths for path in own if normalise_header(path) in shared}


def _add_column(draft: Draft, header: str, position: int, unique_header: bool) -> DraftColumn:
    """Add a column to the draft. It is matched by position if its header is empty or repeated."""
    name = column_name(header or f"column {position}", draft.columns)
    column = draft.columns[name] = DraftColumn(name, f"c{len(draft.columns)}", header=header)
    if header and (normalise_header(name) != normalise_header(header) or not unique_header):
        column.settings["header"] = header
    if not unique_header:
        column.settings["position"] = position
    return column


def _merge_renamed_columns(
    local: DuckDBPyConnection, draft: Draft, files_with: dict[DraftColumn, set[int]]
) -> None:
    """Merge each column that the latest file lacks into the newer column with the most similar values.

    Such a column was probably renamed, so its old header becomes another header of the new column.
    """

    def similarity(old: DraftColumn, new: DraftColumn) -> float:
        shares = [
            local.execute(
                f"SELECT avg(if({one} IN (SELECT {other} FROM {draft.table}), 1, 0)) "
                f"FROM {draft.table} WHERE {one} NOT NULL HAVING count(DISTINCT {one}) > 2"
            ).fetchall()
            for one, other in ((old.sql, new.sql), (new.sql, old.sql))
        ]
        return min(float(share[0][0]) if share else 0 for share in shares)

    latest = len(draft.files) - 1
    named = [column for column in files_with if "position" not in column.settings]
    for old in [column for column in named if latest not in files_with[column]]:
        successors = {
            new: similarity(old, new)
            for new in named
            if latest in files_with[new] and not files_with[new] & files_with[old]
        }
        if successors and successors[new := max(successors, key=successors.__getitem__)] > 0.6:
            local.execute(f"UPDATE {draft.table} SET {new.sql} = coalesce({new.sql}, {old.sql})")
            headers = new.settings.get("header", [])
            headers = [headers] if isinstance(headers, str) else headers
            new.settings["header"] = [*headers, old.settings.get("header", old.name)]
            files_with[new] |= files_with[old]
            del draft.columns[old.name]
