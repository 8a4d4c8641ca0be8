"""Recognises samples whose columns are aligned with spaces, and reads them as fixed-width files."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from entrepot.discover.drafts import Draft
from entrepot.discover.samples import Sample, read_sample
from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import read_local_file
from entrepot.extract.files.headers import normalise_header
from entrepot.project.file_settings import FileSettings
from entrepot.staging.headers import column_name

_LINES = 5000
_TITLE_LINES, _FOOTER_LINES = 6, 3
_SPARE_WIDTH = 40  # of the last column, whose later values may be longer
_RULE = re.compile(r"[-=_+| ]*")
_DELIMITING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
Span = tuple[int, int]
Columns = dict[str, dict[str, Any]]


def find_fixed_columns(draft: Draft, samples: dict[Path, Sample]) -> Columns:
    """Return the places of the columns, and read the samples again by them. Return {} for other files."""
    latest = samples[draft.files[-1]]
    names = list(latest.raw.header.values())
    is_split = len(names) > 1  # perhaps only at decimal commas
    is_regular = all(names) and not latest.raw.marks and not any("  " in name.strip() for name in names)
    if latest.raw.about["delimiter"] != "," or (is_split and is_regular):
        return {}
    encoding = (
        {"encoding": name} if (name := draft.settings.get("encoding", latest.layout.get("encoding"))) else {}
    )
    try:
        tables = [_find_table(_read_lines(file, encoding)) for file in reversed(draft.files)]
        header, lines = tables[0][0], [line for table in tables for line in table]
        if is_split and sum(bool(_DELIMITING_COMMA.search(line)) for line in lines) > len(lines) / 2:
            return {}
        has_header = not re.search(r"(?<!\S)[-+]?\d", header) and any(map(str.isdigit, "".join(lines)))
        spans = _find_spans(lines, header if has_header else None)
        if len(spans) < 2 or sum("  " in line.strip() for line in lines) < len(lines) / 2:
            if len(lines) > 2 and len(set(map(len, lines))) == 1 and len(header) > 20 and "," not in header:
                draft.warnings.append("Its lines look fixed-width, with no gaps. Give each column a width.")
            return {}
        columns = _declare_columns(
            [line for line in lines if line != header] or lines, spans, header * has_header
        )
        layout = encoding | ({} if has_header else {"header_rows": 0})
        samples |= {
            file: read_sample(
                file,
                samples[file].raw.path.with_suffix(".fixed"),
                samples[file].raw.rows + 9,
                layout,
                columns,
            )
            for file in draft.files
        }
    except UnreadableDelivery:
        return {}
    draft.warnings.append("It is read as fixed-width text. Compare its widths with the sender's description.")
    return columns


def _read_lines(file: Path, encoding: dict[str, str]) -> list[str]:
    whole_lines = {"delimiter": "\x1f", "quote": "", "header_rows": 0, "footer_rows": 0}
    first = next(iter(read_local_file(file, FileSettings.model_validate(whole_lines | encoding))))
    lines = first.values.column(0)[:_LINES].to_pylist() if first.values.num_columns else []
    return [line for line in lines if line and not _RULE.fullmatch(line)] or [""]


def _find_table(lines: list[str]) -> list[str]:
    """Return the lines without a title or a footer, either of which would run across the gaps."""
    tables = [
        lines[top : len(lines) - bottom]
        for top in range(_TITLE_LINES + 1)
        for bottom in range(_FOOTER_LINES + 1)
        if len(lines) - top - bottom > 1
        if not any(
            re.search(r"\S {2,}\S.* {2,}\S", line) for line in [*lines[:top], *lines[len(lines) - bottom :]]
        )
    ]
    best = max(
        tables, key=lambda table: (_count_wide_gaps(table[:20] + table[-20:]), len(table)), default=lines
    )
    runs = _find_runs(best)
    return best + [line for line in lines[-_FOOTER_LINES:] if line not in best and _fits_gaps(line, runs)]


def _fits_gaps(line: str, runs: list[Span]) -> bool:
    """True for a record whose long values narrow the gaps between columns, but close none."""
    gaps = [line[end:start] for (_, end), (start, _) in pairwise(runs) if start - end > 1]
    return bool(gaps) and "  " in line.strip() and all(" " in gap for gap in gaps)


def _count_wide_gaps(lines: list[str]) -> int:
    runs = _find_runs(lines)
    has_values = all("  " in line.strip() for line in (lines[0], lines[-1]))
    return sum(start - end > 1 for (_, end), (start, _) in pairwise(runs)) + has_values


def _find_runs(lines: Sequence[str]) -> list[Span]:
    """Return the stretches of positions at which some line has a character."""
    marks = [" "] * max(map(len, lines))
    for start, end in {word.span() for line in lines for word in re.finditer(r"[^ ]+", line)}:
        marks[start:end] = "x" * (end - start)
    return [run.span() for run in re.finditer("x+", "".join(marks))]


def _find_spans(lines: list[str], header: str | None) -> list[Span]:
    """Return where each column's values lie. A single space within a name or a value starts no column."""
    spans: list[Span] = []
    records = [line for line in lines if line != header]
    for start, end in _find_runs(lines):
        cells = [line[start:end] for line in records]
        if spans and header is not None:
            is_close = start - spans[-1][1] == 1
            has_values = any(map(str.strip, cells)) and any(
                line[slice(*spans[-1])].strip() for line in records
            )
            joins = not header[start:end].strip() or (is_close and not has_values)
        else:
            joins = bool(spans) and start - spans[-1][1] == 1 and not all(re.search(r"\d", c) for c in cells)
        spans[len(spans) - joins :] = [(spans[-1][0] if joins else start, end)]
    return spans


def _declare_columns(records: list[str], spans: list[Span], header: str) -> Columns:
    """Give each gap to the column that grows into it: in doubt the number, which must lose no digit."""

    def is_right_aligned(start: int, end: int) -> bool:
        cells = [cell for line in records if (cell := line[start:end].ljust(end - start)).strip()]
        return all(re.fullmatch(r" *[-+(]?[\d.,' ]*\d[-)]?", cell) for cell in cells)

    starts = [0, *(end + 1 if is_right_aligned(*span) else span[0] for (_, end), span in pairwise(spans))]
    last = spans[-1][1] + (0 if is_right_aligned(*spans[-1]) else _SPARE_WIDTH)
    columns: Columns = {}
    for number, (start, end) in enumerate(pairwise([*starts, last]), start=1):
        title = header[start:end].strip()
        name = column_name(title or f"column {number}", columns)
        columns[name] = {"width": end - start}
        if title and normalise_header(title) != normalise_header(name):
            columns[name]["header"] = title
    return columns
