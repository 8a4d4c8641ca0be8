"""History by its definition: plain Python, no compression, no SQL, and no memory of the order of loading."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

GONE = None  # what a statement says of a key that did not exist
TICK = timedelta(microseconds=1)


@dataclass
class Delivery:
    number: int
    kind: str  # snapshot, changes or partition
    at: datetime
    part: str = ""
    statements: dict = field(default_factory=dict)  # (key, time, sequence): values, or GONE
    whole: bool = False  # it is a snapshot that is meant to have every key
    covers: bool = False  # every other key did not exist at its time
    silent: frozenset = frozenset()  # the keys of its bad rows
    name: str = ""  # of its file
    untimed: frozenset = frozenset()  # the statements that are deletions with no time of their own
    lists: frozenset = frozenset()  # (parent, time): its statements of that time are all the members

    @property
    def precedence(self):
        """The later delivery time wins. A delta follows its day's snapshot, and receipt breaks other ties."""
        return self.at, self.kind == "changes", self.number


def place_untimed_deletion(delivery, key):
    """A deletion with no time of its own follows whatever else its delivery says about its key."""
    others = [
        time + TICK for (k, time, _), said in delivery.statements.items() if k == key and said is not GONE
    ]
    statement = key, max([delivery.at, *others]), 0
    delivery.statements[statement] = GONE
    delivery.untimed |= {statement}


def follow_earlier_deliveries(standing):
    """It also follows what deliveries of lower precedence say about its key. Gives all, so placed."""
    placed = []
    for delivery in sorted(standing, key=lambda d: d.precedence):
        statements = dict(delivery.statements)
        for key, time, sequence in delivery.untimed:
            last = max((t for earlier in placed for k, t, _ in earlier.statements if k == key), default=time)
            if last > time:
                statements[key, last + TICK, sequence] = statements.pop((key, time, sequence))
        placed.append(replace(delivery, statements=statements))
    return placed


def replaces(new, old):
    """Whether a delivery withdraws an earlier one: a partition of its date, or its own earlier version."""
    if (new.kind, new.at, new.part) != (old.kind, old.at, old.part):
        return False
    return new.kind == "partition" or (new.name == old.name and not new.whole)


def history(standing, by_part=False, parent_of=None):
    """{(key, *values, from, to)} for the deliveries that stand.

    `parent_of(key, values)` says whose list it is in.
    """
    standing = follow_earlier_deliveries(standing)
    keys = {key for delivery in standing for key, _, _ in delivery.statements}
    versions = set()
    for key in keys:
        if by_part:
            parts = {
                d.part: _periods(_states(key, [e for e in standing if e.part == d.part])) for d in standing
            }
            states = _across_parts(parts)
        else:
            states = _states(key, standing, parent_of)
        versions |= {(key, *values, start, end) for values, start, end in _periods(states)}
    return versions


def _states(key, standing, parent_of=None):
    said = {}  # by instant: the winning values, and the precedence of their delivery
    for delivery in sorted(standing, key=lambda d: d.precedence):
        own = {(time, seq): values for (k, time, seq), values in delivery.statements.items() if k == key}
        if delivery.covers and key not in delivery.silent:
            own = {(delivery.at, 0): GONE} | own
        said |= {instant: (values, delivery.precedence) for instant, values in own.items()}
    states = {instant: values for instant, (values, _) in said.items()}
    for delivery in (d for d in standing if key not in d.silent):
        for parent, time in delivery.lists:
            # A list deletes a key that it lacks, if the key's last statement until then has it as a member.
            last = max((instant for instant in said if instant <= (time, 0)), default=None)
            values, precedence = said.get(last, (GONE, None))
            is_member = values is not GONE and parent_of(key, values) == parent
            if (
                is_member
                and not _is_listed(key, delivery, parent, time)
                and (last < (time, 0) or precedence < delivery.precedence)
                and not any(_repeats(other, (key, *last), parent, time) for other in standing)
            ):
                states[time, 0] = GONE
    return {time: states[time, sequence] for time, sequence in sorted(states)}  # the last one counts


def _is_listed(key, delivery, parent, time):
    only = [p for p, _ in delivery.lists].count(parent) == 1
    return any(k == key and (only or t == time) for k, t, _ in delivery.statements)


def _repeats(delivery, statement, parent, after):
    """Whether its one list of the parent is later and has this older row, which therefore never left."""
    if statement not in delivery.statements:
        return False
    times = [time for p, time in delivery.lists if p == parent]
    return len(times) == 1 and times[0] > after


def _periods(states):
    changes, before = [], GONE
    for time in sorted(states):
        if states[time] != before:
            before = states[time]
            changes.append((before, time))
    ends = [time for _, time in changes[1:]] + [None]
    return [
        (values, start, end)
        for (values, start), end in zip(changes, ends, strict=False)
        if values is not GONE
    ]


def _across_parts(parts):
    """A key is live while any part has it; the part that changed it last speaks."""
    states = {}
    for time in {edge for periods in parts.values() for _, *edges in periods for edge in edges if edge}:
        live = [
            (start, part, values)
            for part, periods in parts.items()
            for values, start, end in periods
            if start <= time and (end is None or time < end)
        ]
        states[time] = max(live, key=lambda found: found[:2])[2] if live else GONE
    return states


def project(versions, positions):
    """The history of some of the values alone."""
    by_key = {}
    for key, *values, start, end in versions:
        states = by_key.setdefault(key, {})
        states[start] = tuple(values[position] for position in positions)
        if end:
            states.setdefault(end, GONE)
    return {(key, *values, start, end) for key, s in by_key.items() for values, start, end in _periods(s)}
