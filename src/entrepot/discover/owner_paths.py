"""The paths from a source's rows to people, and what the samples show along them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from duckdb import DuckDBPyConnection

from entrepot.discover import keywords
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.discover.personal_columns import split_words

_COMPARED_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class OwnerPath:
    """One way from a row to a person: a reference, a `subject` column, or a link table."""

    name: str  # as `belongs_to` spells it
    hops: tuple[tuple[DraftColumn, Draft], ...] = ()  # each reference on the way, with its target
    people: Draft | None = None  # the source of people that it ends at, if it ends at exactly one
    link: DraftColumn | None = None  # for a link table: its reference to the row
    is_staff: bool = False  # it leads to someone who works there, or who only had a part in the row
    is_role: bool = False  # its name says so, as `approved_by` does, and not only its target
    is_joint: bool = False  # it leads through a row that several people may share

    @classmethod
    def through(cls, column: DraftColumn, target: Draft, owners: Sequence[Self]) -> Self:
        """Return the path along a reference, given the owners of its target's rows."""
        is_role = column.name in keywords.STAFF_ROLE and target.is_people
        if target.is_people:
            is_staff = is_role or is_staff_name(target.name)
            return cls(column.name, ((column, target),), target, is_staff=is_staff, is_role=is_role)
        is_joint = any(path.is_joint for path in owners)
        return cls(
            column.name,
            ((column, target), *owners[0].hops),
            None if owners[1:] or is_joint else owners[0].people,
            is_staff=all(path.is_staff for path in owners),
            is_joint=is_joint,
        )

    @property
    def is_indirect(self) -> bool:
        """True if it leads through another row, as from a line through its order."""
        return bool(self.hops) and not self.hops[0][1].is_people

    def is_named_in(self, column: DraftColumn) -> bool:
        """True if the column is named after this person, as `payer_iban` is after `payer_id`."""
        role = keywords.stem(self.name)
        return bool(role) and not self.is_indirect and f"_{role}_" in f"_{column.name}_"


def is_staff_name(name: str) -> bool:
    return name in keywords.STAFF or name in keywords.STAFF_ROLE


def find_link_tables(draft: Draft, drafts: Mapping[str, Draft]) -> list[OwnerPath]:
    """Return the sources that pair this one's rows with people, and the sources of people that cite them."""
    found = []
    for other in drafts.values():
        inward = [column for column in other.references if column.target == draft.name and other is not draft]
        people = [column for column in other.references if drafts[str(column.target)].is_people]
        for column in inward:
            is_pairing = len(people) == 1 and not is_staff_name(people[0].name)
            is_pairing &= other.name in keywords.HOLDER or all(
                part.name in other.key for link in (column, *people) for part in link.parts or [link]
            )
            if other.is_people or (is_pairing and other.name not in keywords.EVENTS):
                name = f"{other.name}.{column.name}" if inward[1:] else other.name
                found.append(OwnerPath(name, (), other if other.is_people else None, column, is_joint=True))
    return found


class _Pair(NamedTuple):
    """A sampled row, and the person that a path leads to from it."""

    row: dict[DraftColumn, str | None]
    person: dict[DraftColumn, str | None]
    name: frozenset[str]  # the words of the person's name
    contacts: dict[DraftColumn, str | None]


class PathEvidence:
    """Compares some of a source's rows with the people that they lead to."""

    def __init__(self, local: DuckDBPyConnection, draft: Draft, paths: Sequence[OwnerPath]) -> None:
        self._pairs = {path: _read_pairs(local, draft, path, path.people) for path in paths if path.people}

    def find_repeated(self, column: DraftColumn) -> OwnerPath | None:
        """Return the path to the person whose name or contact details the column repeats, if one fits."""

        def repeats(value: str, pair: _Pair) -> bool:
            others = (v for c, v in pair.contacts.items() if c is not column)
            return value in others or (bool(pair.name) and frozenset() < split_words(value) <= pair.name)

        found = self._find_paths(column, repeats, 0.5) if column.nature not in ("city", "postcode") else []
        return found[0] if found and all(self.agree(found[0], path) for path in found) else None

    def mentions_name(self, column: DraftColumn) -> bool:
        """True if the column's values often have the name of a person of their row in them."""
        return bool(self._find_paths(column, lambda value, pair: bool(split_words(value) & pair.name), 0.3))

    def repeats_place(self, column: DraftColumn) -> bool:
        """True if the column mostly has the city or the postcode of the row's customer, or the like."""
        found = self._find_paths(column, lambda value, pair: value in pair.person.values(), 0.6)
        return any(not path.is_staff for path in found)

    def agree(self, one: OwnerPath, other: OwnerPath) -> bool:
        """True if two paths lead from nearly every row to the same person."""
        if not one.people or one.people is not other.people:
            return False
        first, second = self._pairs[one], self._pairs[other]
        same = [first[row].person == second[row].person for row in first.keys() & second.keys()]
        return bool(same) and sum(same) >= 0.95 * len(same)

    def _find_paths(
        self, column: DraftColumn, test: Callable[[str, _Pair], bool], share: float
    ) -> list[OwnerPath]:
        """Return the paths along which this share of the column's values pass the test."""
        found = []
        for path, pairs in self._pairs.items():
            results = [test(value, pair) for pair in pairs.values() if (value := pair.row.get(column))]
            if results and sum(results) >= share * len(results):
                found.append(path)
        return found


def _read_pairs(local: DuckDBPyConnection, draft: Draft, path: OwnerPath, people: Draft) -> dict[int, _Pair]:
    """Return a sample of rows with their people, by the row's number. It has the same rows for every path."""
    own, theirs = ([c for c in d.columns.values() if c.sql != "NULL"] for d in (draft, people))
    joins = [
        f"JOIN {target.table} AS t{n + 1} ON "
        + " AND ".join(
            f"t{n + 1}.{target.columns[name].sql} = t{n}.{part.sql}"
            for name, part in zip(target.key, column.parts or [column], strict=False)
        )
        for n, (column, target) in enumerate(path.hops)
    ]
    is_own = people is draft and not joins  # the row is the person
    own = [] if is_own else own
    selected = [*(f"own.{c.sql}" for c in own), *(f"theirs.{c.sql}" for c in theirs)]
    rows = local.execute(f"""
        SELECT _row, {", ".join(selected)}
        FROM (
            SELECT t0.rowid AS _row, min(t{len(joins)}.rowid) AS _person
            FROM {draft.table} AS t0 {" ".join(joins)}
            WHERE t0.rowid IN (SELECT rowid FROM {draft.table} ORDER BY hash(rowid) LIMIT {_COMPARED_ROWS})
            GROUP BY 1
        )
        JOIN {draft.table} AS own ON own.rowid = _row JOIN {people.table} AS theirs ON theirs.rowid = _person
    """).fetchall()
    names, contacts = ([c for c in theirs if c.nature == nature] for nature in ("name", "contact"))
    pairs = {}
    for number, *values in rows:
        person = dict(zip(theirs, values[len(own) :], strict=True))
        name = split_words(" ".join(filter(None, map(person.get, names))))
        row = person if is_own else dict(zip(own, values, strict=False))
        pairs[number] = _Pair(row, person, name, {c: person[c] for c in contacts})
    return pairs
