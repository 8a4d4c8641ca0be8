"""A first star: what happens becomes facts, and what they refer to becomes dimensions."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.project.star import DIMENSION_COLUMNS
from entrepot.proposal import words
from entrepot.proposal.drafts import Draft, DraftColumn
from entrepot.proposal.links import is_contact
from entrepot.staging.headers import column_name

Table = dict[str, Any]
_DEEPEST_PATH = 2


class StarDraft:
    def __init__(self, local: DuckDBPyConnection, drafts: Mapping[str, Draft]) -> None:
        self.local, self.drafts = local, drafts
        self.dimensions: dict[str, Table] = {}
        self._named: dict[str, str] = {}  # the dimension of each source
        referred = {link.target for draft in drafts.values() for link in draft.links}
        self._events = [draft for draft in drafts.values() if _is_event(draft, draft.name in referred)]
        lines = [
            d for d in drafts.values() if d not in self._events and self._header(d) and d.name not in referred
        ]
        self.facts = {draft.name: self._fact(draft) for draft in [*self._events, *lines]}
        for draft in drafts.values():
            if draft.name not in (*self.facts, *referred) and draft.values:
                self._dimension(draft)

    def _header(self, draft: Draft) -> DraftColumn | None:
        """The reference from a line to the order that it belongs to."""
        events = [event.name for event in self._events if event is not draft]
        found = (link for link in draft.links if link.target in events and "subject" not in draft.settings)
        return next(found, None)

    def _fact(self, draft: Draft) -> Table:
        if draft.delivery == "snapshot":
            by_line = any("line_number" in column.settings for column in draft.columns.values())
            draft.settings["absent"] = "deleted" if by_line else "kept"
            if by_line:
                draft.doubts.append(
                    "Each new file replaces all the rows of the one before. If it has only the latest "
                    "rows, put its date in its name, and run init again."
                )
        times = [column.name for column in _times(draft)]
        roles = dict(self._roles(draft, "", set()))
        if header := self._header(draft):
            above = self.drafts[str(header.target)]
            times = times or [f"{header.name}.{_times(above)[0].name}"]
            roles = dict(self._roles(above, f"{header.name}.", set(roles))) | roles
        measures = [column for column in draft.values if _is_measure(column)]
        labels = [c for c in draft.values if not (c in measures or c.is_moment or c.kind == "json")]
        labels = [c for c in labels if not c.target or c.target in [event.name for event in self._events]]
        flat = self._flat(draft, labels)
        for key, attributes in flat.items():
            heads = sorted((c.name.split("_")[0] for c in attributes), key=lambda w: w not in words.THINGS)
            title = words.stem(key.name) or next(iter(heads), key.name)
            name = column_name(title, {"date", *roles, *self.dimensions, *map(words.singular, self.drafts)})
            self.dimensions[name] = {"from": draft.name, "key": key.name, **_history(attributes, {})}
            roles[name] = key.name
            labels = [column for column in labels if column is not key and column not in attributes]
        if ticket := self._ticket(draft, list(flat)):
            name = column_name(words.stem(ticket[0]), {"date", *roles, *self.dimensions})
            self.dimensions[name] = {"from": draft.name, "key": ticket}
            roles[name] = {"key": ticket}
        return {
            "from": draft.name,
            "at": times[0],
            "dimensions": roles,
            "dates": [name for name in times[1:] if name not in ("date", *roles)],
            "degenerate": [
                c.name for c in labels if not (is_contact(c) or {"personal", "subject"} & c.settings.keys())
            ],
            "measures": [column.name for column in measures],
        }

    def _roles(self, draft: Draft, path: str, taken: set[str]) -> Iterator[tuple[str, str | Table]]:
        for link in draft.links:
            if (target := self.drafts[str(link.target)]) not in self._events and target is not draft:
                dimension, role = self._dimension(target), words.stem(link.name)
                role = role or dimension
                if role not in (*taken, "date"):
                    taken.add(role)
                    key = path + link.name
                    yield role, key if role == dimension else {"dimension": dimension, "key": key}

    def _dimension(self, draft: Draft) -> str:
        if draft.name not in self._named:
            name = self._named[draft.name] = column_name(
                words.singular(draft.name), {"date", *self.dimensions}
            )
            own = [column for column in draft.values if not column.target]
            looked_up = dict(self._labels(draft, "", {*draft.columns, *DIMENSION_COLUMNS}))
            self.dimensions[name] = {"from": draft.name, **_history(own, looked_up)}
            if any(part in DIMENSION_COLUMNS for part in draft.key):
                self.dimensions[name]["key"] = [_renamed(part) for part in draft.key]
        return self._named[draft.name]

    def _labels(self, draft: Draft, path: str, taken: set[str]) -> Iterator[tuple[str, str]]:
        """The names of what a source refers to, and of what those refer to."""
        for link in draft.links if path.count(".") < _DEEPEST_PATH else ():
            target = self.drafts[str(link.target)]
            label = next((column for column in target.values if column.name in words.LABEL), None)
            if target is not draft and "subject" not in target.settings:
                if label:
                    taken.add(name := column_name(words.stem(link.name) or link.name, taken))
                    yield name, f"{path}{link.name}.{label.name}"
                yield from self._labels(target, f"{path}{link.name}.", taken)

    def _flat(self, draft: Draft, labels: list[DraftColumn]) -> dict[DraftColumn, list[DraftColumn]]:
        """The things that a flat export describes again in every row: each key, with its attributes."""
        own = [draft.columns[name] for name in draft.key if len(draft.key) > 1]
        free = [c for c in [*own, *labels] if not c.target and c.filled and c.kind in ("text", "integer")]
        free = [c for c in free if c.name not in words.EVENTS and c.name not in words.ORDINAL]
        keys = [c for c in free if words.is_code(c.name) and not (c.name in words.POSTCODE or is_contact(c))]
        for column in free:  # a thing with no code goes by its name
            thing = column.name.split("_")[0]
            bare = column.name == thing or column.name.removeprefix(thing) in words.LABEL
            if (
                thing in words.THINGS
                and bare
                and not any(self._describes(draft, column, key) for key in keys)
            ):
                keys.append(column)
        found: dict[DraftColumn, list[DraftColumn]] = {key: [] for key in keys}
        for column in (column for column in labels if column not in keys and not column.target):
            owners = [key for key in keys if self._describes(draft, column, key)]
            if owners:
                found[min(owners, key=lambda key: (not _same_prefix(column, key), key.distinct))].append(
                    column
                )
        return {key: own for key, own in found.items() if own or key.name in words.THINGS}

    def _ticket(self, draft: Draft, things: list[DraftColumn]) -> list[str]:
        """An order's number with what its lines share (the branch, the customer), if that is several."""
        codes = (
            c for c in draft.columns.values() if words.is_code(c.name) and c not in things and not c.target
        )
        order = next((column for column in codes if words.stem(column.name) in words.EVENTS), None)
        if order is None:
            return []
        pairs = "SELECT count(DISTINCT ({}, {})) <= 0.7 * count(*) FROM {}"
        shared = [
            c
            for c in things
            if self.local.execute(pairs.format(order.raw, c.raw, draft.table)).fetchall()[0][0]
        ]
        return [column.name for column in (order, *shared)] if len(shared) > 1 else []

    def _describes(self, draft: Draft, column: DraftColumn, key: DraftColumn) -> bool:
        if _same_prefix(column, key):
            return True
        other_thing = column.name in words.THINGS and key.name in words.THINGS
        if other_thing or column.distinct < 2 or key.distinct > key.filled * 0.7:
            return False
        pairs = (
            f"SELECT count(DISTINCT ({key.raw}, {column.raw})) FROM {draft.table} WHERE {key.raw} NOT NULL"
        )
        return bool(self.local.execute(pairs).fetchall()[0][0] == key.distinct)


def _same_prefix(column: DraftColumn, key: DraftColumn) -> bool:
    thing = words.stem(key.name).split("_")[0]
    joined = re.fullmatch(rf"{re.escape(thing)}[ns]?(name|naam)", column.name)
    return bool(thing) and (thing in column.name.split("_") or bool(joined))


def _times(draft: Draft) -> list[DraftColumn]:
    """The time at which a row happened comes first."""
    columns = [*draft.values, *(draft.columns[name] for name in draft.key)]
    found = [c for c in columns if c.is_moment and c.name not in words.BIRTH]
    return sorted(found, key=lambda c: (c.name in words.CHANGE_TIME, c.filled < draft.rows))


def _is_measure(column: DraftColumn) -> bool:
    coded = words.is_code(column.name) or column.name in words.ORDINAL or column.target
    return (column.is_number and not coded and "line_number" not in column.settings) or (
        column.kind == "decimal" and not column.target
    )


def _is_event(draft: Draft, referred: bool) -> bool:
    if "subject" in draft.settings or not _times(draft):
        return False
    if draft.name in words.EVENTS or draft.delivery == "partition":
        return True
    figures = any(_is_measure(c) and (c.kind != "integer" or c.name in words.QUANTITY) for c in draft.values)
    return figures and not referred and draft.name not in words.THINGS and draft.name not in words.LISTS


def _history(columns: list[DraftColumn], looked_up: dict[str, str]) -> Table:
    """Names are overwritten and the rest is tracked. Reports have no need of addresses."""
    shown = [c for c in columns if c.kind != "json" and not (is_contact(c) and "personal" in c.settings)]
    latest = [
        c for c in shown if c.name in words.LABEL or c.name in words.GIVEN_NAME or "personal" in c.settings
    ]
    return {
        "track": [
            *(_renamed(c.name) for c in shown if c not in latest),
            *({n: p} for n, p in looked_up.items()),
        ],
        "overwrite": [_renamed(column.name) for column in latest],
    }


def _renamed(name: str) -> str | dict[str, str]:
    return {f"source_{name}": name} if name in DIMENSION_COLUMNS else name
