import random

import pytest
from capture.logs import UNAVAILABLE, event, from_files, history, latest, lines, versions
from kit import Site

pytestmark = pytest.mark.slow

COLUMNS = (
    'id = "integer"\nname = { type = "text", max_length = 5 }\nbody = { type = "text", required = true }'
)


def bodies(site):
    return versions(site, "id, name, body")


@pytest.mark.parametrize("together", [True, False])
def test_an_unsent_value_carries_over_and_satisfies_required(site, together):
    from_files(site, COLUMNS)
    events = [event("c", 1, id=1, name="a", body="long")]
    events += [event("u", n, id=1, name=name, body=UNAVAILABLE) for n, name in enumerate("bcd", start=2)]
    for number, chosen in enumerate([events] if together else [[e] for e in events]):
        assert site.load(f"{number}.jsonl", lines(*chosen)).errors == 0
    assert bodies(site) == [(1, name, "long", name == "d") for name in "abcd"]


@pytest.mark.sample
def test_a_real_null_stays_null_and_is_what_carries_over(site):
    from_files(site, 'id = "integer"\nname = "text"\nbody = "text"')
    sent = [("a", "long"), ("b", None), ("c", UNAVAILABLE)]
    site.load(
        "a.jsonl", lines(*(event("u", n, id=1, name=a, body=b) for n, (a, b) in enumerate(sent, start=1)))
    )
    assert bodies(site) == [(1, "a", "long", False), (1, "b", None, False), (1, "c", None, True)]


@pytest.mark.parametrize("files", [[[0, 1, 2]], [[2], [1], [0]], [[0], [2], [1]]])
def test_unsent_values_follow_a_change_of_key(site, files):
    from_files(site, COLUMNS)
    events = [event("c", 1, id=1, name="a", body="long"), event("d", 2, before={"id": 1})]
    events.append(event("c", 2, id=9, name="a", body=UNAVAILABLE))
    for number, chosen in enumerate(files):
        site.load(f"{number}.jsonl", lines(*(events[n] for n in chosen)))
    assert bodies(site) == [(1, "a", "long", False), (9, "a", "long", True)]


def test_a_carried_value_is_worked_out_again_when_an_earlier_event_arrives_or_is_undone(site):
    from_files(site, COLUMNS)
    site.load("1.jsonl", lines(event("c", 1, id=1, name="a", body="old")))
    third = site.load("3.jsonl", lines(event("u", 3, id=1, name="c", body=UNAVAILABLE)))
    late = site.load("2.jsonl", lines(event("u", 2, id=1, name="b", body="new")))
    assert latest(site) == [(1, "c", "new")]
    then = site.warehouse.history("items", known_at=third.loaded_at)
    assert then["body"].to_pylist() == ["old", "old"]
    site.warehouse.undo(late.batch)
    assert bodies(site) == [(1, "a", "old", False), (1, "c", "old", True)]


def test_a_carried_value_is_worked_out_again_when_an_earlier_event_is_released(site):
    from_files(site, COLUMNS)
    first = event("c", 1, id=1, name="a", body="old"), event("u", 2, id=1, name="too long", body="new")
    assert site.load("1.jsonl", lines(*first, event("u", 3, id=1, name="c", body=UNAVAILABLE))).errors == 1
    site.load("2.jsonl", lines(event("u", 4, id=1, name="d", body=UNAVAILABLE)))
    site.edit("max_length = 5", "max_length = 9")
    site.run()
    assert [body for _, _, body, _ in bodies(site)] == ["old", "new", "new", "new"]


def written(chance):
    """A log with tied and falling times, and the versions that it leaves."""
    table, events, left = {}, [], []
    for lsn in range(1, 25):
        time, key, name = 1000 + lsn // 4 - chance.choice([0, 0, 2]), chance.randint(1, 3), f"n{lsn}"
        free, roll = [k for k in (1, 2, 3, 4) if k not in table], chance.random()
        sent = UNAVAILABLE if key in table and chance.random() < 0.7 else f"b{lsn}"
        op, body = "u" if key in table else "c", table[key] if sent == UNAVAILABLE else sent
        if roll > 0.95:
            table.clear()
            events.append(event("t", lsn, time))
            continue
        if key in table and roll < 0.4:
            del table[key]
            events.append(event("d", lsn, time, before={"id": key}))
            if roll < 0.1 or not free:
                continue
            op, key = "c", free[0]
        table[key] = body
        events.append(event(op, lsn, time, id=key, name=name, body=sent))
        left.append((key, name, body))
    return events, sorted(left, key=lambda version: version[0]), table


@pytest.mark.parametrize("seed", [1, 2])
def test_shuffled_and_repeated_events_end_in_one_history_which_a_replay_repeats(site, tmp_path, seed):
    chance = random.Random(seed)
    events, expected, table = written(chance)
    extra = 'satellites = { large = ["body"] }' if seed % 2 else ""
    in_order = from_files(Site(tmp_path / "in_order"), COLUMNS, extra)
    in_order.load("all.jsonl", lines(*events))
    assert latest(in_order, "id, body") == sorted(table.items())

    from_files(site, COLUMNS, extra)
    shuffled = chance.sample(events, len(events)) + chance.sample(events, 4)
    for number in range(3):
        site.deliver(f"{number}.jsonl", lines(*shuffled[number::3]))
    site.run()
    assert latest(site) == latest(in_order)
    if not any('"op": "t"' in text for text in events):  # a TRUNCATE's own time depends on the one before
        assert [row[:3] for row in history(site)] == expected
        assert history(site) == history(in_order)
    assert site.cli("verify", "--deep").code == 0
    before = history(site)
    site.warehouse.rebuild(vault=True)
    assert history(site) == before


def test_an_unsent_value_with_no_earlier_version_is_empty_and_mentioned(site):
    from_files(site, COLUMNS).deliver("1.jsonl", lines(event("u", 5, id=1, name="a", body=UNAVAILABLE)))
    assert "no earlier version is known of 1 row" in site.cli("run").err
    assert latest(site) == [(1, "a", None)]


def test_an_erased_value_is_not_carried_into_a_later_version(site):
    columns = 'id = "integer"\nname = "text"\nbody = { type = "text", personal = true }'
    from_files(site, columns, extra="subject = true")
    site.load("1.jsonl", lines(*(event("c", key, id=key, name="a", body=f"of {key}") for key in (1, 2))))
    site.load("2.jsonl", lines(*(event("u", 10 + key, id=key, name="b", body=UNAVAILABLE) for key in (1, 2))))
    assert site.cli("erase", "items", "1", "--yes").code == 0
    site.load("3.jsonl", lines(*(event("u", 20 + key, id=key, name="c", body=UNAVAILABLE) for key in (1, 2))))
    assert site.rows("SELECT body FROM history.items WHERE body IS NOT NULL") == [("of 2",)] * 3
