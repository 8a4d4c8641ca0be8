"""Seeded random deliveries, corrections, approvals and undos, played to the product and its model."""

import random
from datetime import timedelta

import reference
from kit import utc
from reference import GONE, Delivery

KEYS = ["key-one", "key-two", "key-three", "key-four"]
DAYS = 6
FIRST_DAY = utc("2026-03-01")
STEERING = 'inscribed_at = "at"\ndeleted = { column = "op", values = ["D"] }\n'
FLAVOURS = {
    "snapshot": 'delivery = "snapshot"\n',
    "snapshot with deltas": f'delivery = "snapshot"\ndelta_files = "inbox/delta_{{date}}_*.csv"\n{STEERING}',
    "window": 'delivery = "snapshot"\nabsent = "kept"\n',
    "parts": 'delivery = "snapshot"\n',
    "changes": f'delivery = "changes"\n{STEERING}',
    "sequenced changes": f'delivery = "changes"\nsequence = "seq"\n{STEERING}',
    "partition": 'delivery = "partition"\nrows_move = true\n',
    "timed partition": f'delivery = "partition"\nrows_move = true\n{STEERING}',
}


class Scenario:
    """The last days lie in the product's future, so their batches are held and load out of turn."""

    def __init__(self, site, flavour, seed):
        self.site, self.flavour, self.random = site, flavour, random.Random(f"{flavour} {seed}")
        self.deliveries = {}  # by batch number
        self.standing = set()
        self.held = set()
        self.replaced = {}  # by the partition that took its place
        self.past = []  # (load time, the history that was known then)
        self.erased = set()
        self.split = seed % 2 == 1
        self.kind = FLAVOURS[flavour].split('"')[1]
        site.now = FIRST_DAY + timedelta(days=DAYS - 3, hours=12)
        site.project(f"""
[sources.parents]
files = "inbox/parents.csv"
delivery = "snapshot"
key = "b"
columns = {{ b = "integer" }}

[sources.things]
files = "inbox/things_{"{part}_" if flavour == "parts" else ""}{{date}}_*.csv"
key = "id"
on_error = "quarantine"
max_errors = "100%"
max_change = false
{"allow_renamed = true" if self.kind != "changes" else ""}
{FLAVOURS[flavour]}
{'satellites = { more = ["b"] }' if self.split else ""}
columns = {{ id = "text", a = "text", b = {{ type = "integer", references = "parents" }} }}
""")

    def expected(self):
        standing = [self.deliveries[number] for number in self.standing]
        versions = reference.history(standing, by_part=self.flavour == "parts")
        return {version for version in versions if version[0] not in self.erased}

    def step(self):
        choice = self.random.random()
        if choice < 0.2 and self.standing:
            self.undo(self.random.choice(sorted(self.standing)))
        elif choice < 0.45 and self.held:
            self.approve(self.random.choice(sorted(self.held)))
        else:
            self.deliver()
        self.past.append((self.site.value("SELECT max(loaded_at) FROM audit.loads"), self.expected()))

    def act(self, operation, *arguments, **options):
        report = getattr(self.site.warehouse, operation)(*arguments, **options)
        assert not report.failures, report.failures

    def undo(self, number):
        self.act("undo", number)
        self.standing.remove(number)
        if number in self.replaced:
            self.standing.add(self.replaced.pop(number))

    def approve(self, number):
        self.act("approve", number)
        if number in self.held:
            self.held.remove(number)
            self._load(number)
        self._judge_held_again()

    def deliver(self):
        number, day = len(self.deliveries) + 1, self._day()
        delta = self.flavour == "snapshot with deltas" and self.random.random() < 0.5
        kind = "changes" if delta else self.kind
        part = self.random.choice(["north", "south"]) if self.flavour == "parts" else ""
        delivery = Delivery(number, kind, day, part, covers=kind == "snapshot" and self.flavour != "window")
        text = self._fill(delivery)
        self.site.deliver(
            f"{'delta' if delta else 'things'}_{part + '_' if part else ''}{day:%Y-%m-%d}_{number}.csv", text
        )
        self.deliveries[number] = delivery
        self.act("run")
        latest = max((time for key, time, _ in delivery.statements if key not in self.erased), default=day)
        if self._superseded(number):
            pass
        elif latest > self.site.now + timedelta(days=1):
            self.held.add(number)
        else:
            self._load(number)
            self._judge_held_again()

    def _day(self):
        return FIRST_DAY + timedelta(days=self.random.randrange(DAYS))

    def _fill(self, delivery):
        pick = self.random
        timed = delivery.kind != "snapshot" and "inscribed_at" in FLAVOURS[self.flavour]
        instants = {
            (
                key,
                self._day() if timed else delivery.at,
                pick.randint(0, 2) if "sequenced" in self.flavour else 0,
            )
            for key in (
                pick.choices(KEYS, k=pick.randint(0, 5)) if timed else pick.sample(KEYS, pick.randint(1, 4))
            )
        }
        lines, silent = [], set()
        for key, time, sequence in sorted(instants):
            values = (pick.choice(["x", "x", "y", None]), pick.choice([1, 1, 1, 2]))
            gone, bad = timed and pick.random() < 0.25, pick.random() < 0.08
            a, b = ("", "") if gone else (values[0] or "", "oops" if bad else values[1])
            lines += [f"{key},{a},{b},{time.isoformat()},{sequence},{'D' if gone else 'U'}"] * pick.choice(
                [1, 1, 1, 2]
            )
            if bad and not gone:
                silent.add(key)
            else:
                delivery.statements[key, time, sequence] = GONE if gone else values
        if pick.random() < 0.08:  # a row with no key: it could be anyone's
            lines.append(f",x,1,{delivery.at.isoformat()},0,U")
            delivery.covers, silent = False, set(KEYS)
        delivery.silent = frozenset(silent)
        pick.shuffle(lines)
        return "\n".join(["id,a,b,at,seq,op", *lines, ""])

    def _same_date(self, number):
        new = self.deliveries[number]
        return [n for n in self.standing if new.kind == "partition" and self.deliveries[n].at == new.at]

    def _superseded(self, number):
        return any(other > number for other in self._same_date(number))

    def _judge_held_again(self):
        self.held = {number for number in self.held if not self._superseded(number)}

    def _load(self, number):
        new = self.deliveries[number]
        for other in self._same_date(number):
            self.standing.remove(other)
            self.replaced[number] = other
            kept = {at: said for at, said in self.deliveries[other].statements.items() if at[0] in new.silent}
            new.statements = kept | new.statements
        self.standing.add(number)

    def history(self, **options):
        table = self.site.warehouse.history("things", **options)
        return sorted(zip(*table.to_pydict().values(), strict=True), key=repr)

    def check(self):
        expected = self.expected()
        assert {
            n for n, status in enumerate(self.site.statuses(), start=1) if status == "loaded"
        } == self.standing
        assert same(self.site.rows("SELECT * FROM history.things"), expected)
        assert same(self.site.rows("SELECT * FROM latest.things"), {v[:3] for v in expected if v[4] is None})

    def verify(self):
        assert [row for row in self.site.warehouse.verify().to_pylist() if row["offending"]] == []

    def check_the_past(self):
        for known_at, expected in dict(self.past).items():
            if known_at:
                assert same(self.history(known_at=known_at), expected)

    def check_links_and_pit(self):
        expected = self.expected()
        periods = self.site.rows("SELECT id, b, inscribed_from, inscribed_to FROM vault.effect_things_b")
        assert same(periods, reference.project(expected, [1]))
        if self.split and self.flavour != "parts":
            joined = self.site.rows("""
                SELECT h.id, s.a, m.b, p.inscribed_from, p.inscribed_to
                FROM vault.pit_things AS p
                JOIN vault.hub_things AS h ON h.hash_key = p.hash_key
                JOIN vault.sat_things AS s ON s.hash_key = p.hash_key
                    AND s.inscribed_at = p.things_inscribed_at
                    AND s._sequence = p.things_sequence AND s.loaded_at = p.things_loaded_at
                JOIN vault.sat_things_more AS m ON m.hash_key = p.hash_key
                    AND m.inscribed_at = p.things_more_inscribed_at
                    AND m._sequence = p.things_more_sequence AND m.loaded_at = p.things_more_loaded_at""")
            assert same(joined, expected)


def same(rows, expected):
    assert set(rows) == set(expected)
    return len(rows) == len(expected)
