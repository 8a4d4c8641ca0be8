"""examples/brokerage at a tiny size, against what its generator knows to be true."""

import runpy
import shutil
from collections import Counter
from datetime import UTC, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "brokerage"
DAYS = 3


def money(cents):
    return Decimal(cents) / 100


def state_at(versions, at):
    return [row for since, row in versions if since <= at][-1]


def list_type_2_rows(versions, columns, parents=None, reference=None):
    """Each key's tracked values, from each time at which they or those of its parent change."""
    found = []
    for key, own in versions.items():
        parent = parents[own[0][1][reference]] if parents else []
        last = None
        for at in sorted(at for at, _ in [*own, *parent] if at >= own[0][0]):
            state = state_at(own, at) | (state_at(parent, at) if parent else {})
            if (values := tuple(state[column] for column in columns)) != last:
                found.append((key, *values, at.replace(tzinfo=UTC)))
            last = values
    return found


def list_trades(truth):
    for t in truth.trades.values():
        account = state_at(truth.accounts[t.account_id], t.placed_at)
        tier = state_at(truth.customers[account["customer_id"]], t.placed_at)["tier"]
        company = truth.companies[truth.securities[t.symbol][0][1]["company_id"]]
        rating = state_at(company, t.placed_at)["rating"]
        yield t.trade_id, t.status, t.quantity, money(t.cents), account["plan"], tier, tier, rating


def list_holdings(truth):
    shares = Counter()
    for t in sorted(truth.trades.values(), key=lambda t: (t.placed_at, t.trade_id)):
        if t.status == "done":
            shares[t.account_id, t.symbol] += t.quantity if t.side == "buy" else -t.quantity
            yield t.trade_id, shares[t.account_id, t.symbol]


def list_balances(truth):
    for account, day in {(account, day) for account, day, _ in truth.cash}:
        yield account, day, money(sum(cents for a, d, cents in truth.cash if a == account and d <= day))


def list_ranges(truth):
    for symbol, quotes in truth.prices.items():
        for day, *_ in quotes[-10:]:
            weeks = [quote for quote in quotes if day - timedelta(weeks=52) < quote[0] <= day]
            yield symbol, day, money(max(q[2] for q in weeks)), money(min(q[3] for q in weeks))


def list_matches(truth):
    known = {}
    for number, (*_, (_, now)) in truth.customers.items():
        known.setdefault((now["last_name"].upper(), now["first_name"], now["postcode"]), number)
    return [
        (n, known.get((last.upper(), first, code))) for n, (last, first, code, _) in truth.prospects.items()
    ]


@pytest.mark.slow
def test_the_brokerage_is_right_when_its_daily_files_come_in_any_order(site, tmp_path):
    truth = runpy.run_path(str(EXAMPLE / "generate.py"))["generate"](tmp_path / "files", 1500, DAYS)
    shutil.copytree(EXAMPLE / "sql", site.folder / "sql")
    site.project((EXAMPLE / "entrepot.toml").read_text())
    daily = sorted((tmp_path / "files").glob("day*/*"))
    Random(1).shuffle(daily)
    for files in [(tmp_path / "files" / "history").iterdir(), *(daily[n::DAYS] for n in range(DAYS))]:
        for file in files:
            site.deliver(file.name, file.read_bytes())
        site.run()
    assert set(site.statuses()) == {"loaded"}

    def check(query, expected):
        assert Counter(site.rows(query)) == Counter(expected)

    def check_dimension(name, key, columns, *cascade):
        query = f"SELECT {key}, {', '.join(columns)}, valid_from FROM mart.dim_{name} WHERE {name}_sk > 0"
        check(query, list_type_2_rows(cascade[0], columns, *cascade[1:]))

    person = ["first_name", "last_name", "tier", "email", "postcode"]
    check_dimension("customer", "customer_id", person, truth.customers)
    check_dimension("account", "account_id", ["plan", "tier"], truth.accounts, truth.customers, "customer_id")
    check_dimension("company", "company_id", ["name", "sector", "rating"], truth.companies)
    check(
        """SELECT trade_id, status, quantity, price, a.plan, a.tier, c.tier, s.rating FROM mart.fact_trades
        JOIN mart.dim_account a USING (account_sk) JOIN mart.dim_customer c USING (customer_sk)
        JOIN mart.dim_security s USING (security_sk)""",
        list_trades(truth),
    )
    check(
        "SELECT symbol, dividend FROM mart.dim_security WHERE is_current AND security_sk > 0",
        [(symbol, money(versions[-1][1]["dividend"])) for symbol, versions in truth.securities.items()],
    )
    check("SELECT trade_id, shares FROM mart.holdings", list_holdings(truth))
    check("SELECT account_id, day, balance FROM mart.cash_balances", list_balances(truth))
    ranges = list(list_ranges(truth))
    check(
        f"SELECT symbol, day, high_52_weeks, low_52_weeks FROM mart.price_ranges "
        f"WHERE day >= '{ranges[0][1]}'",
        ranges,
    )
    matches = list_matches(truth)
    check("SELECT prospect_id, customer_id FROM mart.prospect_matches", matches)
    assert {customer is None for _, customer in matches} == {True, False}
    assert site.cli("verify").code == 0
