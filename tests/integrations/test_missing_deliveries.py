from datetime import date, datetime, time, timedelta
from random import Random

import pytest
from kit import utc

from entrepot.commands.rhythm import DAY, find_gaps

MONDAY = date(2026, 10, 5)


def days(length, without=(), weekdays=range(7)):
    return [MONDAY + n * DAY for n in range(length) if n % 7 in weekdays and n not in without]


def missed(feed, today, lag=6):
    """The missing days, counted from MONDAY, at noon of `today`. Each file came `lag` hours into its day."""
    arrivals = {day: datetime.combine(day, time()) + timedelta(hours=lag) for day in feed}
    gaps = find_gaps(arrivals, datetime.combine(MONDAY + today * DAY, time(12)))
    return [(day - MONDAY).days for gap in gaps for day in gap.days]


@pytest.mark.parametrize(
    ("feed", "today", "expected"),
    [
        (days(10, without=[3]), 9, [3]),
        (days(14, without=[3, 9]), 13, [3, 9]),
        (days(30, without=range(20, 27)), 29, list(range(20, 27))),
        (days(10), 10, []),  # today's is only six hours late
        (days(10), 12, [10, 11]),
        (days(19, weekdays=range(5)), 21, []),
        (days(19, weekdays=range(5)), 22, [21]),
        (days(19, without=[14], weekdays=range(5)), 18, [14]),
        (days(13, weekdays=range(1, 6)), 15, []),
        (days(43, without=[28], weekdays=[0]), 43, [28]),
        (days(29, weekdays=[0]), 36, []),
        (days(29, weekdays=[0]), 37, [35]),
        ([*days(29, weekdays=[0]), MONDAY + 37 * DAY], 38, []),  # late, but there
        (days(6, without=[3]), 9, []),  # young
        (days(30, without=[10]), 29, []),  # long ago
        (days(10), 60, []),  # it has ended
    ],
)
def test_the_days_that_a_rhythm_misses(feed, today, expected):
    assert missed(feed, today) == expected


def test_the_usual_lag_is_allowed_for():
    assert (missed(days(10), 12, lag=54), missed(days(10), 13, lag=54)) == ([], [10])


def test_a_monthly_feed_misses_a_month():
    ends = [date(2026, month + 1, 1) - DAY for month in (3, 4, 5, 6, 7, 9)]
    assert missed(ends, 0) == [(date(2026, 8, 31) - MONDAY).days]
    assert (missed(ends[:5], -33), missed(ends[:5], -30)) == ([], [-35])


def test_a_backfill_misses_nothing():
    loaded = datetime(2027, 1, 4, 9)
    arrivals = dict.fromkeys(days(40, without=[30]), loaded)
    assert not [gap for later in range(0, 200, 3) for gap in find_gaps(arrivals, loaded + later * DAY)]


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7])
def test_irregular_feeds_raise_next_to_no_alarm(share):
    random = Random(1)
    feeds = [[day for day in days(90) if random.random() < share] for _ in range(100)]
    assert sum(bool(missed(feed, 90)) for feed in feeds) <= 1


SALES = """
    timezone = "Europe/London"
    [sources.sales]
    files = "inbox/{part}_{date}.csv"
    delivery = "changes"
    key = "id"
    columns = { id = "text" }
"""


@pytest.mark.slow
def test_a_missing_day_is_shown_and_told_once(site, endpoint):
    def deliver(shop, *numbers):
        for day in numbers:
            site.deliver(f"{shop}_2026-03-{day}.csv", f"id\n{shop}{day}", utc(f"2026-03-{day}"))

    def notes(now):
        site.now = utc(now)
        site.run()
        status = site.warehouse.status()
        assert status.exit_code == 0
        return status.notes

    site.project(f'notify.webhook = "{endpoint.url}"\n{SALES}')
    deliver("metz", *range(21, 31))  # the clocks change on the 29th
    deliver("nancy", *range(21, 30))
    assert notes("2026-03-30 06:00") == []
    gap = "sales is missing its delivery of 2026-03-30, for nancy. It usually delivers daily."
    deliver("metz", 31)
    assert notes("2026-03-31 19:00") == [gap]
    deliver("nancy", 31)
    assert notes("2026-03-31 20:00") == [gap]
    deliver("nancy", 30)
    assert notes("2026-03-31 21:00") == []
    (event,) = [event for body in endpoint.bodies for event in body["events"]]
    assert (event["event"], event["day"]) == ("missing", "2026-03-30")
    assert "nancy" not in repr(endpoint.bodies)


@pytest.mark.slow
def test_files_made_around_midnight_miss_no_day_and_freshness_decides_what_is_overdue(site):
    site.project(SALES.replace("{part}_{date}", "*"))
    for day in range(1, 11):
        made = utc(f"2026-01-{day:02} 23:50") + timedelta(minutes=20 * (day == 5))
        site.deliver(f"{day}.csv", f"id\n{day}", made)
    site.now = utc("2026-01-11 06:00")
    site.run()
    assert site.warehouse.status().notes == []
    site.now = utc("2026-01-14")
    assert "2026-01-11 to 2026-01-12" in site.warehouse.status().notes[0]
    site.edit("key =", 'freshness = "7 days"\nkey =')
    assert site.warehouse.status().notes == []
