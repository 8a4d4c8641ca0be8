import random
from decimal import Decimal

import pytest

PRICE = '"decimal(12,2)"'


def amounts(*texts):
    return [None if text is None else Decimal(text) for text in texts]


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("12,5", "12.5"),
        ("2.124,30", "2124.3"),
        ("1,234,567.89", "1234567.89"),
        ("1.234.567", "1234567"),
        ("1 234,50 €", "1234.5"),
        ("1\u202f234,5", "1234.5"),
        ("CHF 1'234.50", "1234.5"),
        ("Fr. 12.50", "12.5"),
        ("12,34,567.00", "1234567"),
        ("-$5.10", "-5.1"),
        ("$-5.10", "-5.1"),
        ("($1,200.00)", "-1200"),
        ("12,50-", "-12.5"),
        ("−3", "-3"),
        ("  +7 ", "7"),
        (",5", "0.5"),
        ("0.500", "0.5"),
        ("1234.5000", "1234.5"),
        ("1.5E-1", "0.15"),
        ("1e3", "1000"),
    ],
)
def test_usual_spellings_need_no_setting(bench, given, read):
    assert bench.read(PRICE, [given]) == amounts(read)


@pytest.mark.parametrize("kind", ['"integer"', PRICE, '"float"'])
def test_what_a_cast_would_take_is_no_number(bench, kind):
    junk = ["0x10", "1_000", "nan", "inf", "12%", "1,23,4", "1 2", "--1", "-5-", "€", "1e999", "١٢", "12 kg"]
    assert bench.read(kind, ["7", *junk]) == [7, *[None] * len(junk)]
    assert bench.last.staged.refusal is None


def test_nothing_is_rounded_unasked(bench):
    assert bench.read(PRICE, ["1.005"]) == [None]
    assert (bench.last.staged.refusal, bench.last.places) == (None, [(2, "v")])
    assert bench.read(PRICE, ["1.005", "2.5", "1e-3"]) == amounts(None, "2.5", None)
    assert "more than 2 decimals" in bench.last.faults[0][3]
    assert bench.read('"integer"', ["1.5", "2.0"]) == [None, 2]
    rounded = '{ type = "decimal(12,2)", round = true }'
    assert bench.read(rounded, ["1.005", "-0.125", "1e-3"]) == amounts("1.01", "-0.13", "0")


def test_numbers_keep_every_digit_or_are_too_large(bench):
    assert bench.read('"decimal(19,2)"', ["12345678901234567.89", "1" * 18]) == amounts(
        "12345678901234567.89", None
    )
    assert bench.read('"integer"', [str(2**63 - 1), str(2**63)]) == [2**63 - 1, None]
    assert bench.last.faults[0][3] == "is too large for integer"


def test_a_code_that_a_spreadsheet_shortened_is_bad(bench):
    assert bench.read('"integer"', ["1.23457E+12"]) == [None]
    assert bench.read('"integer"', ["1.23457E+12"], cells={"v": "number"}) == [1234570000000]


@pytest.mark.parametrize("kind", ['"integer"', PRICE, '"decimal(12,3)"', '"float"'])
@pytest.mark.parametrize("values", [["1,234", "5"], ["12.000", "500"]])
def test_a_mark_that_may_group_thousands_is_never_guessed(bench, kind, values):
    assert bench.read(kind, values)[0] is None
    assert "decimal_mark" in bench.last.faults[0][3]


def test_other_values_settle_the_mark(bench):
    fine = '"decimal(12,3)"'
    assert bench.read(fine, ["1,234", "0,5"]) == amounts("1.234", "0.5")
    assert bench.read(fine, ["1,234", "0.5"]) == amounts("1234", "0.5")
    assert bench.read(fine, ["1.234", "1.000.000"]) == amounts("1234", "1000000")
    assert bench.read(fine, ["1.234", "2.500"]) == amounts("1.234", "2.5")


def test_a_decimal_comma_elsewhere_in_the_delivery_casts_doubt_on_a_point(bench):
    outcome = bench.stage('id = "text"\na = "float"\nb = "float"', 'id,a,b\n1,1.234,"2,5"')
    assert "numbers of a" in outcome.staged.refusal


def test_one_stray_value_is_a_bad_row_and_an_even_split_is_a_refusal(bench):
    assert bench.read(PRICE, ["1,5", "2,5", "3.5"]) == amounts("1.5", "2.5", None)
    assert bench.last.staged.refusal is None
    bench.read(PRICE, ["1,5", "3.5"])
    assert "decimal_mark" in bench.last.staged.refusal
    bench.read('"float"', ["1,5", "2,5", "3.5", "1,234"])
    assert "decimal_mark" in bench.last.staged.refusal


def test_the_nearest_setting_wins(bench):
    assert bench.read('"float"', ["1.234"], project='locale = "de"') == [1234]
    assert bench.read('"float"', ["1,234"], project='locale = "de"', settings='locale = "en-us"') == [1234]
    assert bench.read('{ type = "float", locale = "fr" }', ["1,234"], settings='decimal_mark = "."') == [
        1.234
    ]
    assert bench.read('"float"', ["1.5"], project='locale = "de"') == [None]


def test_no_locale_applies_to_typed_cells(bench):
    german = {"project": 'locale = "de"'}
    assert bench.read('"float"', ["1.234", "1e-07"], cells={"v": "number"}, **german) == [1.234, 1e-7]
    assert bench.read('"float"', ["1.5", "2,5", "1.234"], cells={"v": "mixed"}, **german) == [1.5, 2.5, None]
    assert bench.read('"float"', ["1.234", "5", "."], cells={"v": "mixed"}, settings='missing = "."') == [
        1.234,
        5,
        None,
    ]


def test_a_text_cell_with_a_thousands_point_among_numbers_is_not_read_as_one(bench):
    assert bench.read('"integer"', ["1.000", "3", "12"], cells={"v": "mixed"}) == [None, 3, 12]


def test_amounts_in_several_currencies_are_refused(bench):
    assert bench.read(PRICE, ["5 €", "EUR 6", "7"]) == amounts("5", "6", "7")
    assert bench.last.staged.refusal is None
    bench.read(PRICE, ["5 €", "$6"])
    assert "several currencies" in bench.last.staged.refusal


def test_a_spelling_that_shows_only_late_in_a_large_batch_still_counts(bench):
    read = bench.read('"float"', ["1"] * 20_000 + ["1.234", "2,5"])
    assert read[-2:] == [1234, 2.5]


@pytest.mark.parametrize("seed", range(12))
def test_random_spellings_read_back(bench, seed):
    chance = random.Random(seed)
    mark, gap = chance.choice([(".", ","), (".", ""), (".", "'"), (",", "."), (",", " "), (",", "\u00a0")])
    form = chance.choice(["{}", "{} €", "${}", "EUR {}"])
    numbers = [
        Decimal(chance.randrange(-(10**9), 10**9) // 10 ** chance.randrange(9)) / 100 for _ in range(60)
    ]
    spelled = [form.format(f"{n:,.2f}".translate({ord(","): gap, ord("."): mark})) for n in numbers]
    assert bench.read(PRICE, spelled) == numbers


def test_semicolons_cast_doubt_on_a_point(site):
    site.project(
        '[sources.s]\nfiles = "inbox/*.csv"\ndelivery = "changes"\nkey = "id"\n'
        'columns = { id = "text", v = "float" }'
    )
    assert site.load("a.csv", "id,v\n1,1.234").status == "loaded"
    assert "decimal_mark" in site.load("b.csv", "id;v\n2;1.234").reason


def test_thousands_are_read_where_the_type_and_the_other_columns_agree(bench):
    def quantity(given, price):
        table = [["id", "n", "price"], ["1", given, price]]
        return bench.stage(f'id = "text"\nn = "integer"\nprice = {PRICE}', table).column("n")

    assert quantity("1,200", "2.50") == quantity("1.200", "2,50") == [1200]
    assert quantity("1,200", "2,50") == quantity("1.200", "2.50") == quantity("1,200", "2") == []


def test_a_percentage_is_told_what_to_do(bench):
    assert bench.read('"float"', ["20 %"]) == [None] and "percent = true" in bench.last.faults[0][3]


def test_a_minus_may_be_a_dash_or_follow_the_currency(bench):
    assert bench.read('"float"', ["–12,50", "12,50 €-"]) == [-12.5, -12.5]


def test_a_percentage_needs_its_sign_and_is_exact(bench):
    read = bench.read('{ type = "decimal(6,3)", percent = true }', ["12.5%", "7 %", "0", "12", "0.05%"])
    assert read == [Decimal("0.125"), Decimal("0.07"), 0, None, None]
    assert [fault[3][:19] for fault in bench.last.faults] == ["has no percent sign", "has more than 3 dec"]


def test_the_setting_says_which_of_debit_and_credit_is_negative(bench):
    given = ["1,200.50 CR", "$3.00Dr", "DR 4", "5", "-6 DR"]
    assert bench.read('{ type = "decimal(9,2)", negative = "DR" }', given) == [1200.5, -3, -4, 5, None]
    assert bench.read('{ type = "decimal(9,2)", negative = "CR" }', given) == [-1200.5, 3, 4, 5, None]
    assert bench.read('"decimal(9,2)"', given[:1]) == [None] and "set negative" in bench.last.faults[0][3]
