"""A small model of whose data a value is, by days and dictionaries. It shares nothing with the product."""

import copy
from dataclasses import dataclass, field

PEOPLE = ("customers", "staff")


@dataclass
class Table:
    name: str
    references: dict  # column: table
    owners: list  # the columns, or the link table, whose people own a row
    personal: dict  # column: its owners, likewise
    delivery: str = "snapshot"
    link_to: str | None = None  # in a link table: the column that it passes its owners to
    personal_key: bool = False
    has_hold: bool = False


@dataclass
class Delivery:
    table: Table
    day: int
    rows: dict  # key: {column: value}
    status: str = "loaded"  # or "pending", or "superseded"
    is_new: bool = True  # no erasure has seen it yet
    lost: set = field(default_factory=set)  # (key, column)


class Reference:
    def __init__(self, tables):
        self.tables, self.deliveries, self.erased = tables, [], set()
        self.with_pending, self.sought = True, set()
        self.remembered = set()  # erased values whose references alone do not tell whose they were

    def deliver(self, delivery):
        for old in self.deliveries:
            if (old.table, old.day) == (delivery.table, delivery.day):
                old.status = "superseded"
        self.deliveries.append(delivery)

    @property
    def days(self):
        return range(1, max(delivery.day for delivery in self.deliveries) + 1)

    def loaded_on(self, table, day):
        earlier = [d for d in self.deliveries if d.table is table and d.status == "loaded" and d.day <= day]
        return max(earlier, key=lambda delivery: delivery.day, default=None)

    def standing_on(self, table, day):
        """What is loaded for that day, and beside it what is pending."""
        pending = [d for d in self.deliveries if d.table is table and d.status == "pending" and d.day <= day]
        return [*filter(None, [self.loaded_on(table, day)]), *(pending if self.with_pending else [])]

    def named(self, table, key, row, paths, day):
        """The people that some paths lead to from a row, on one day."""
        people = set()
        for path in paths:
            if path in self.tables:
                link = self.tables[path]
                for delivery in self.standing_on(link, day):
                    people |= {r[link.owners[0]] for r in delivery.rows.values() if r[link.link_to] == key}
            elif row and row[path] and table.references[path] in PEOPLE:
                people.add(row[path])
            elif row and row[path]:
                people |= self.holders(self.tables[table.references[path]], row[path], day)
        return people

    def holders(self, table, key, day):
        """Who held a row on a day; if nobody did, the last before, or else the first after."""
        for other in [*range(day, 0, -1), *self.days[day:]]:
            rows = [None, *(delivery.rows.get(key) for delivery in self.standing_on(table, other))]
            if people := set().union(*(self.named(table, key, row, table.owners, other) for row in rows)):
                return people
        return set()

    def owners(self, delivery, key, column):
        """Whose a cell is. The column None stands for the row."""
        table, row = delivery.table, delivery.rows[key]
        if column == "id":
            versions = [d for d in self.deliveries if d.table is table and key in d.rows]
            return set().union(*(self.owners(d, key, None) for d in versions))
        if column in table.references:
            target = table.references[column]
            if target in PEOPLE:
                return {row[column]}
            parent = next(d for d in self.deliveries if d.table.name == target and row[column] in d.rows)
            return self.owners(parent, row[column], "id")

        paths = table.personal.get(column, table.owners)
        references = [path for path in paths if path in table.references]
        parents = [path for path in references if table.references[path] not in PEOPLE]
        same_value = [
            (d, day)
            for day in self.days
            for d in self.standing_on(table, day)
            if key in d.rows and d.rows[key].get(column) == row.get(column)
        ]

        def seen(reference):  # for a value, the erased and the sought are one
            return "erased" if column and reference in self.erased | self.sought else reference

        def agreeing(statements, row, columns):
            return [
                (d, day)
                for d, day in statements
                if all(seen(d.rows[key][c]) == seen(row[c]) for c in columns)
            ]

        def claimed(statements, row):
            begun = agreeing(statements, row, parents)
            stated = agreeing(statements, row, references)
            first_days = {min(day for _, day in begun)}
            if any(d.status == "loaded" for d, _ in stated):
                first_loaded = {min(day for d, day in begun if d.status == "loaded")}
                first_days = first_loaded | (
                    first_days if any(d.status != "loaded" for d, _ in stated) else set()
                )
            others = [path for path in paths if path not in parents]
            return set().union(
                *(self.named(table, key, row, parents, day) for day in first_days),
                *(self.named(table, key, row, others, day) for day in days_of(stated)),
            )

        def days_of(statements):
            return [day for d, day in statements if (key, column) not in d.lost] or [statements[0][1]]

        def holding(statements):
            days = days_of(statements) if paths == table.owners else []
            return set().union(*(self.holders(table, key, day) for day in days))

        kept = [d for d, _ in same_value if (key, column) not in d.lost]
        if stated := agreeing(same_value, row, references):
            if own := claimed(same_value, row):
                return own
            restated = [(d, claimed(same_value, d.rows[key])) for d in kept if column]
            others = set().union(*(owners for _, owners in restated))
            if any(owners and d.status == "loaded" for d, owners in restated):
                return others
            if row.get(column) in self.remembered and all(d.is_new for d in kept):
                return set(self.erased)
            return others | holding(stated)
        if kept:
            return set().union(*(self.owners(d, key, column) for d in kept))
        if row.get(column) in self.remembered:
            return set(self.erased)
        superseded = [
            (d, d.day)
            for d in self.deliveries
            if d.table is table and key in d.rows and d.rows[key].get(column) == row.get(column)
        ]
        return claimed(superseded, row) or holding(agreeing(superseded, row, references))

    def cells(self):
        """Each (delivery, key, column, value) that is personal and still stored."""
        for delivery in self.deliveries:
            table = delivery.table
            columns = [*table.personal, *["id"] * table.personal_key]
            columns += [
                c for c, to in table.references.items() if to in PEOPLE or self.tables[to].personal_key
            ]
            for key, row in delivery.rows.items():
                for column in columns:
                    if row[column] and (key, column) not in delivery.lost:
                        yield delivery, key, column, row[column]

    def erase(self, people=()):
        """Erase these people too, and take what now belongs only to the erased."""
        self.erased |= set(people)
        cells = list(self.cells())
        lost = [cell for cell in cells if (owners := self.owners(*cell[:3])) and owners <= self.erased]
        for delivery, key, column, value in lost:
            delivery.lost.add((key, column))
            table, paths = delivery.table, delivery.table.personal.get(column, [])
            if not all(table.references.get(path) in PEOPLE for path in paths):
                self.remembered.add(value)
            elif paths:
                rows = [d.rows[key] for d, *_, other in cells if other == value]
                named = {tuple(row[path] in self.erased or row[path] for path in paths) for row in rows}
                self.remembered |= {value} if len(named) > 1 else set()
        for delivery in self.deliveries:
            delivery.is_new = False

    def seeking(self, people):
        view = copy.copy(self)
        view.sought = set(people)
        return view

    def is_held(self, person):
        return any(
            person in row.values()
            or any(person in self.owners(d, key, column) for column in [None, *d.table.personal])
            for d in self.deliveries
            if d.table.has_hold and d.status != "superseded"
            for key, row in d.rows.items()
            if row["is_recent"]
        )
