"""Types that are proposed from the shapes of values, against those from parsing every value."""

import random

import duckdb
import pyarrow as pa
import pytest

from entrepot.discover import column_types
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.discover.samples import count_values
from entrepot.discover.value_shapes import measure_shapes

NUMBERS = [
    *("#", "-##.#", "#.###", "##.####0", "#,##", "# ###,## €", "($#,###.##)", "#'###", "#.#e-#", "#,## %"),
    *("##.## dr", "CR ##", "##-", "−# zł", "kr. #", "US$#", ".#", "#\xa0###", "#" * 15 + ".#"),
]
DATES = [
    *("202#-0#-1#", "202#-0#-1#T0#:00:00Z", "2#/0#/202#", "# mars 202#", "202#0#1#", "4####", "4####.#"),
    *("Mon, 202#0#1#", "202#0#1#120000", "0#/0#/2# #:0# pm", "1#MAR2#"),
]
OTHERS = ["v#", "AB-##", "C0000000#", "n/a", "Err:50#", "0000-00-00", "#.#.#", "202#-1#-3#", "00#", "word"]


def make_draft(local, columns):
    local.register("given", pa.table({f"c{n}": values for n, values in enumerate(columns)}))
    local.execute("CREATE OR REPLACE TABLE sample AS SELECT *, DATE '2026-01-01' AS _day FROM given")
    draft = Draft("things", "things.csv", [], "sample", rows=len(columns[0]))
    for n in range(len(columns)):
        name = f"{['a', 'amount', 'day'][n % 3]}_{n}"
        count_values(local, draft, [draft.columns.setdefault(name, DraftColumn(name, f"c{n}"))])
    return draft


def spell(dice, form):
    return "".join(str(dice.randint(1, 9)) if sign == "#" else sign for sign in form)


def test_shapes_rule_out_no_spelling_of_a_number_or_a_date():
    dice, local = random.Random(0), duckdb.connect()
    draft = make_draft(local, [[spell(dice, form)] for form in [*NUMBERS, *DATES, "AB-##"]])
    *found, code = measure_shapes(local, draft.table, list(draft.columns.values()))
    assert not any(shapes.not_numbers for shapes in found[: len(NUMBERS)])
    assert not any(shapes.not_dates for shapes in found[len(NUMBERS) :])
    assert (code.not_numbers, code.not_dates) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_shapes_give_the_types_that_parsing_does(seed, monkeypatch):
    dice, local, forms = random.Random(seed), duckdb.connect(), [*NUMBERS, *DATES, *OTHERS]
    columns = [
        [spell(dice, dice.choice(forms) if dice.random() < odd else form) for _ in range(24)] + [None]
        for form in forms[seed::2]
        for odd in [dice.choice([0, 0, 0.05, 0.4])]
    ]

    def propose():
        column_types.propose_types(local, draft := make_draft(local, columns), "unknown")
        return draft.settings, draft.warnings, [(c.declaration, c.comment) for c in draft.columns.values()]

    quick = propose()
    monkeypatch.setattr(column_types, "_judge_by_shapes", lambda *_: None)
    assert quick == propose()


def test_a_value_with_more_decimals_than_a_decimal_holds_is_a_float():
    local = duckdb.connect()
    draft = make_draft(local, [["0.8444218515250481", "0.00040493413745041434", "7.5795440294030e-09"]])
    column_types.propose_types(local, draft, "unknown")
    assert (draft.columns["a_0"].type, draft.warnings) == ("float", [])
