"""Marks the rows of a table that are not records: totals, notes, comments, rules and a row of units.

Arrow picks the few rows that stand out, and verdicts.py judges those. A row that is left out keeps its place
in the raw batch as the text of a malformed record does, so that it can be seen, and erased.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import NO_RECORD, PROBLEM, TEXT, Rows
from entrepot.extract.files import limits, verdicts
from entrepot.extract.files.chunks import concat_chunks
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.files.table_shape import Cells, TableShape
from entrepot.extract.files.totals import LABEL, PLAIN_LABEL, RunningSums, find_label, may_have_label, to_mask
from entrepot.extract.files.verdicts import Line, Verdict
from entrepot.project.file_settings import FileSettings

_SHAPE_ROWS = 100  # the first rows, which show what a record looks like
_HEAD_ROWS = 2000  # searched closely; the rest of a table only if these have a total
_LAST_ROWS = 50
_LABEL_COLUMNS = 4
_LONGEST_CELL = 200  # characters that are looked at
_MAX_SEARCH_WORDS = 16

# By a value's first byte:
_MAY_DECORATE = np.isin(np.arange(256), list(b"#/-=_*~+\xe2"))
_MAY_BE_TOTAL = np.isin(np.arange(256), list(b"TSGZtsgz"))

Mask = NDArray[np.bool_]


def mark_non_records(
    chunks: Iterable[Rows], settings: FileSettings, expected: DeclaredColumns
) -> Iterator[Rows]:
    """Yield a table's chunks, with the rows that are no records left out, and those in doubt malformed."""
    search = None
    for chunk, is_last in _regroup(chunks, _LAST_ROWS + (settings.footer_rows or 0)):
        _reject_second_header(chunk)
        if is_last and not search and len(chunk.lines) < (settings.footer_rows or 0):
            raise UnreadableDelivery(
                f"It has fewer rows than footer_rows = {settings.footer_rows}. It may be cut off."
            )
        if settings.footer_rows != 0 and len(chunk.lines) and chunk.values.num_columns:
            search = search or _Search(chunk, settings, keyed=bool(expected.key))
            chunk = _apply(chunk, search.judge(chunk, is_last), is_last)
        yield chunk


def cut_last_lines(chunks: Iterable[Rows], count: int) -> Iterator[Rows]:
    """Drop the last lines of a file of several record types, where no one shape tells a record."""
    for chunk, is_last in _regroup(chunks, count + 1):
        kept = len(chunk.lines) - count * is_last
        if kept < 0:
            raise UnreadableDelivery(f"It has fewer rows than footer_rows = {count}. It may be cut off.")
        yield Rows(chunk.values[:kept], chunk.lines[:kept])


def _regroup(chunks: Iterable[Rows], least: int) -> Iterator[tuple[Rows, bool]]:
    """Yield chunks of at least `least` rows, unless there are fewer in all, and whether each is the last."""
    ready: list[Rows] = []
    pending: list[Rows] = []
    for chunk in chunks:
        pending.append(chunk)
        rows, size = sum(len(p.lines) for p in pending), sum(p.values.nbytes for p in pending)
        if rows >= least and (rows >= _HEAD_ROWS or 2 * size >= limits.CHUNK_BYTES):
            yield from ((earlier, False) for earlier in ready)
            ready, pending = [concat_chunks(pending)], []
    yield concat_chunks(ready + pending), True


class _Search:
    """The search through one table, whose first chunk is `head`."""

    def __init__(self, head: Rows, settings: FileSettings, keyed: bool) -> None:
        self.settings, self.keyed = settings, keyed
        above_footer = len(head.lines) - (settings.footer_rows or 0)
        lines = _read_lines(head, range(min(_SHAPE_ROWS, above_footer or 1)))
        rows = [line.cells for line in lines if not line.is_malformed]
        likely = [row for row in rows if sum(map(bool, row)) > 1]
        if may_have_label(likely):
            likely = [row for row in likely if not find_label(row)]
        self.shape = TableShape(likely or rows, head.values.num_columns)
        self.sums = RunningSums(self.shape.numbers)
        self.seen = 0  # rows
        self.has_totals = False

    def judge(self, chunk: Rows, is_last: bool) -> dict[int, Verdict]:
        """Return the verdicts on a chunk's rows, by index. A record has none."""
        size, count = len(chunk.lines), self.settings.footer_rows or 0
        found = self._judge_suspects(chunk, is_last) if chunk.values.num_columns > 1 else {}
        self.seen += size
        if not is_last:
            return found
        last = range(max(0, size - _LAST_ROWS - count), size)
        lines, so_far = _read_lines(chunk, last), [found.get(n) for n in last]
        if self.settings.footer_always:
            so_far[len(so_far) - count :] = [verdicts.FOOTER] * count
        elif count:
            so_far = verdicts.judge_declared_footer(lines, so_far, self.shape, count, self.seen - count)
        elif chunk.values.num_columns > 1:
            so_far = verdicts.judge_last_rows(lines, so_far, self.shape, self.keyed)
        return found | {n: verdict for n, verdict in zip(last, so_far, strict=True) if verdict}

    def _judge_suspects(self, chunk: Rows, is_last: bool) -> dict[int, Verdict]:
        size, head = len(chunk.lines), chunk.values[:_HEAD_ROWS]
        if not self.seen and size > _HEAD_ROWS:  # a trial on the first rows says how closely to search
            self._judge_rows(Rows(head, chunk.lines[:_HEAD_ROWS]), closely=True, is_last=False)
            self.sums = RunningSums(self.shape.numbers)
        return self._judge_rows(chunk, self.has_totals or self.seen + size <= _HEAD_ROWS, is_last)

    def _judge_rows(self, chunk: Rows, closely: bool, is_last: bool) -> dict[int, Verdict]:
        shape, found = self.shape, {}
        suspects, labelled = self._find_suspects(chunk, closely, is_last)
        suspects[0] |= not self.seen
        suspects[-1] |= is_last
        indices = np.flatnonzero(suspects).tolist()
        lines = _read_lines(chunk, indices)
        may_be_total = shape.is_anonymous(lines[-1].cells) if is_last else False
        # A lone total at the end spans rows that were passed over, so there is nothing to check it against.
        can_add = self.sums.is_complete or labelled[:-1].any()
        adds_up = can_add and (labelled.any() or may_be_total)
        adds_up |= closely and not (is_last and all(shape.has_date(line.cells) for line in lines))
        if adds_up:
            self.sums.read(chunk.values, labelled)
        else:
            self.sums.pass_over()
        for n, line in zip(indices, lines, strict=True):
            verdict = verdicts.judge_decoration(line, shape)
            if not verdict and self.seen + n == 0:
                verdict = verdicts.judge_units(line, shape)
                if not verdict and not self.settings.header_height and self.settings.skip_rows is None:
                    verdict = verdicts.judge_title(line, shape)
            if not verdict and (adds_up or labelled[n]):
                verdict = self._judge_total(n, line)
            if verdict:
                found[n] = verdict
                self.has_totals |= verdict.what == verdicts.TOTAL.what
                if adds_up:
                    self.sums.remove(n)
        return found

    def _judge_total(self, index: int, line: Line) -> Verdict | None:
        if label := find_label(line.cells):
            match = self.sums.match(index, has_label=True)
            is_named = label != "plain" and not self.shape.is_anonymous(line.cells)
            if match and not match.rows and is_named and not self.has_totals:
                match = None  # a zero is no sign of a sum, unless the table has shown other totals
            return verdicts.judge_labelled(line.cells, self.shape, label, match, self.sums.is_complete)
        if line.is_malformed or self.shape.has_date(line.cells):
            return None
        return verdicts.judge_unlabelled(line.cells, self.shape, self.sums.match(index, has_label=False))

    def _find_suspects(self, chunk: Rows, closely: bool, is_last: bool) -> tuple[Mask, Mask]:
        """Return masks of the rows to judge, and of those among them that have a label.

        A search that is not close runs no regex on all rows: only on those that start oddly or have a gap.
        """
        shape, columns = self.shape, chunk.values.columns
        starts = _first_bytes(columns[0])
        marked = _MAY_DECORATE.take(starts)
        comment = "" if shape.has_marked_keys else "#|//|"
        marked = _search(columns[:1], marked, f"^({comment}[-=_*~+|─ ]*[-=_*~─]{{3}})")
        texts = [n for n in range(len(columns)) if n not in (*shape.numbers, *shape.dates)]
        identifying = [shape.first, *shape.dates, *texts]
        required = shape.usual if closely else [n for n in identifying if shape.columns[n].filled == 1]
        odd = np.zeros(len(starts), bool)
        for n in required[: None if closely else _LABEL_COLUMNS]:
            odd |= _first_bytes(columns[n]) <= ord(" ") * closely
        if shape.columns[shape.first].kind in ("date", "number"):
            odd |= _first_bytes(columns[shape.first]) >= ord("A")
        elif closely and shape.columns[shape.first].kind == "code":
            odd |= ~to_mask(pc.match_substring_regex(columns[shape.first], r"\d"))
        may_be_labels = [columns[n] for n in {0, shape.first, *texts[:_LABEL_COLUMNS]}]
        among = odd | closely
        among[-1] |= is_last
        labelled = _search(may_be_labels, among, LABEL)
        if not closely and _may_start_with(chunk, ["tota", "sum"]):
            labelled |= _search(columns[:1], _MAY_BE_TOTAL.take(starts), PLAIN_LABEL)
        if closely and shape.dates:  # a row with its date and no label is a record, whatever else it lacks
            odd &= ~to_mask(pc.match_substring_regex(columns[shape.dates[0]], r"\d"))
        return marked | labelled | (odd & closely), labelled


def _first_bytes(column: pa.Array) -> NDArray[np.uint8]:
    """Return the first byte of each value, or 0 if it is empty."""
    _, offsets, content = column.buffers()
    edges = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    if edges[0] == edges[-1]:
        return np.zeros(len(column), np.uint8)
    firsts: NDArray[np.uint8] = np.frombuffer(content, np.uint8).take(edges[:-1], mode="clip")
    firsts[edges[1:] == edges[:-1]] = 0
    return firsts


def _search(columns: Sequence[pa.Array], among: Mask, pattern: str) -> Mask:
    """Return a mask of the rows with a value that matches a regex, looking only at those `among` a mask."""
    found = np.zeros(len(among), bool)
    if len(indices := np.flatnonzero(among)):
        values = pa.concat_arrays([column.take(_to_arrow(indices)) for column in columns])
        found[indices] = (
            to_mask(pc.match_substring_regex(values, pattern)).reshape(len(columns), -1).any(axis=0)
        )
    return found


def _to_arrow(indices: Sequence[int] | NDArray[np.intp]) -> pa.Array:
    """Return indices as an Arrow array. `pa.array` would import pandas."""
    data = np.array(indices, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(data), [None, pa.py_buffer(data)])


def _read_lines(chunk: Rows, indices: Sequence[int]) -> list[Line]:
    here, above = _to_arrow(indices), _to_arrow([max(0, n - 1) for n in indices])
    rows = _trimmed_cells(chunk.values.take(here))
    problems = chunk.marks[PROBLEM].take(here).to_pylist() if PROBLEM in chunk.marks else [None] * len(rows)
    distances = pc.subtract(chunk.lines.take(here), chunk.lines.take(above))
    has_gaps = max(distances.to_pylist(), default=0) > 1
    for column in chunk.values.take(above).columns if has_gaps else ():  # a value of several lines is no gap
        distances = pc.coalesce(pc.subtract(distances, pc.count_substring(column, "\n")), distances)
    return [
        Line(row, bool(problem), distance > 1)
        for row, problem, distance in zip(rows, problems, distances.to_pylist(), strict=True)
    ]


def _apply(chunk: Rows, found: dict[int, Verdict], is_last: bool) -> Rows:
    """Return the chunk with a problem on each judged row. One that is left out has its text and no values."""
    if not found:
        return chunk
    size, indices = len(chunk.lines), sorted(found)
    footer = next(n for n in range(size + 1) if size - 1 - n not in found) if is_last else 0
    none, judged = pa.nulls(size, pa.string()), _to_arrow(indices)
    problems, texts = (chunk.marks.get(mark, none).take(judged).to_pylist() for mark in (PROBLEM, TEXT))
    rows = zip(*(column.to_pylist() for column in chunk.values.take(judged).columns), strict=True)
    for place, (n, cells) in enumerate(zip(indices, rows, strict=True)):
        if found[n].is_sure:
            problems[place] = f"{NO_RECORD} {found[n].what}"
            texts[place] = texts[place] or " | ".join(filter(None, cells))
        else:
            doubt = f"looks like {found[n].what}; {_advise(found[n], footer * (n >= size - footer))}"
            before = problems[place]
            problems[place] = f"{before.partition(';')[0]}, and {doubt}" if before else f"the row {doubt}"
    lines = pa.arange(0, size)
    is_judged = pc.is_in(lines, judged)
    is_left_out = pc.is_in(lines, _to_arrow([n for n in indices if found[n].is_sure]))
    marks = {
        mark: pc.replace_with_mask(chunk.marks.get(mark, none), is_judged, pa.array(given, pa.string()))
        for mark, given in ((PROBLEM, problems), (TEXT, texts))
    }
    values = [pc.if_else(is_left_out, none, column) for column in chunk.values.columns]
    return Rows(pa.record_batch(values, chunk.values.schema.names), chunk.lines, {**chunk.marks, **marks})


def _advise(verdict: Verdict, footer: int) -> str:
    if verdict == verdicts.MAYBE_RECORD:
        return "remove footer_rows if it is one, or set footer_always = true if every file ends in a footer"
    if verdict == verdicts.MAYBE_TITLE:
        return "set skip_rows to the number of lines above the first record, or to 0 if it is one"
    if footer:
        return f"set footer_rows = {footer} to leave it out, or footer_rows = 0 if it is a record"
    return 'set footer_rows = 0 if it is a record, or set it aside with on_error = "quarantine"'


def _may_start_with(chunk: Rows, words: Sequence[str]) -> bool:
    """Return False if the first column certainly holds none of these words.

    This is a prefilter. Searching the column's bytes for a few words is much faster than matching a regex
    against each value, and searching for single letters is faster still.
    """
    if len(words) > _MAX_SEARCH_WORDS or not all(word.isascii() for word in words):
        return True
    content = chunk.values.column(0).buffers()[2]
    lowered = content.to_pybytes().lower() if content else b""
    needles = (word.lower().encode() for word in words)
    return any(all(letter in lowered for letter in word) and word in lowered for word in needles)


def _reject_second_header(chunk: Rows) -> None:
    """Raise `UnreadableDelivery` if a row repeats the header in another order or written differently.

    Files that were concatenated may differ in column order. An exact repeat is harmless: staging drops it.
    """
    names = [name.strip() for name in chunk.values.schema.names]
    if len(names) < 2 or not len(chunk.lines) or not _may_start_with(chunk, names):
        return
    any_name = "|".join(rf"\Q{name}\E" for name in names if 0 < len(name) < 100 and "\\" not in name)
    if not any_name or len(any_name) > 10_000:
        return
    values, lines = chunk.values, chunk.lines
    for position in (0, 1):
        named = pc.match_substring_regex(values.column(position), rf"(?i)^[\x{{feff}}\" ]*({any_name}) *\"?$")
        values, lines = values.filter(named), lines.filter(named)
    for line, row in zip(lines[:_LAST_ROWS].to_pylist(), _trimmed_cells(values[:_LAST_ROWS]), strict=True):
        cells = [cell.strip('\ufeff"') for cell in row]
        if cells != names and sorted(map(normalise_header, cells)) == sorted(map(normalise_header, names)):
            raise UnreadableDelivery(
                f"Line {line} is a second header, in another order or spelling. "
                "Have each table sent as a file of its own."
            )


def _trimmed_cells(values: pa.RecordBatch) -> list[Cells]:
    columns = (
        [(cell or "").strip()[:_LONGEST_CELL] for cell in column.to_pylist()] for column in values.columns
    )
    return list(zip(*columns, strict=True))
