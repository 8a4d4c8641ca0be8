import random
import re
import unicodedata
from dataclasses import replace

import pyarrow as pa
import pytest

from entrepot.staging import rows, traits
from entrepot.staging.stage import stage
from entrepot.staging.traits import (
    DAYS,
    FILLED,
    NO_PLUS,
    TIDY,
    TIMES,
    decimals_trait,
    find_traits,
    length_trait,
)

FAMILIES = [
    ["0", "12", "-7", "007", "99999999999999999999"],
    ["12.5", "-0.25", "3", "1234.50"],
    ["1.234", "0.125", "12.3456", "1234.567"],
    ["2026-10-01", "2026-02-30", "0000-01-01", "0001-01-01", "9999-12-31"],
    ["2026-03-29 02:30:00", "2026-10-01 24:00:00", "2026-10-01 12:61:00", "0000-01-01 00:00:00"],
    ["2026-10-01T12:30", "9999-12-31T23:59"],
]
ODD = ["", None, "-", ".", "5.", ".5", "-.5", "1.2.3", "1-2", "--1", "1/2", "1e3", "0x10", " 1", "2026-1-001"]
ODD += ["2026/10/01", "2026-10-01 12:30+02", "2026-10-01 12:30:0Z", "2026-10-01T12:30:00"]


def draw(pick):
    values = pick.choices(pick.choice(FAMILIES), k=pick.randint(1, 5)) + pick.sample(ODD, pick.randint(0, 1))
    return pick.sample(values, len(values))


def test_only_columns_that_cleaning_would_leave_alone_are_tidy():
    pick, tidy = random.Random(7), 0
    letters = "aaaaaaaaaaaabéà \t\0\x85\xa0\u0301\u2009\ufeff\u212b"
    for _ in range(3000):
        values = [pick.choice([None, "".join(pick.choices(letters, k=pick.randint(0, 3)))]) for _ in range(4)]
        if TIDY in find_traits(pa.array(values, pa.string()).slice(1)):
            tidy += 1
            for value in filter(None, values[1:]):
                assert unicodedata.normalize("NFC", value.strip().strip("\ufeff").replace("\0", "")) == value
    assert tidy > 1000
    assert TIDY in find_traits(pa.array(["Chloé Martin", "", None, "x"]))


def test_a_column_has_the_traits_that_all_its_values_have(monkeypatch):
    monkeypatch.setattr(traits, "_ROWS_AT_ONCE", 2)
    pick, patterns = random.Random(1), {decimals_trait(0): r"-?\d+", DAYS: traits.DAY_PATTERN}
    patterns |= {decimals_trait(n): rf"-?\d+(\.\d{{1,{n}}})?" for n in (1, 2, 3, 9)}
    for _ in range(3000):
        values = draw(pick)
        found = find_traits(pa.array(["x.", *values], pa.string()).slice(1))
        assert (FILLED in found) == all(values)
        assert (NO_PLUS in found) == all("+" not in v for v in values if v)
        for most in (1, 3, 18) if decimals_trait(9) in found else ():
            assert (length_trait(most) in found) == all(len(v) <= most for v in values if v)
        for trait, pattern in patterns.items():
            assert (trait in found) == all(re.fullmatch(pattern, v) for v in values if v), (values, trait)
        if TIMES in found:
            assert all(re.fullmatch(f"{traits.DAY_PATTERN}({traits.TIME_PATTERN})?", v) for v in values if v)
    assert TIMES in find_traits(pa.array(FAMILIES[4]))


@pytest.mark.parametrize("seed", range(16))
def test_typing_gives_the_same_without_the_traits_and_without_a_table(bench, seed):
    pick = random.Random(seed)
    kinds = [
        "integer",
        "decimal(8,1)",
        "decimal(12,2)",
        "decimal(12,4)",
        "float",
        "date",
        "timestamp",
        "text",
    ]
    for kind in kinds:
        locale = pick.choice(["", "", 'decimal_mark = ","', 'timezone = "Europe/Paris"'])
        check = pick.choice(["", "", ", required = true", ', required = true, missing = ["12", "3"]'])
        source = bench.source(f'id = "integer"\nv = {{ type = "{kind}"{check} }}', locale)
        table = [["id", "v"], *([str(n), value] for n, value in enumerate(draw(pick)))]
        table += pick.choice([[], [], [table[0]], [table[-1]], [["00", "1"]]])  # a header or a key again
        job = bench.job(source, table)
        plain = replace(job, raw=replace(job.raw, traits={}))
        assert (
            describe(bench, replace(job, is_read_once=True)) == describe(bench, job) == describe(bench, plain)
        )


def describe(bench, job):
    staged = stage(bench.local, job)
    listed = [f"SELECT t::TEXT FROM {table} AS t ORDER BY 1" for table in (staged.rows, staged.row_errors)]
    return [replace(staged, is_stored=True), *(bench.local.sql(select).fetchall() for select in listed)]


@pytest.mark.parametrize(
    ("last_row", "is_stored", "bad"),
    [
        (["k20", "1.50", "2026-10-02"], False, 0),
        (["k20", "1.50", "2026-02-30"], True, 1),
        (["k20", "-1.50", "2026-10-02"], True, 1),
        (["k20", "1234567.50", "2026-10-02"], True, 1),
        (["1.2E+11", "1.50", "2026-10-02"], True, 1),
        (["", "1.50", "2026-10-02"], True, 1),
        (["k3", "1.50", "2026-10-02"], True, 2),
    ],
)
def test_a_batch_that_is_read_once_is_stored_only_if_a_row_must_go(
    bench, monkeypatch, last_row, is_stored, bad
):
    monkeypatch.setattr(rows, "_FIRST_ROWS", 5)
    table = [["id", "amount", "day"], *([f"k{n}", "2.25", "2026-10-01"] for n in range(20)), last_row]
    columns = 'id = "text"\namount = { type = "decimal(8,2)", min = 0 }\nday = "date"'
    staged = bench.stage(columns, table, is_read_once=True).staged
    assert (staged.is_stored, staged.good, staged.bad) == (is_stored, 21 - bad, bad)


@pytest.mark.parametrize("last_cell", ["amount", "Amount (EUR)", ""])
def test_a_repeated_header_is_known_by_its_first_cells(bench, last_cell):
    texts = ["id", *(f"t{n}" for n in range(7))]
    columns = "".join(f'{name} = "text"\n' for name in texts) + 'amount = "integer"'
    table = [[*texts, "amount"], ["a"] * 8 + ["1"], [*texts, last_cell], ["b"] * 8 + ["2"]]
    assert bench.stage(columns, table).column("id") == ["a", "b"]


def test_a_repeated_key_is_found_in_a_batch_whose_keys_are_counted_in_shares(bench, monkeypatch):
    monkeypatch.setattr(rows, "_KEYS_AT_ONCE", 3)
    table = [["id"], *([str(n)] for n in [*range(20), 7])]
    assert bench.stage('id = "integer"', table).staged.repeated == 1
