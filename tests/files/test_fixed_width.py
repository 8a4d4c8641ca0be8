"""Fixed-width files, files of several record types, and positions in files with no header."""

from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from entrepot.extract.files import lines
from tests.files.conftest import project_of

PEOPLE = {
    "id": {"width": 3},
    "name": {"width": 8},
    "city": {"width": 7},
    "n": {"type": "integer", "width": 4},
}
PLACES = {name: PEOPLE[name] for name in ("id", "name", "city")}
ROWS = [("1", "Zoé", "Metz", "12"), ("2", "Bob", "Nancy", "7"), ("3", "Éloïse", "Toul", "1234")]


def by_characters(rows, end="\n"):
    return "".join(f"{id:3}{name:8}{city:7}{n:>4}{end}" for id, name, city, n in rows)


def by_bytes(rows, encoding="utf-8"):
    cells = ([cell.encode(encoding) for cell in row] for row in rows)
    return b"".join(b"%-3b%-8b%-7b%4b\n" % tuple(row) for row in cells)


@pytest.mark.parametrize(
    "content",
    [
        by_characters(ROWS),
        by_characters(ROWS, "\r\n"),
        by_characters(ROWS, "\r"),
        by_characters(ROWS, "   \n") + "\x1a",
        by_characters(ROWS).rstrip(),
        by_characters(ROWS).encode("utf-8-sig"),
        by_characters(ROWS).encode("utf-16"),
        by_characters(ROWS).encode("cp1252"),
        by_bytes(ROWS),
    ],
    ids=range(9),
)
def test_columns_are_cut_out_however_the_text_is_saved(read, content):
    table = read(content, PEOPLE)
    assert (table.rows, table.lines, table.problems) == (ROWS, [1, 2, 3], {})


def test_bytes_are_those_of_the_files_encoding(read):
    rows = [("1", "山田", "東京", "5"), ("2", "Bob", "大阪市", "6")]
    assert read(by_bytes(rows, "shift_jis"), PEOPLE, encoding="shift_jis").rows == rows


@pytest.mark.parametrize(
    "content", ["1  Zoé     Metz\n2  Bob     Toul\n3  Al", "1  Zoé    Metz\n2  Bob     Toul\n3  Al"]
)
def test_the_unit_of_widths_is_found_in_lines_that_lost_their_padding(read, content):
    assert read(content, PLACES).rows == [("1", "Zoé", "Metz"), ("2", "Bob", "Toul"), ("3", "Al", "")]


def test_a_unit_that_nothing_shows_is_asked_for(read, refusal):
    assert "width_unit" in refusal("1  Françoisex", PLACES)
    assert read("1  Françoisex", PLACES, width_unit="bytes").rows == [("1", "Françoi", "sex")]
    assert read("1  Françoisex", PLACES, width_unit="characters").rows == [("1", "François", "ex")]


def test_a_line_that_does_not_fit_the_widths_is_a_bad_row(read):
    good = "1  Ann     Metz     12"
    table = read(
        "\n".join([good, "", good + "3", good[:-1], "1\tAnn\tMetz", good[:15], good[:18] + "7"]), PEOPLE
    )
    assert table.lines == [1, 3, 4, 5, 6, 7]
    assert {line: problem[:21] for line, problem in table.problems.items()} == {
        3: "the line goes on past",
        4: "the line ends in the ",
        5: "the line has a tab in",
    }
    assert table.texts[3] == good + "3"
    assert table.rows[-2:] == [("1", "Ann", "Metz", ""), ("1", "Ann", "Metz", "7")]
    assert not read(good + " more", PEOPLE, line_width=30).problems


def test_columns_may_leave_gaps_and_overlap(read):
    columns = {"id": {"start": 3, "width": 4}, "year": {"start": 3, "width": 2}, "v": {"width": 1}}
    assert read("xx2601a", columns).rows == [("2601", "26", "a")]


def test_a_header_is_skipped_with_its_title_and_ruler_and_a_footer_on_request(read):
    content = "Report\n\nID NAME    CITY\n-- ------- ----\n1  Ann     Metz\n1 row\n\n"
    table = read(content, PLACES, footer_rows=1)
    assert (table.rows, table.lines) == ([("1", "Ann", "Metz")], [5])
    assert read("Nr Nom\n1  Ann", PLACES, header_rows=1).rows == [("1", "Ann", "")]


def test_implied_decimals_and_signs(read):
    columns = {"id": {"width": 1}, "v": {"type": "decimal(9,2)", "width": 7, "implied_decimals": 2}}
    given = ["0012345", "      5", "-000120", "000120-", "001234N", "001234{", "  12.50", "", "    n/a"]
    content = "".join(f"a{cell}\n" for cell in given)
    assert read(content, columns)["v"] == [
        "123.45",
        "0.05",
        "-1.20",
        "-1.20",
        "-123.45",
        "123.40",
        "12.50",
        "",
        "n/a",
    ]
    assert read("a0012345", columns, locale="fr")["v"] == ["123,45"]


@pytest.mark.parametrize(
    ("columns", "settings", "said"),
    [
        ({"id": {"width": 2}, "v": "text"}, {}, "Give it a width"),
        ({"id": {"start": 2}}, {}, "Give each column a width"),
        ({"id": {"width": 2}}, {"format": "csv"}, "only in fixed-width"),
        ({"id": {"width": 2}}, {"record_type": {"position": 1, "values": "A"}}, "with start"),
        ("id", {"record_type": {"values": "A"}}, "Say where the type is"),
        ("id", {"partial_updates": True}, 'delivery = "changes"'),
        ("id v", {"layouts": {"a": {"files": "inbox/*"}}}, "Another layout has this pattern"),
        (
            "id v",
            {"layouts": {"a": {"files": "a", "delivery": "changes", "sequence": "v"}}},
            "stored as a value",
        ),
        ("id v", {"layouts": {"a": {"files": "a", "columns": {"w": {}}}}}, "not a column of these files"),
    ],
)
def test_settings_that_cannot_work_are_refused(columns, settings, said):
    with pytest.raises(ValidationError, match=said):
        project_of(columns, **settings)


# Record types

MIXED = 'H|2026\nA|1|x\nB|7|"two\nlines"|z\n\nA|2|"y|\nmore"\nQ|secret\nB|8|"stray|z\nA|3|"w"\nT|5\n'


def typed(values, **place):
    return {"record_type": {"values": values, "skip": ["A", "B", "H", "T"], **(place or {"position": 1})}}


@pytest.mark.parametrize("block", [1, 1 << 22])
def test_each_type_of_a_delimited_file_has_its_own_fields_and_the_files_lines(read, monkeypatch, block):
    monkeypatch.setattr(lines, "_BLOCK", block)
    monkeypatch.setattr("entrepot.extract.files.decoding.BLOCK", min(block + 6, 1 << 20))
    table = read(MIXED, "id v", **typed("A"))
    assert table.rows == [("A", "1", "x"), ("A", "2", "y|\nmore"), ("A", "3", "w"), (None, None, None)]
    assert (table.lines, list(table.problems), table.texts) == ([2, 6, 10, 8], [8], {})
    table = read(MIXED, "id v w", **typed("B"))
    assert (table.rows[0], table.lines) == (("B", "7", "two\nlines", "z"), [3, 9, 8])
    assert table.texts == {9: 'B|8|"stray|z'}


def test_a_file_with_no_record_of_the_type_has_no_rows(read):
    table = read("H;1\nT;1\n", "id v", **typed("A"))
    assert (table.names, table.rows) == (["", "id", "v"], [])
    assert read("H\nT\n", PLACES, **typed("A", start=1)).rows == []
    table = read('[{"t": "B", "w": 1}]', "id v", "a.json", **typed("A", column="t"))
    assert (table.names, table.rows) == (["id", "v"], [])


def test_types_are_also_told_apart_by_a_named_field(read):
    content = '<all><r t="A"><id>1</id></r>\n<r t="B"><id>2</id><w>secret</w></r>\n<r><id>3</id></r></all>'
    table = read(content, "id", "a.xml", **typed("A", column="t"))
    assert (table.names, table.rows, list(table.problems)) == (["t", "id"], [("A", "1"), (None, None)], [3])


def test_records_that_share_a_line_are_counted_across_types(read):
    content = '<all><r t="B"><w><x>secret</x></w></r><r t="A"><id>1</id></r><r t="B"/><r t="A" id="2"/></all>'
    table = read(content, "id", "a.xml", records="r", **typed("A", column="t"))
    assert (table.rows, table.lines) == ([("A", "1"), ("A", "2")], [2, 4])


WIRE = """
    [sources.people]
    files = "inbox/wire_{date}.txt"
    delivery = "changes"
    key = "id"
    subject = true
    record_type = { start = 1, values = "P", skip = "H" }
    columns.id = { start = 2, width = 2 }
    columns.name = { width = 6, personal = true }
    columns.mail = { width = 6, pseudonymise = true }

    [sources.fees]
    files = "inbox/wire_{date}.txt"
    delivery = "changes"
    key = "id"
    record_type = { start = 1, values = "F" }
    columns.id = { start = 2, width = 2 }
    columns.amount = { type = "decimal(6,3)", width = 6, implied_decimals = 3 }
"""


def raw_text(site, source):
    files = (site.folder / ".entrepot" / "raw" / source).glob("*.parquet")
    return str([pq.read_table(file).to_pylist() for file in files])


@pytest.mark.slow
def test_a_line_that_no_source_takes_stops_the_file_until_one_does(site):
    site.project(WIRE).deliver("wire_2026-01-01.txt", "H\nPp1Ursulau@x.fr\nFf1001234\nXx1Ursula\n")
    site.run()
    assert site.statuses() == ["rejected", "rejected"]
    assert site.rows("SELECT DISTINCT line FROM audit.errors") == [(4,)]
    assert "Ursula" not in raw_text(site, "fees")
    assert "u@x.fr" not in raw_text(site, "people")

    other = '[sources.x]\nfiles = "inbox/wire_{date}.txt"\ndelivery = "changes"\nkey = "id"\nline_width = 9\n'
    site.edit(
        "[sources.fees]",
        other + 'record_type = { start = 1, values = "X" }\ncolumns.id.width = 3\n[sources.fees]',
    )
    site.run()
    assert site.statuses() == ["loaded"] * 3
    assert site.rows("SELECT id, amount FROM latest.fees") == [("f1", Decimal("1.234"))]
    assert site.rows("SELECT id, name FROM latest.people") == [("p1", "Ursula")]

    assert site.cli("erase", "people", "p1", "--yes").code == 0
    assert "Ursula" not in "".join(raw_text(site, name) for name in ("people", "fees", "x"))


@pytest.mark.slow
def test_drop_and_pseudonymise_apply_to_a_record_type(site):
    site.project("""
        [sources.people]
        files = "inbox/feed.csv"
        delivery = "snapshot"
        key = "id"
        subject = true
        record_type = { position = 1, values = "P", skip = "X" }
        footer_rows = 1
        unnamed = ["type", "id", "card", "mail"]
        drop = ["card", "type"]
        columns = { id = "text", mail.pseudonymise = true }
    """)
    assert site.load("feed.csv", "P,p1,4111,u@x.fr\nX,other\nP,p2,4222,v@x.fr\n3 rows\n").good == 2
    stored = raw_text(site, "people")
    assert [text for text in ("'p2'", "'4111'", "@", "other") if text in stored] == ["'p2'"]


# Positions


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ('id = "text", a = "text", b.position = 4', ("1", "2", "4")),
        ('id.position = 2, a = "text", b.position = 5', ("2", "3", "5")),
        ('id.position = 4, a.position = 1, b = "text"', ("4", "1", "5")),
    ],
)
def test_a_column_with_no_position_follows_those_before_it(site, columns, row):
    site.project(f"""
        [sources.s]
        files = "inbox/s.csv"
        delivery = "snapshot"
        key = "id"
        header_rows = 0
        columns = {{ {columns} }}
    """)
    assert site.load("s.csv", "1,2,3,4,5").status == "loaded"
    assert site.rows("SELECT id, a, b FROM latest.s") == [row]


def test_fields_that_no_position_accounts_for_are_refused(refusal):
    assert "3 fields, for 2 names" in refusal("1,2,3", {"id": {"position": 1}, "v": "text"}, header_rows=0)
