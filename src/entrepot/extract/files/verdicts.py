"""The rules that say whether a row of a table is a record, is left out, or is in doubt.

A row is left out only on two independent signs, such as a label and a sum. With one, it is in doubt, which
makes it a bad row.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from entrepot.extract.files.table_shape import Cells, TableShape, is_prose, kind_of
from entrepot.extract.files.totals import Label, Match, find_label

_RULE = re.compile(r"[-=_*~+|─ ]*[-=_*~─]{3}[-=_*~+|─ ]*")
_COMMENT = re.compile(r"//|#(?![A-Z/]{3,})")  # but #N/A is a value
_SPACED_COMMENT = re.compile(r"(//|#)[/#]*(\s|$)")  # unlike the tag #sale, or the path //server/share
_UNIT_IN_BRACKETS = re.compile(r"[(\[].*[)\]]")
_NO_VALUE = re.compile(r"(?i)\W*(n/?a|nan|null|none|x)?\W*|#.*")


class Verdict(NamedTuple):
    what: str  # the row is, or looks like
    is_sure: bool = True


TOTAL, UNITS, NOTE = Verdict("a total"), Verdict("a row of units"), Verdict("a note below the table")
FOOTER = Verdict("one of footer_rows")
MAYBE_TOTAL, MAYBE_FOOTER = Verdict("a total", False), Verdict("a footer or a total", False)
COMMENT, MAYBE_COMMENT = Verdict("a comment"), Verdict("a comment", False)
MAYBE_RECORD, MAYBE_TITLE = Verdict("a record", False), Verdict("a title", False)


class Line(NamedTuple):
    """One row, with what the reader knows of it."""

    cells: Cells
    is_malformed: bool
    follows_blank: bool

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


def judge_decoration(line: Line, shape: TableShape) -> Verdict | None:
    """Return the verdict on a rule of dashes or a comment."""
    filled, first = line.filled, line.cells[0]
    if any(map(_RULE.fullmatch, filled)) and not any(cell.strip("-=_*~+|─ ") for cell in filled):
        return Verdict("a rule")
    # Where records start so too, as order #1001 does, this may be one that is cut off.
    if not _COMMENT.match(first) or shape.has_marked_keys:
        return None
    if line.is_malformed:
        return None if shape.has_usual_figure(line.cells) else COMMENT
    if shape.has_figure(line.cells):
        return None
    if _SPACED_COMMENT.match(first):
        return COMMENT if len(filled) == 1 or shape.numbers else None
    return MAYBE_COMMENT if len(filled) == 1 and " " in first else None


def judge_units(line: Line, shape: TableShape) -> Verdict | None:
    """Return the verdict on the first row, if it has words wherever records have numbers."""
    row = line.cells
    units = [row[n] for n in (*shape.numbers, *shape.dates) if row[n]]
    if not units or shape.has_figure(row) or shape.has_own_id(row) or shape.size < 2:
        return None
    if any(shape.columns[n].values.count(row[n]) > 1 for n in shape.numbers):  # a mark such as [withheld]
        return None
    if any(_NO_VALUE.fullmatch(unit) and not re.search("[%‰€$£¥°]", unit) for unit in units):
        return None
    if all(map(_UNIT_IN_BRACKETS.fullmatch, units)):
        return UNITS
    stands_alone = not row[shape.first] and len(units) == len(line.filled)
    return UNITS if stands_alone or (len(units) > 1 and shape.is_anonymous(row)) else None


def judge_title(line: Line, shape: TableShape) -> Verdict | None:
    """Return the verdict on the first row of a table with no header, if it is a caption and nothing else."""
    is_caption = len(line.filled) == 1 and is_prose(line.cells[0]) and not shape.has_prose
    return MAYBE_TITLE if is_caption and shape.count_gaps(line.cells) else None


def judge_labelled(
    row: Cells, shape: TableShape, label: Label, match: Match | None, can_add: bool
) -> Verdict | None:
    """Return the verdict on a row with a word such as Total. `can_add` is false if its sum is not known."""
    if not any(kind_of(cell) == "number" for cell in row):
        return None
    gaps = shape.count_gaps(row)
    # The word may be in a name, such as Total Care or New Balance. But ledgers number their totals too.
    start = row[shape.first]
    is_new_id = start not in shape.columns[shape.first].values and not find_label([start])
    if is_new_id and shape.has_own_id(row) and not (match and match.is_beyond_chance):
        is_like_sum = (gaps and match and match.rows > 1) or (not can_add and _dwarfs_records(row, shape))
        return MAYBE_TOTAL if label == "total" and is_like_sum else None
    if label == "balance":
        return Verdict("a balance") if shape.lacks_date(row) and gaps + shape.has_odd_start(row) > 1 else None
    if label == "plain":
        return TOTAL if match or not can_add else MAYBE_TOTAL
    if match and gaps and not shape.has_date(row):
        return TOTAL
    if match and gaps and match.rows > 1:
        return TOTAL if match.is_beyond_chance else MAYBE_TOTAL
    # With no gap, a label that does not lead its row is a category, as in `2026, Total` beside `2026, Men`.
    if match and not shape.has_date(row) and find_label([row[shape.first]]):
        is_plain = match.rows > 1 and find_label([row[shape.first]]) == "plain"
        if is_plain or match.is_beyond_chance or shape.has_odd_start(row):
            return TOTAL
        return MAYBE_TOTAL if match.rows > 1 else None
    if match and match.is_beyond_chance and is_new_id and shape.has_own_id(row) and not shape.has_date(row):
        return MAYBE_TOTAL  # a category would share its number with the rows that it sums
    if gaps and shape.is_anonymous(row) and sum(kind_of(cell) == "text" for cell in row) < 2:
        return TOTAL if shape.lacks_date(row) and not can_add else MAYBE_TOTAL
    return None


def _dwarfs_records(row: Cells, shape: TableShape) -> bool:
    """True for a row with no date, and a figure far longer than any in the first records."""
    longest = {n: max(map(len, shape.columns[n].values)) for n in shape.numbers if n != shape.first}
    return not shape.has_date(row) and any(len(row[n]) > most + 2 for n, most in longest.items())


def judge_unlabelled(row: Cells, shape: TableShape, match: Match | None) -> Verdict | None:
    """Return the verdict on a row with no known label, from its sums and from what it lacks."""
    if not match or match.rows < 2 or shape.has_date(row):
        return None
    if shape.has_own_id(row) and not match.is_beyond_chance:  # 3 is the sum of the ids 1 and 2
        return None
    signs = shape.count_gaps(row) + shape.has_odd_start(row)
    if shape.is_anonymous(row) and match.is_beyond_chance:
        return TOTAL
    if shape.is_anonymous(row) and signs > 1 and match.is_whole:
        return MAYBE_TOTAL if row[shape.first] else TOTAL  # a round sum beside a name may be chance
    only_gap = any(not row[n] and shape.size * (1 - shape.columns[n].filled) < 1.5 for n in shape.usual)
    is_suspect = match.is_beyond_chance or (only_gap and match.digits > 1)
    return MAYBE_TOTAL if match.is_whole and is_suspect else None


def judge_last_rows(
    lines: Sequence[Line], verdicts: Sequence[Verdict | None], shape: TableShape, keyed: bool
) -> list[Verdict | None]:
    """Return the verdicts on a table's last rows, given those so far. A footer runs on to the end."""
    top, found = len(lines), list(verdicts)
    while top > 1 and (found[top - 1] or _may_be_footer(lines[top - 1], shape)):
        top -= 1
    is_apart = has_begun = False
    for n in range(top, len(lines)):
        line, row = lines[n], lines[n].cells
        is_apart |= line.follows_blank and not lines[top - 1].follows_blank
        prose = is_prose(line.filled[0]) and not shape.has_prose if line.filled else False
        is_misplaced = shape.has_odd_start(row) and shape.columns[shape.first].kind != "code"
        signs = is_apart + prose + is_misplaced
        if (not found[n] and signs > 1 and not shape.has_usual_figure(row)) or (
            not found[n] and is_apart and is_misplaced and line.is_malformed and find_label(row)
        ):
            found[n] = NOTE
        elif not found[n]:
            alone = len(line.filled) == 1 and (line.follows_blank or prose or line.is_malformed)
            # If the source has a key, a row that lacks it is a bad row anyway.
            unnamed = not keyed and not row[shape.first] and shape.count_gaps(row) > 1 and _is_figures(line)
            if has_begun or alone or unnamed or _is_sparse_and_labelled(line, shape):
                found[n] = MAYBE_FOOTER
        if verdict := found[n]:
            has_begun |= verdict in (NOTE, MAYBE_FOOTER)
            is_apart |= verdict.is_sure
    return found


def judge_declared_footer(
    lines: Sequence[Line], verdicts: Sequence[Verdict | None], shape: TableShape, count: int, records: int
) -> list[Verdict | None]:
    """Return the verdicts where the last `count` rows should be a footer, which may be absent or shorter."""
    found = list(verdicts)
    for n in range(len(lines) - 1, max(0, len(lines) - count) - 1, -1):
        line, row = lines[n], lines[n].cells
        is_apart = any(other.follows_blank for other in lines[len(lines) - count : n + 1])
        is_trailer = str(records) in (cell.lstrip("0") for cell in row) and (
            len(line.filled) == 1 or not row[shape.first].strip("9")
        )
        is_like_records = not (
            found[n]
            or line.is_malformed
            or is_trailer
            or (is_apart and not lines[max(0, len(lines) - count - 1)].follows_blank)
            or shape.is_anonymous(row)
            or (shape.columns[shape.first].kind == "number" and kind_of(row[shape.first]) != "number")
            or (len(line.filled) == 1 and (len(row) > 1 or not shape.is_usual(row, 0)))
            or _is_sparse_and_labelled(line, shape)
            or (shape.numbers and not shape.has_figure(row))
        )
        is_identified = shape.columns[shape.first].kind != "text" and shape.is_usual(row, shape.first)
        is_broken_record = line.is_malformed and is_identified and not (found[n] or is_trailer or is_apart)
        if is_broken_record or (is_like_records and (is_identified or shape.has_date(row))):
            break
        is_unclear = is_like_records and n == len(lines) - 1
        found[n] = MAYBE_RECORD if is_unclear else FOOTER
    return found


def _may_be_footer(line: Line, shape: TableShape) -> bool:
    return (
        line.is_malformed
        or len(line.filled) == 1
        or shape.is_anonymous(line.cells)
        or _is_sparse_and_labelled(line, shape)
    )


def _is_figures(line: Line) -> bool:
    return all(kind_of(cell) == "number" for cell in line.filled)


def _is_sparse_and_labelled(line: Line, shape: TableShape) -> bool:
    """True for a label such as `Closing balance` beside nothing but figures, with gaps that records lack."""
    texts = [cell for cell in line.filled if kind_of(cell) in ("text", "code")]
    is_sparse = len(line.filled) + 0.5 < sum(column.filled for column in shape.columns)
    return is_sparse and len(texts) == 1 < len(line.filled) and bool(find_label(texts))
