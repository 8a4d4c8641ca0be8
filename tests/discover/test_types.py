import tomllib
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest

from entrepot.api.discovery import init

pytestmark = pytest.mark.slow


def load(site, content=None, name="things.csv"):
    """Return the proposed columns, once the sample has loaded."""
    if content:
        site.deliver(name, content)
    site.proposal = init(site.folder / "inbox", project=site.folder)
    site.run()
    assert set(site.statuses()) == {"loaded"}
    return tomllib.loads(site.proposal.text)["sources"]["things"]["columns"]


def column(site, name):
    return [value for (value,) in site.rows(f"SELECT {name} FROM latest.things ORDER BY id")]


def test_values_keep_their_meaning(site):
    table = """
        id;ratio;paid;version;part;sold_on;born;rate;balance;charge
        1;1,5;2026-03-14;1.2;1.1;46095;25/03/48;12,5 %;1.200,50 CR;12,00
        2;#DIV/0!;0000-00-00;2.20;1.10;46083;14/07/81;100%;3,00DR;5,50 Cr
        3;#WERT!;2026-03-15;3.0;2.3;46117;30/11/09;-0,25%;DR 7;1,00
    """
    load(site, table)
    assert column(site, "ratio") == [1.5, None, None]
    assert column(site, "paid") == [date(2026, 3, 14), None, date(2026, 3, 15)]
    assert (column(site, "version"), column(site, "part")) == (["1.2", "2.20", "3.0"], ["1.1", "1.10", "2.3"])
    assert column(site, "sold_on") == [date(2026, 3, 14), date(2026, 3, 2), date(2026, 4, 5)]
    assert [day.year for day in column(site, "born")] == [1948, 1981, 2009]
    assert column(site, "rate") == [Decimal("0.125"), 1, Decimal("-0.0025")]
    assert (column(site, "balance"), column(site, "charge")) == ([1200.5, -3, -7], [12, -5.5, 1])
    assert any("ratio has formulas that failed" in doubt for doubt in site.proposal.doubts)


def test_a_column_that_one_stray_value_keeps_text_is_pointed_out(site):
    columns = load(site, "id,weight\n" + "".join(f"{n},{n}.5\n" for n in range(9)) + "9,ask Ann\n")
    assert columns["weight"] == "text" and "Ann" not in site.proposal.text
    assert "weight stays text, though all but 1" in site.proposal.doubts[0]


def test_infinite_times_in_parquet_are_the_first_and_last_days(site):
    times = "(1, 'infinity'), (2, '-infinity'), (3, '2026-03-01')"
    casts = "t::TIMESTAMP AS plain, t::TIMESTAMP_NS AS fine, t::DATE AS day"
    file = site.deliver("things.parquet", "")
    duckdb.execute(f"COPY (SELECT id, {casts} FROM (VALUES {times}) AS v(id, t)) TO '{file}'")
    load(site)
    days = [date(9999, 12, 31), date(1, 1, 2), date(2026, 3, 1)]
    assert column(site, "day") == days
    assert (
        column(site, "plain")
        == column(site, "fine")
        == [datetime(*d.timetuple()[:3], tzinfo=UTC) for d in days]
    )
