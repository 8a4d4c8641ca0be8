"""Write the files of an imaginary brokerage: `python generate.py FOLDER [TRADES] [SEED]`.

FOLDER/history holds two years, and FOLDER/day1, day2 and so on one trading day each.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

LAST_OF_HISTORY = date(2025, 12, 31)
FIRST_NAMES = ["Amina", "Chloé", "Ingrid", "Jean", "Lukas", "Marie", "Mateo", "Sofia", "Tomasz", "Yusuf"]
SYLLABLES = [
    "ba",
    "ber",
    "ca",
    "del",
    "dor",
    "fen",
    "gal",
    "ker",
    "lin",
    "mar",
    "mö",
    "nor",
    "ol",
    "ri",
    "sen",
    "ta",
    "ul",
    "ver",
    "wi",
    "zé",
]
SECTORS = ["energy", "food", "health", "media", "metals", "software", "transport"]
PROSPECT_HEADER = "Prospect ID,Last name,First name,Postcode,Income"

Row = dict[str, Any]
Versions = dict[Any, list[tuple[datetime, Row]]]  # by key: each state, with the time from which it holds


@dataclass(frozen=True, slots=True)
class Trade:
    trade_id: int
    placed_at: datetime
    changed_at: datetime
    status: str
    side: str
    account_id: int
    symbol: str
    quantity: int
    cents: int

    def __str__(self) -> str:
        fee = 495 + self.quantity * self.cents // 2000
        return (
            f"{self.trade_id}|{self.placed_at}|{self.changed_at}|{self.status}|{self.side}|{self.account_id}|"
            f"{self.symbol}|{self.quantity}|{self.cents / 100:.2f}|{fee / 100:.2f}"
        )


@dataclass
class Brokerage:
    """A simulation, one day at a time. Its fields are the truth that a warehouse should arrive at."""

    size: int  # about how many trades the history has
    draw: random.Random
    customers: Versions = field(default_factory=lambda: defaultdict(list))
    accounts: Versions = field(default_factory=lambda: defaultdict(list))
    companies: Versions = field(default_factory=lambda: defaultdict(list))
    securities: Versions = field(default_factory=lambda: defaultdict(list))
    trades: dict[int, Trade] = field(default_factory=dict)
    cash: list[tuple[int, date, int]] = field(default_factory=list)  # account, day, cents
    prices: dict[str, list[tuple[date, int, int, int]]] = field(default_factory=lambda: defaultdict(list))
    prospects: dict[int, tuple[str, str, str, int]] = field(default_factory=dict)
    _lines: dict[str, list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )  # by file, not yet written
    _pending: list[int] = field(default_factory=list)
    _numbers: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def simulate(self, day: date) -> None:
        self._change_companies(day)
        self._change_customers(day)
        self._change_accounts(day)
        self._quote_prices(day)
        self._settle_trades(day)
        self._place_trades(day)

    def write(self, folder: Path, day: date) -> None:
        """Write what has happened since the last call, in files that bear the day's date."""
        lines = self._lines
        if day == LAST_OF_HISTORY:
            lines["trade_dump.txt"] = list(map(str, self.trades.values()))
        lines["wire.txt"] = [f"HD{day:%Y%m%d}", *lines["wire.txt"]]
        lines["actions.xml"] = ["<actions>", *lines["actions.xml"], "</actions>"]
        self._change_prospects()
        listed = (",".join(map(str, (number, *row))) for number, row in self.prospects.items())
        lines["prospects.csv"] = [PROSPECT_HEADER, *listed]
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in lines.items():
            (folder / name.replace(".", f"_{day}.")).write_text("\n".join([*content, ""]), encoding="utf-8")
        lines.clear()

    def _next(self, counter: str) -> int:
        self._numbers[counter] += 1
        return self._numbers[counter]

    def _count(self, trades_each: int, day: date) -> int:
        """Return today's number of what comes once in so many trades. A daily file has at least one."""
        return max(day > LAST_OF_HISTORY, int(self.size / trades_each / 520 + self.draw.random()))

    def _during(self, day: date) -> datetime:
        return datetime.combine(day, time(9)) + timedelta(seconds=self.draw.randrange(8 * 3600))

    def _word(self) -> str:
        return "".join(self.draw.choices(SYLLABLES, k=3)).title()

    def _change(self, versions: Versions, key: Any, at: datetime, **changed: Any) -> Row:
        row = (versions[key][-1][1] if versions[key] else {}) | changed
        versions[key].append((at, row))
        return row

    def _pick(self, versions: Versions, count: int) -> list[Any]:
        return self.draw.sample(list(versions), min(count, len(versions)))

    def _change_companies(self, day: date) -> None:
        dawn, wire = datetime.combine(day, time(6)), self._lines["wire.txt"]
        changed = [
            (number, self._during(day)) for number in self._pick(self.companies, self._count(500, day))
        ]
        listed = [
            (symbol, self._during(day)) for symbol in self._pick(self.securities, self._count(500, day))
        ]
        if not self.companies:
            changed = [(number, dawn) for number in range(1, 3 + self.size // 2000)]
            listed = [(f"S{number:04}", dawn) for number in range(len(changed) * 3 // 2)]
        for number, at in changed:
            new = (
                {} if self.companies[number] else {"name": self._word(), "sector": self.draw.choice(SECTORS)}
            )
            row = self._change(self.companies, number, at, rating=self.draw.choice(["AA", "A", "BB"]), **new)
            wire.append(f"CO{at:%Y%m%d%H%M%S}{number:06}{row['name']:24}{row['sector']:12}{row['rating']}")
        for symbol, at in listed:
            new = {} if self.securities[symbol] else {"company_id": self.draw.randint(1, len(self.companies))}
            row = self._change(self.securities, symbol, at, dividend=self.draw.randrange(400), **new)
            wire.append(f"SE{at:%Y%m%d%H%M%S}{symbol:8}{row['company_id']:06}{row['dividend']:08}")

    def _change_customers(self, day: date) -> None:
        def make(name: str) -> Any:
            return {
                "first_name": self.draw.choice(FIRST_NAMES),
                "last_name": self._word(),
                "tier": self.draw.randint(1, 3),
                "email": self.draw.choice([None, f"u{self.draw.randrange(10**9)}@example.org"]),
                "postcode": f"{self.draw.randrange(10**5):05}",
            }[name]

        fields = ["first_name", "last_name", "tier", "email", "postcode"]
        actions = [
            (number, self._during(day), self.draw.sample(fields[1:], self.draw.randint(1, 2)))
            for number in self._pick(self.customers, self._count(40, day))
        ]
        for _ in range(self._count(60, day) + 2 * (not self.customers)):
            actions.append((self._next("customer"), datetime.combine(day, time(7)), fields))
        for number, at, names in actions:
            changed = {name: make(name) for name in names}
            self._change(self.customers, number, at, **changed)
            self._write_action("customer", at, customer_id=number, **changed)

    def _change_accounts(self, day: date) -> None:
        changes: list[tuple[int, datetime, Row]] = [
            (number, self._during(day), {"plan": self.draw.choice(["basic", "plus", "pro"])})
            for number in self._pick(self.accounts, self._count(60, day))
        ]
        for _ in range(self._count(40, day) + 2 * (not self.accounts)):
            opened = {"customer_id": self.draw.randint(1, len(self.customers)), "plan": "basic"}
            changes.append((self._next("account"), datetime.combine(day, time(8)), opened))
        for number, at, changed in changes:
            is_new, row = not self.accounts[number], self._change(self.accounts, number, at, **changed)
            if day > LAST_OF_HISTORY:  # the daily feed is of another system, which sends whole rows
                fields = f"{number}|{row['customer_id']}|{row['plan']}|{at}"
                self._lines["accounts.txt"].append(f"{'UI'[is_new]}|{self._next('change')}|{fields}")
            else:
                self._write_action("account", at, account_id=number, **changed)
            if is_new:
                self._book(number, at, self.draw.randrange(10**7))

    def _write_action(self, kind: str, at: datetime, **fields: Any) -> None:
        elements = (f"<{n}/>" if v is None else f"<{n}>{escape(str(v))}</{n}>" for n, v in fields.items())
        self._lines["actions.xml"].append(f'<action on="{kind}" at="{at}">{"".join(elements)}</action>')

    def _quote_prices(self, day: date) -> None:
        for symbol in self.securities:
            before = self.prices[symbol][-1][1] if self.prices[symbol] else self.draw.randrange(1000, 20000)
            close = max(200, before + self.draw.randint(-before // 40, before // 40))
            high, low = close + self.draw.randrange(99), close - self.draw.randrange(99)
            self.prices[symbol].append((day, close, high, low))
            quote = f"{day}|{symbol}|{close / 100:.2f}|{high / 100:.2f}|{low / 100:.2f}"
            self._lines["prices.txt"].append(quote)

    def _settle_trades(self, day: date) -> None:
        """Yesterday's pending orders are done, cancelled, or withdrawn as if they had never been placed."""
        for number in self._pending:
            status = self.draw.choice(["done", "done", "cancelled", "withdrawn"])
            trade = replace(self.trades.pop(number), status=status, changed_at=self._during(day))
            self._record(trade, "D" if status == "withdrawn" else "U")
        self._pending = []

    def _place_trades(self, day: date) -> None:
        symbols, accounts = list(self.securities), len(self.accounts)
        for _ in range(self._count(1, day) + 4 * (day >= LAST_OF_HISTORY)):
            at, account = self._during(day), self.draw.randint(1, accounts)
            symbol = symbols[(account * 7 + self.draw.randrange(6)) % len(symbols)]  # each has its favourites
            status = "pending" if self.draw.random() < 0.2 else "done"
            side, quantity = self.draw.choice(["buy", "buy", "sell"]), self.draw.randint(1, 200)
            price = self.prices[symbol][-1][1]
            self._record(
                Trade(self._next("trade"), at, at, status, side, account, symbol, quantity, price), "I"
            )

    def _record(self, trade: Trade, flag: str) -> None:
        if flag != "D":
            self.trades[trade.trade_id] = trade
        if trade.changed_at.date() > LAST_OF_HISTORY:
            self._lines["trades.txt"].append(f"{flag}|{self._next('change')}|{trade}")
        if trade.status == "pending":
            self._pending.append(trade.trade_id)
        elif trade.status == "done":
            sign = 1 if trade.side == "sell" else -1
            self._book(trade.account_id, trade.changed_at, sign * trade.quantity * trade.cents)

    def _book(self, account: int, at: datetime, cents: int) -> None:
        self.cash.append((account, at.date(), cents))
        self._lines["cash.txt"].append(f"{len(self.cash)}|{account}|{at}|{cents / 100:.2f}")

    def _change_prospects(self) -> None:
        """An agency's list: some prospects go, and some of those who come are customers already."""
        for number in self.draw.sample(list(self.prospects), len(self.prospects) // 50):
            del self.prospects[number]
        while len(self.prospects) < 10 + self.size // 100:
            known = self.customers[self.draw.randint(1, len(self.customers))][-1][1]
            last_name = known["last_name"].upper() if self.draw.random() < 0.4 else self._word()
            row = last_name, known["first_name"], known["postcode"], 1000 * self.draw.randint(20, 200)
            self.prospects[self._next("prospect")] = row


def list_weekdays(start: date) -> Iterator[date]:
    days = (start + timedelta(days=n) for n in range(10_000))
    return (day for day in days if day.weekday() < 5)


def generate(folder: Path, trades: int = 20_000, days: int = 2, seed: int = 1) -> Brokerage:
    """Write the history and the daily files, and return the state after the last day."""
    brokerage, written = Brokerage(trades, random.Random(seed)), 0
    for day in list_weekdays(date(2024, 1, 4)):
        brokerage.simulate(day)
        if day >= LAST_OF_HISTORY:
            brokerage.write(folder / (f"day{written}" if written else "history"), day)
            if (written := written + 1) > days:
                break
    return brokerage


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    generate(Path(sys.argv[1]), **dict(zip(("trades", "seed"), map(int, sys.argv[2:]), strict=False)))
