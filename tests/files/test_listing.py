import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pydantic import ValidationError

from entrepot.errors import ProjectError, SourceError
from entrepot.extract import files
from entrepot.extract.files import StillGrowing, folders


def test_a_name_gives_the_time_in_the_sources_zone_the_part_and_the_number(inbox):
    inbox.put("in/s_new_york_20261002_007.csv", "in/s_metz_2026-10-01T153000_12.CSV", "in/s_x_2026-10_1.csv")
    found = inbox.deliveries("in/s_{part}_{date}_{seq}.csv", timezone="Europe/Paris")
    assert [(d.at, d.part, d.number) for d in found] == [
        (datetime(2026, 10, 1, 13, 30, tzinfo=UTC), "metz", 12),
        (datetime(2026, 10, 1, 22, tzinfo=UTC), "new_york", 7),
    ]


def test_with_no_date_files_come_by_modification_time_and_then_name(inbox):
    for name, moment in (("c.csv", 100), ("b.csv", 200), ("a.csv", 200)):
        os.utime(inbox.put(f"in/{name}"), (moment, moment))
    found = [(d.name, d.at.timestamp()) for d in inbox.deliveries("in/*.csv")]
    assert found == [("c.csv", 100), ("a.csv", 200), ("b.csv", 200)]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("in/a.csv", ["a.csv"]),
        ("./in/../in/*.csv", ["a.csv"]),
        ("in/*/a.csv", ["x/a.csv"]),
        ("in/**/a.csv", ["a.csv", "x/a.csv", "x/y (1)/a.csv"]),
        ("in/x/**", ["a.csv", "x.csv", "y (1)/a.csv"]),
        ("in/{part}/{part}.csv", ["x/x.csv"]),
        ("${DROP}/x/y (1)/a.csv", ["a.csv"]),
        ("nowhere/*.csv", []),
    ],
)
def test_a_name_starts_where_its_pattern_varies(inbox, monkeypatch, pattern, names):
    inbox.put("in/a.csv", "in/x/a.csv", "in/x/x.csv", "in/x/y (1)/a.csv", "in/.old/a.csv")
    (inbox.folder / "in/x/loop").symlink_to("..")
    (inbox.folder / "in/gone.csv").symlink_to("nothing")
    monkeypatch.setenv("DROP", str(inbox.folder / "in"))
    assert sorted(inbox.names(pattern)) == names


def test_a_wildcard_takes_no_digits_of_a_date_or_a_number(inbox):
    inbox.put("a/till9_20261001_final.csv", "a/120261001.csv", "b/x123.csv")
    assert inbox.names("a/*{date}*.csv") == ["till9_20261001_final.csv"]
    assert [delivery.number for delivery in inbox.deliveries("b/*{seq}.csv")] == [123]


def test_accents_in_a_name_match_however_the_disk_stores_them(inbox):
    inbox.put("in/cafe\u0301_1.csv")
    assert inbox.take("in/café_*.csv") == {"café_1.csv": [("1", "a")]}


def test_an_impossible_date_fails_the_source_once_the_other_files_have_come(inbox):
    inbox.put("in/2026-02-30.csv", "in/00010101.csv", "in/2026-02-28.csv")
    deliveries = inbox.deliveries("in/{date}.csv", timezone="Asia/Tokyo")
    assert next(deliveries).name == "2026-02-28.csv"
    with pytest.raises(SourceError, match=r"date does not exist\. The same holds for 1 other file\."):
        next(deliveries)


def test_deltas_are_changes_and_never_share_a_name_with_a_snapshot(inbox):
    def kinds(pattern, deltas):
        return {d.name: d.kind for d in inbox.deliveries(pattern, delta_files=deltas)}

    inbox.put("in/a.csv", "in/a_delta.csv", "in/d/a.csv")
    assert kinds("in/*.csv", "in/*_delta.csv") == {"a.csv": "snapshot", "a_delta.csv": "changes"}
    assert kinds("in/**/a.csv", "in/d/*.csv") == {"a.csv": "snapshot", "delta:a.csv": "changes"}


def test_a_file_that_was_taken_is_not_even_opened(inbox, monkeypatch):
    inbox.put("in/a.csv")
    inbox.take("in/*")
    monkeypatch.setattr(folders.Disk, "fetch", None)
    assert inbox.names("in/*") == []


def test_a_rewrite_that_keeps_size_and_time_is_seen(inbox):
    before = inbox.put("in/a.csv").stat()
    inbox.take("in/*")
    os.utime(inbox.put("in/a.csv", content="id,v\n1,b\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert inbox.take("in/*") == {"a.csv": [("1", "b")]}


def test_a_moved_project_sees_the_same_names_and_digests(inbox):
    path = inbox.put("in/x/a.csv")
    inbox.take("in/*/*")
    path.touch()
    inbox.folder = inbox.folder.rename(inbox.folder.with_name("moved"))
    assert [(d.name, d.digest()) for d in inbox.deliveries("in/*/*")] == [
        ("x/a.csv", inbox.taken["x/a.csv"].digest)
    ]


def test_listing_imports_nothing_heavy():
    heavy = "{'pyarrow', 'fsspec', 'numpy', 'charset_normalizer', 'python_calamine'}"
    script = f"import sys, entrepot.extract.files; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_lock_files_and_partial_uploads_are_mentioned_and_not_taken(inbox):
    inbox.put("in/a.csv", "in/~$a.csv", "in/b.csv.filepart", "in/c.csv.part", "in/c.csv", "in/.d.csv.Xy12")
    assert inbox.names("in/*") == inbox.names("in/*.csv") == ["a.csv"]
    assert {note.split()[0] for note in inbox.notes} == {"~$a.csv", "b.csv.filepart", "c.csv.part"}


@pytest.mark.parametrize("change", [lambda path: path.write_text("id,v\n1,b\n"), lambda path: path.unlink()])
def test_a_file_that_changes_after_its_digest_is_left_for_later(inbox, change):
    path = inbox.put("in/a.csv")
    (delivery,) = inbox.deliveries("in/*")
    change(path)
    with pytest.raises(StillGrowing, match=r"a\.csv"):
        list(delivery.rows)


@pytest.mark.parametrize("start", ["id,v\n1,a\n", ""])
def test_a_file_that_grows_with_short_pauses_is_left_for_later(inbox, monkeypatch, start):
    monkeypatch.setattr(folders, "QUIET", 60)
    path = inbox.put("in/a.csv", content=start)
    (delivery,) = inbox.deliveries("in/*")
    monkeypatch.setattr(folders.time, "sleep", lambda _: path.write_text(start + "2,b\n"))
    with pytest.raises(StillGrowing):
        list(delivery.rows)


def test_an_old_file_is_not_waited_for(inbox, monkeypatch):
    os.utime(inbox.put("in/a.csv"), (100, 100))
    monkeypatch.setattr(folders, "QUIET", 60)
    monkeypatch.setattr(folders.time, "sleep", (waits := []).append)
    assert list(inbox.take("in/*")) == ["a.csv"] and sum(waits) < 0.1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_file_that_another_process_holds_open_waits_until_it_is_closed(inbox):
    with inbox.put("in/a.csv").open("a") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with writer, pytest.raises(StillGrowing):
        inbox.take("in/*")
    assert inbox.take("in/*") == {"a.csv": [("1", "a")]}


def test_settle_leaves_a_young_file_alone(inbox):
    inbox.put("in/young.csv")
    os.utime(inbox.put("in/old.csv"), (time.time() - 700,) * 2)
    assert inbox.names("in/*", settle="10 minutes") == ["old.csv"]
    assert "young.csv" in inbox.notes[0]


def test_a_file_that_cannot_be_opened_fails_the_source_after_the_others(inbox, monkeypatch):
    def opened(path, *arguments, real=Path.open, **options):  # root can open any file
        if path.name == "a.csv" and arguments == ("rb",):
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", opened)
    inbox.put("in/a.csv", "in/b.csv")
    with pytest.raises(SourceError, match=r"a\.csv: Permission denied"):
        inbox.take("in/*")
    assert list(inbox.taken) == ["b.csv"]


def test_files_that_no_source_matches_are_listed(inbox):
    inbox.put(
        "in/a_2026-10-01.csv", "in/a_1.10.2026.csv", "in/notes.txt", "in/~$x.xlsx", "in/done/old.csv", "b.csv"
    )
    assert files.list_unmatched_files(inbox.workspace("in/a_{date}.csv")) == [
        "in/a_1.10.2026.csv",
        "in/notes.txt",
    ]


def test_the_projects_own_files_are_no_strays(inbox):
    inbox.put("a.csv", "b.csv", "entrepot.toml", "warehouse.duckdb", "README.md", ".entrepot/x.parquet")
    assert files.list_unmatched_files(inbox.workspace("a*.csv")) == ["b.csv"]
    assert files.list_unmatched_files(inbox.workspace("${NOT_SET}/a.csv")) == []


def test_a_name_has_a_place_only_inside_the_inbox(inbox):
    workspace = inbox.workspace("in/**/*.csv", delta_files="deltas/*.tsv")

    def place(name):
        path = files.inbox_path(workspace, workspace.project.sources["things"], name)
        return path and path.relative_to(inbox.folder).as_posix()

    assert list(map(place, ["a.csv", "x/a.csv", "a.tsv", "delta:a.tsv"])) == [
        "in/a.csv",
        "in/x/a.csv",
        "deltas/a.tsv",
        "deltas/a.tsv",
    ]
    assert set(
        map(place, ["../a.csv", "/a.csv", "x/../../a.csv", "..\\a.csv", "a.txt", "~$a.csv", "a\0.csv"])
    ) == {None}


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"pattern": "in/{day}.csv"}, 'Did you mean "{date}"'),
        ({"pattern": "in/"}, r"in/\*.csv"),
        ({"pattern": "https://example.org/a.csv"}, "use url"),
        ({"encoding": "utf9"}, "not an encoding"),
        ({"delimiter": "::"}, "one ASCII character"),
        ({"delta_files": "d/{part}.csv"}, "both patterns"),
    ],
)
def test_a_wrong_setting_says_what_is_right(inbox, settings, told):
    with pytest.raises(ValidationError, match=told):
        inbox.workspace(**{"pattern": "in/*", **settings})


def test_an_unset_variable_is_named(inbox):
    with pytest.raises(ProjectError, match="NOT_SET"):
        inbox.names("${NOT_SET}/*.csv")


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        ("2026_10_01", {}),
        ("2026.10.01", {"locale": "en_US"}),
        ("01-10-2026", {"locale": "fr"}),
        ("01102026", {"date_order": "dmy"}),
        ("10.01.2026", {"date_order": "mdy"}),
    ],
)
def test_a_name_may_have_its_date_in_the_order_of_the_source(inbox, written, settings):
    inbox.put(f"in/a_{written}.csv")
    assert [str(d.at.date()) for d in inbox.deliveries("in/a_{date}.csv", **settings)] == ["2026-10-01"]


def test_the_order_of_a_date_in_a_name_is_never_guessed(inbox):
    inbox.put("in/a_01-10-2026.csv")
    with pytest.raises(SourceError, match="date_order"):
        inbox.names("in/a_{date}.csv")
