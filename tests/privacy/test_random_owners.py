"""Random models and histories, with a unique value in every personal cell, against `owners_reference`."""

import copy
import itertools
import json
import os
import random
import re
from datetime import timedelta

import pytest
from kit import utc
from privacy.owners_reference import PEOPLE, Delivery, Reference, Table
from traces import traces

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("ENTREPOT_SEEDS", 2)))
PERSONS = {"customers": [f"qzC{n}z" for n in range(4)], "staff": [f"qzE{n}z" for n in range(2)]}
PLANTED = re.compile(r"qz\w+?z")


class World:
    """A random project, its deliveries, and the reference's idea of them."""

    def __init__(self, site, seed):
        self.site, self.pick, self.numbers = site, random.Random(seed), itertools.count()
        self.tables, self.keys, self.held, self.states = {}, {**PERSONS}, set(), {}
        self.planted = {*PERSONS["customers"], *PERSONS["staff"]}
        toml = "".join(map(self.declare_people, PEOPLE))
        site.project(toml + "".join(self.add_table(f"t{n}") for n in range(self.pick.randint(2, 4))))
        site.now = utc("2026-02-01")
        self.model = Reference(self.tables)
        for name, keys in PERSONS.items():
            site.deliver(f"{name}_2026-01-01.csv", "id,name\n" + "".join(f"{k},qzN{k[2:]}\n" for k in keys))

    # The project

    def declare_people(self, name):
        columns = '{ id = "text", name.personal = true }'
        return self.declare(name, "snapshot", f'key = "id"\nsubject = true\ncolumns = {columns}')

    def declare(self, name, delivery, settings):
        absent = 'absent = "deleted"' * (delivery == "snapshot")
        return f"""
[sources.{name}]
files = "inbox/{name}_{{date}}.csv"
delivery = "{delivery}"
max_change = false
allow_repeats = true
{absent}
{settings}
"""

    def add_table(self, name):
        pick, parents = self.pick, [n for n, table in self.tables.items() if not table.link_to]
        is_linked = pick.random() < 0.3
        targets = [pick.choice(parents if parents and pick.random() < 0.8 else ["customers"])] * (
            not is_linked
        )
        targets += pick.choices([*PEOPLE, *parents], k=pick.randint(0, 1))
        references = {f"r{n}": target for n, target in enumerate(targets)}
        paths = [f"{name}_holders"] * is_linked + list(references)
        owners = paths[: pick.choice([1, 1, 2])]
        table = Table(name, references, owners, {"a": owners, "b": pick.choice([owners, paths[-1:]])})
        table.personal_key, table.has_hold = pick.random() < 0.2, pick.random() < 0.25
        table.delivery = "snapshot" if table.personal_key else pick.choice(["snapshot", "changes"])
        self.tables[name] = table
        self.keys[name] = [self.plant() if table.personal_key else f"{name}k{n}" for n in range(4)]

        # The same meaning, in one of its spellings.
        by_flag = not is_linked and len(owners) == 1 and table.personal["b"] == owners and pick.random() < 0.5
        is_inferred = is_linked and len(paths) == 1 and pick.random() < 0.5
        settings = ['key = "id"', *[f"belongs_to = {json.dumps(owners)}"] * (not by_flag and not is_inferred)]
        settings += ['satellites = { apart = "a" }'] * (pick.random() < 0.3)
        settings += ['legal_hold = { for = "1 year", from = "issued", reason = "law" }'] * table.has_hold
        b = "personal = true" if table.personal["b"] == owners else f"belongs_to = {json.dumps(paths[-1:])}"
        columns = [f"id.personal = {json.dumps(table.personal_key)}", "a.personal = true", f"b.{b}"]
        columns += ['tag = "text"', 'amount = "integer"', 'issued = "date"']
        for column, target in references.items():
            columns.append(f'{column}.references = "{target}"')
            columns += [f"{column}.owner = false"] * (by_flag and column not in owners)
        toml = self.declare(
            name, table.delivery, "\n".join([*settings, f"columns = {{ {', '.join(columns)} }}"])
        )
        toml += f'[facts.{name}]\nfrom = "{name}"\ndegenerate = ["tag", "a", "b"]\nmeasures = ["amount"]\n'
        if is_linked:
            self.tables[paths[0]] = Table(
                paths[0], {"of": name, "who": "customers"}, ["who"], {}, link_to="of"
            )
            columns = f'{{ of.references = "{name}", who.references = "customers", amount = "integer" }}'
            toml += self.declare(paths[0], "snapshot", f'key = ["of", "who"]\ncolumns = {columns}')
        return toml

    # The deliveries

    def plant(self):
        self.planted.add(value := f"qzV{next(self.numbers)}z")
        return value

    def new_row(self, table, key):
        row = {"id": key, "tag": f"tag{self.keys[table.name].index(key)}", "amount": self.pick.randint(1, 99)}
        row |= {column: self.pick.choice(self.keys[target]) for column, target in table.references.items()}
        return row | {"a": self.plant(), "b": self.plant(), "is_recent": self.pick.random() < 0.15}

    def change_links(self, table, rows, is_correction):
        pick, pairs = self.pick, set(rows)
        for key in self.keys[table.references["of"]]:
            own = sorted(pair for pair in pairs if pair[0] == key)
            if own and pick.random() < 0.3:
                pairs.remove(pick.choice(own))
            is_needed = (is_correction or not rows) and not any(pair[0] == key for pair in pairs)
            for _ in range(is_needed + (pick.random() < 0.3)):
                pairs.add((key, pick.choice(PERSONS["customers"])))
        return {pair: {"of": pair[0], "who": pair[1], "amount": 1} for pair in sorted(pairs)}

    def change(self, table, rows, is_correction=False):
        """Return the next state of a table: with hand-overs, new values, and rows that come and go."""
        if table.link_to:
            return self.change_links(table, rows, is_correction)
        pick, changed = self.pick, copy.deepcopy(rows)
        is_parent = any(table.name in other.references.values() for other in self.tables.values())
        for key in self.keys[table.name]:
            if key not in rows:
                if not is_correction and ((is_parent and not rows) or pick.random() < 0.6):
                    changed[key] = self.new_row(table, key)
                continue
            for column, target in table.references.items():
                if pick.random() < 0.25:
                    changed[key][column] = pick.choice([*self.keys[target], *[None] * (not is_correction)])
            changed[key] |= {column: self.plant() for column in "ab" if pick.random() < 0.2}
            changed[key]["amount"] += pick.random() < 0.2
            if (
                table.delivery == "snapshot"
                and not is_correction
                and len(changed) > 1
                and pick.random() < 0.1
            ):
                del changed[key]
        return changed or self.change(table, rows)

    def deliver(self, table, day, rows, is_bad=False):
        columns = [*table.references, *([] if table.link_to else ["id", "tag", "a", "b", "issued"]), "amount"]
        lines = [",".join(columns)]
        for row in rows.values():
            row = {**row, "issued": "2026-01-01" if row.get("is_recent") else "2020-01-01"}
            lines.append(",".join(str(row[column] or "") for column in columns))
        lines += ["," * (len(columns) - 1) + "bad"] * is_bad
        self.site.now += timedelta(minutes=1)
        blank_lines = "\n" * len(self.model.deliveries)  # so that even the same rows are a new delivery
        self.site.deliver(f"{table.name}_2026-01-{day:02}.csv", "\n".join(lines) + "\n" + blank_lines)
        self.model.deliver(Delivery(table, day, rows, "pending" if is_bad else "loaded"))

    def next_rows(self, table):
        self.states[table.name] = self.change(table, self.states.get(table.name, {}))
        return self.states[table.name]

    def correct(self, table, day):
        self.deliver(
            table, day, self.change(table, self.model.loaded_on(table, day).rows, is_correction=True)
        )

    def run(self):
        self.site.run()
        self.follow_holds()

    def follow_holds(self):
        """A hold that has lost its reason may end at any command, and one that has not must last."""
        self.model.erase()
        stored = {key for name in PEOPLE for (key,) in self.site.rows(f"SELECT id FROM latest.{name}")}
        ended = self.held - stored
        assert not [person for person in ended if self.model.is_held(person)]
        self.held -= ended
        self.model.erase(ended)

    # The checks

    def check_access(self, kind, person):
        """Return the values that the answer shows, once it is what the reference expects."""
        model, records = self.model.seeking([person]), self.site.warehouse.subject(kind, person).records
        theirs = [
            (value, owners) for *cell, value in model.cells() if person in (owners := model.owners(*cell))
        ]
        own_row = {person, f"qzN{person[2:]}"}
        shown = {value for r in records for value in PLANTED.findall(repr(r.values))}
        assert shown == own_row | {value for value, _ in theirs}
        alone = {v for r in records for c, v in r.values.items() if c not in r.shared and v in shown}
        assert alone == own_row | {value for value, owners in theirs if owners <= {person, *model.erased}}
        return shown

    def erase(self, kind, people):
        shown = set().union(*(self.check_access(kind, person) for person in people))
        before, totals = self.expect_values(), self.totals()
        held = {person for person in people if self.model.seeking(people).is_held(person)}
        receipt = self.site.warehouse.erase(kind, *people)
        assert (receipt.erased, receipt.restricted) == (len(people) - len(held), len(held))
        self.held |= held
        self.model.erase({*people} - held)
        assert before - self.expect_values() <= shown
        self.follow_holds()
        assert self.totals() == totals
        self.check()

    def totals(self):
        facts = [name for name, table in self.tables.items() if not table.link_to]
        relations = [*(f"latest.{name}" for name in self.tables), *(f"mart.fact_{name}" for name in facts)]
        return self.site.rows(
            " UNION ALL ".join(f"SELECT '{r}', count(*), sum(amount) FROM {r}" for r in relations)
            + " ORDER BY 1"
        )

    def expect_values(self):
        alive = {key for keys in PERSONS.values() for key in keys} - self.model.erased
        return {*alive, *(f"qzN{key[2:]}" for key in alive), *(value for *_, value in self.model.cells())}

    def check(self):
        """All that is stored has exactly the values expected. So have each version, and the marts."""
        model, names = self.model, [f"qzN{key[2:]}" for keys in PERSONS.values() for key in keys]
        found = traces(self.site, [*self.planted, *names], model.erased)
        expected = {value.lower() for value in self.expect_values()}
        assert [(place, value) for place, value in found if value not in expected] == []
        assert {value for _, value in found} == expected
        for table in (table for table in self.tables.values() if not table.link_to):
            columns = ["a", "b", *(c for c, target in table.references.items() if target in PEOPLE)]
            shown = f"inscribed_from, inscribed_to, tag, amount, {', '.join(columns)}"
            versions = self.site.rows(f"SELECT {shown} FROM history.{table.name}")
            for day in model.days:
                at, delivery = utc(f"2026-01-{day:02} 12:00"), model.loaded_on(table, day)
                assert sorted(
                    tuple(row) for start, end, *row in versions if start <= at < (end or self.site.now)
                ) == sorted(
                    (
                        row["tag"],
                        row["amount"],
                        *(None if (key, c) in delivery.lost else row[c] for c in columns),
                    )
                    for key, row in delivery.rows.items()
                ), (table.name, day)
            self.check_mart(table)

    def check_mart(self, table):
        """It lacks what belongs only to people who are held, or erased."""
        model, hidden = self.model.seeking(self.held), self.held | self.model.erased
        model.with_pending, last = False, model.loaded_on(table, model.days[-1])
        visible = {
            value
            for delivery, key, column, value in model.cells()
            if delivery.table is table and delivery.status == "loaded" and column in "ab"
            if not ((owners := model.owners(delivery, key, column)) & self.held and owners <= hidden)
        }
        assert sorted(self.site.rows(f"SELECT tag, a, b FROM mart.fact_{table.name}")) == sorted(
            (row["tag"], *(row[c] if row[c] in visible and (key, c) not in last.lost else None for c in "ab"))
            for key, row in last.rows.items()
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_an_erasure_takes_all_that_is_only_theirs_and_nothing_else(site, sound, tmp_path, seed):
    world = World(site, seed)
    pick, model, tables = world.pick, world.model, list(world.tables.values())
    customers = pick.sample(PERSONS["customers"], 4)

    late = []
    for day, table in itertools.product((1, 2, 3), tables):
        if day == 2 and pick.random() < 0.5:
            late.append((table, day, world.next_rows(table)))
        else:
            world.deliver(table, day, world.next_rows(table))
    world.run()
    for delivery in late:
        world.deliver(*delivery)
    for table in tables:
        if pick.random() < 0.6:
            world.correct(table, pick.choice([1, 3]))
    pending = [table for table in tables if pick.random() < 0.4]
    for table in pending:
        world.deliver(table, 4, world.change(table, world.states[table.name]), is_bad=True)
    world.run()
    world.erase("customers", customers[:1])

    for batch, source in site.rows("SELECT batch, source FROM audit.batches WHERE status = 'rejected'"):
        site.warehouse.discard(batch)
        next(d for d in model.deliveries if (d.table.name, d.day) == (source, 4)).status = "superseded"
        world.follow_holds()
    for table in tables:
        world.deliver(table, 5, world.next_rows(table))
    world.run()
    world.check()
    world.erase("staff", [pick.choice(PERSONS["staff"])])

    at_the_top = [table for table in tables if set(table.references.values()) <= set(PEOPLE) or table.link_to]
    world.correct(pick.choice(at_the_top), 5)  # a hand-over moves
    world.run()
    backup = site.warehouse.backup(tmp_path)
    world.erase("customers", customers[1 : pick.randint(2, 3)])

    if seed % 2:
        site.warehouse.restore(backup, overwrite=True)
    else:
        sound(site)
    backup.unlink()
    world.check()
