import pytest
from kit import utc

from entrepot.errors import UsageError


def project(delivery, *settings, files="things_{date}.csv"):
    head = f'[sources.things]\nfiles = "inbox/{files}"\ndelivery = "{delivery}"\nkey = "id"'
    return "\n".join([head, 'columns = { id = "integer", v = { type = "integer", min = 0 } }', *settings, ""])


def table(keys, changed=0, bad=0):
    values = [-1] * bad + [2] * changed
    return "id,v\n" + "".join(f"{key},{values[n] if n < len(values) else 1}\n" for n, key in enumerate(keys))


@pytest.mark.parametrize(
    ("delivery", "before", "after", "status"),
    [
        ("snapshot", 100, table(range(100), changed=33), "loaded"),
        ("snapshot", 100, table(range(100), changed=34), "held"),
        ("snapshot", 100, table(range(134)), "held"),
        ("snapshot", 99, table(range(99), changed=99), "loaded"),
        ("snapshot", 10, table(range(5)), "loaded"),
        ("snapshot", 10, table(range(4)), "held"),
        ("snapshot", 5, table(range(1)), "loaded"),
        ("snapshot", 2, table([]), "held"),
        ("changes", 100, table(range(100, 400)), "loaded"),
        ("changes", 100, table(range(34), changed=34), "held"),
    ],
    ids=lambda value: value if not isinstance(value, str) or "\n" not in value else value.count("\n") - 1,
)
def test_too_much_change_is_held(site, delivery, before, after, status):
    site.project(project(delivery))
    site.load("things_2026-01-01.csv", table(range(before)))
    assert site.load("things_2026-01-02.csv", after).status == status


def test_a_redelivered_partition_is_measured_against_the_one_it_replaces(site):
    site.project(project("partition"))
    site.load("things_2026-01-01.csv", table(range(1000, 2000)))
    site.load("things_2026-01-02.csv", table(range(100)))
    assert site.load("things_2026-01-02.csv", table(range(60))).status == "held"
    assert site.load("things_2026-01-02.csv", table(range(300))).status == "loaded"
    assert site.statuses() == ["loaded", "replaced", "replaced", "loaded"]


@pytest.mark.parametrize(
    ("delivery", "second", "rows", "setting"),
    [
        ("snapshot", "things_20260101.csv", table(range(101)), "allow_renamed"),
        ("partition", "things_2026-01-02.csv", table([5]), "rows_move"),
        ("snapshot", "things_2099-01-01.csv", table(range(100)), "allow_future"),
    ],
    ids=lambda value: value[:20],
)
def test_a_hold_names_the_setting_that_settles_it(site, delivery, second, rows, setting):
    site.project(project(delivery))
    site.load("things_2026-01-01.csv", table(range(100)))
    batch = site.load(second, rows)
    assert batch.status == "held"
    assert f"{setting} = true" in batch.reason
    site.project(project(delivery, f"{setting} = true")).run()
    assert site.statuses() == ["loaded", "loaded"]


def test_a_held_batch_is_judged_again_when_its_source_loads_another(site):
    site.project(project("snapshot"))
    for day, changed in ((1, 0), (3, 50)):
        site.load(f"things_2026-01-0{day}.csv", table(range(100), changed))
    assert site.statuses() == ["loaded", "held"]
    site.load("things_2026-01-02.csv", table(range(100), changed=25))
    assert site.statuses() == ["loaded"] * 3


def test_a_held_batch_shows_what_it_would_change_and_leaves_the_warehouse_alone(site):
    site.project(project("snapshot"))
    site.load("things_2026-01-01.csv", table(range(10)))
    batch = site.load("things_2026-01-02.csv", table([0, 20], changed=1))
    assert (batch.status, batch.new, batch.changed, batch.deleted) == ("held", 1, 1, 9)
    shown = [tuple(row.values()) for row in site.warehouse.preview(batch.batch).to_pylist()]
    assert shown == [
        *(("deleted", key, 1) for key in range(1, 6)),
        ("was", 0, 1),
        ("changed", 0, 2),
        ("new", 20, 1),
    ]
    assert site.value("SELECT count(*) FROM vault.sat_things") == 10
    site.warehouse.approve(batch.batch)
    assert site.rows("SELECT * FROM latest.things ORDER BY id") == [(0, 2), (20, 1)]


@pytest.mark.parametrize(("bad", "status"), [(2, "loaded"), (3, "rejected")])
def test_quarantine_takes_one_percent(site, bad, status):
    site.project(project("changes", 'on_error = "quarantine"'))
    batch = site.load("things_2026-01-01.csv", table(range(200), bad=bad))
    assert (batch.status, batch.errors) == (status, bad)
    assert site.value("SELECT count(*) FROM latest.things") == (198 if status == "loaded" else 0)


def test_a_rejection_stops_nothing_else_and_cannot_be_approved(site):
    site.project(project("changes"))
    site.deliver("things_2026-01-01.csv", table([1, 2], bad=1))
    site.deliver("things_2026-01-02.csv", table([3]))
    assert site.run().exit_code == 3
    assert site.rows("SELECT id FROM latest.things") == [(3,)]
    with pytest.raises(UsageError, match="entrepot errors 1"):
        site.warehouse.approve(1)
    site.warehouse.discard(1)
    assert site.run().exit_code == 0


@pytest.mark.parametrize("delivery", ["snapshot", "changes", "partition"])
@pytest.mark.slow
def test_a_relaxed_rule_releases_quarantined_rows_from_the_raw_copy(site, delivery):
    site.project(project(delivery, 'on_error = "quarantine"', "max_errors = 5"))
    site.deliver("things_2026-01-01.csv", table([1, 2], bad=1) + "3,three\n")
    first = site.run().batches[0]
    (site.folder / "inbox" / "things_2026-01-01.csv").unlink()
    site.edit("min = 0", "min = -1, max = 0")  # a row that is loaded stays so, whatever the new rule says
    assert [(b.status, b.errors, b.new) for b in site.run().batches] == [("loaded", 1, 2)]
    for _ in range(2):
        assert site.rows("SELECT * FROM latest.things ORDER BY id") == [(1, -1), (2, 1)]
        assert site.warehouse.history("things", known_at=first.loaded_at)["id"].to_pylist() == [2]
        assert site.warehouse.errors(1)["line"].to_pylist() == [4]
        assert site.cli("verify").code == 0
        site.warehouse.rebuild(vault=True)


def test_a_snapshot_with_an_unreadable_key_deletes_nothing(site):
    site.project(project("snapshot", 'on_error = "quarantine"', "max_errors = 5"))
    site.load("things_2026-01-01.csv", table([1, 2, 3]))
    site.load("things_2026-01-02.csv", table([1, "x"], changed=1))
    assert site.rows("SELECT * FROM latest.things ORDER BY id") == [(1, 2), (2, 1), (3, 1)]


def test_a_rejected_file_is_read_afresh_once_a_setting_explains_it(site):
    site.project(project("snapshot"))
    assert site.load("things_2026-01-01.csv", "id~v\n1~2\n").status == "rejected"
    site.project(project("snapshot", 'delimiter = "~"')).run()
    assert site.statuses() == ["loaded"]
    assert site.rows("SELECT * FROM latest.things") == [(1, 2)]
    assert len(list((site.folder / ".entrepot").rglob("*.parquet"))) == 1


def test_a_file_is_taken_again_only_when_its_content_differs_from_the_last(site):
    site.project(project("snapshot", files="things.csv"))
    for changed in (0, 0, 1, 0):
        site.deliver("things.csv", table([1], changed))
        site.run()
    assert site.rows("SELECT v FROM history.things ORDER BY inscribed_from") == [(1,), (2,), (1,)]


@pytest.mark.parametrize("delivery", ["snapshot", "partition"])
def test_sibling_parts_never_delete_or_replace_each_other(site, delivery):
    site.project(project(delivery, files="things_{part}_{date}.csv"))
    site.load("things_north_2026-01-01.csv", table([1, 2]))
    site.load("things_south_2026-01-01.csv", table([3]))
    site.load("things_north_2026-01-01.csv", table([1]))
    assert site.rows("SELECT id FROM latest.things ORDER BY id") == [(1,), (3,)]


@pytest.mark.slow
def test_numbered_deliveries_wait_for_a_gap_and_keep_their_order_in_history(site):
    site.project(project("changes", files="things_{seq}.csv"))
    for number in (8, 10, 11):
        site.load(f"things_{number}.csv", f"id,v\n1,{number}\n")
    assert site.statuses() == ["loaded", "waiting", "waiting"]
    assert "number 9 has not come" in site.warehouse.status().stopped[1].reason
    site.load("things_9.csv", "id,v\n1,9\n")

    assert site.load("things_13.csv", "id,v\n1,13\n").status == "waiting"
    site.warehouse.approve(5)
    site.load("things_12.csv", "id,v\n1,12\n")
    assert site.statuses() == ["loaded"] * 6
    assert site.rows("SELECT v FROM history.things ORDER BY inscribed_from") == [(n,) for n in range(8, 14)]


def test_a_dry_run_foretells_every_pending_batch_and_writes_nothing(site):
    def files():
        return {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}

    site.project(project("snapshot"))
    for day, keys in ((1, range(10)), (2, range(11)), (3, range(2))):
        site.deliver(f"things_2026-01-0{day}.csv", table(keys))
        if day == 1:
            before = files()
            assert site.run(dry_run=True).batches[0].new == 10
            assert files() == before
            site.run()
    before = files()
    foretold = site.run(dry_run=True)
    assert files() == before
    assert foretold.samples[2].to_pylist() == [{"change": "new", "id": 10, "v": 1}]
    outcome = [(b.batch, b.status, b.new, b.deleted) for b in site.run().batches]
    assert [(b.batch, b.status, b.new, b.deleted) for b in foretold.batches] == outcome
    assert outcome == [(2, "loaded", 1, 0), (3, "held", 0, 9)]


def test_status_calls_a_source_stale_past_its_freshness(site):
    site.project(project("snapshot", 'freshness = "2 days"'))
    site.load("things_2026-01-01.csv", table([1]))
    for now, code in (("2026-01-02", 0), ("2026-01-04", 3)):
        site.now = utc(now)
        assert site.warehouse.status().exit_code == code


def test_a_partition_that_comes_again_with_earlier_times_counts_as_changed(site):
    site.project(project("partition", 'inscribed_at = "at"'))
    for value, hour in ((1, 10), (2, 9)):
        rows = "".join(f"{key},{value},2026-01-01T{hour:02}:00\n" for key in range(200))
        batch = site.load("things_2026-01-01.csv", "id,v,at\n" + rows)
    assert (batch.status, batch.new, batch.changed) == ("held", 0, 200)


def test_numbers_may_start_again_with_each_date(site):
    site.project(project("changes", files="{date}_{seq}.csv"))
    for day, number in ((1, 1), (1, 2), (2, 1), (2, 3)):
        site.load(f"2026-01-0{day}_{number}.csv", f"id,v\n1,{day}{number}\n")
    assert site.statuses()[-1] == "waiting"
    site.load("2026-01-02_2.csv", "id,v\n1,22\n")
    assert site.rows("SELECT v FROM history.things ORDER BY inscribed_from") == [
        (11,),
        (12,),
        (21,),
        (22,),
        (23,),
    ]


def test_a_deletion_that_the_batch_itself_makes_good_is_a_change(site):
    site.project(project("changes", 'sequence = "n"', 'deleted = { column = "gone" }'))
    site.load("things_2026-01-01.csv", "id,v,n,gone\n" + "".join(f"{key},1,1,\n" for key in range(6)))
    rows = "".join(f"{key},,1,yes\n{key},2,2,\n" for key in range(5))
    batch = site.load("things_2026-01-02.csv", f"id,v,n,gone\n{rows}5,,1,yes\n")
    assert (batch.status, batch.changed, batch.deleted) == ("loaded", 5, 1)


def test_a_part_is_the_same_in_any_letter_case(site):
    site.project(project("snapshot", files="{part}_{date}.csv"))
    site.load("lyon_2026-01-01.csv", table([1, 2]))
    assert site.load("Lyon_2026-01-02.csv", table([1])).deleted == 1


def test_what_a_run_prints_of_a_held_batch_has_no_personal_value(site):
    site.project(
        project("snapshot", "subject = true", 'drop = ["card_*"]').replace("min = 0", "personal = true")
    )
    site.deliver("things_2099-01-01.csv", "id,v,card_no\n7654321,1234567,1\n")
    for shown in (site.cli("run", "--dry-run").out, site.cli("run").out):
        assert ("(personal)" in shown, "7654321" in shown, "1234567" in shown) == (True, False, False)
    assert site.warehouse.batches()["notes"].to_pylist() == [None]
    assert "1234567" in site.cli("preview", "1").out


def test_a_rejected_batch_is_checked_again_beside_a_file_that_cannot_be_dated(site):
    source = '[sources.s]\nfiles = "inbox/s_{date}.csv"\ndelivery = "changes"\nkey = "id"\ncolumns.id = '
    assert site.project(source + '"integer"').load("s_2026-01-01.csv", "id\nx\n").status == "rejected"
    (site.folder / "inbox" / "s_2026-01-01.csv").rename(site.folder / "inbox" / "s_2026-13-45.csv")
    assert site.project(source + '"text"').cli("run").code == 1
    assert site.statuses() == ["loaded"]
