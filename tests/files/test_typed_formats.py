"""Workbooks and Parquet, whose cells have types."""

import io
import struct
import sys
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from entrepot.extract.files import limits


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("cell", "text", "kind"),
    [
        (12.0, "12", "number"),
        (1.234, "1.234", "number"),
        (1234.5600000000004, "1234.56", "number"),
        (0.00000012, "0.00000012", "number"),
        (1234567890123456, "1234567890123456", "number"),
        (12345678901234.56, "12345678901234.56", "number"),
        (True, "true", "boolean"),
        (date(2026, 1, 31), "2026-01-31", "date"),
        (datetime(2026, 1, 31, 9, 5, 7), "2026-01-31T09:05:07", "timestamp"),
        (time(9, 5), "09:05:00", None),
        (timedelta(hours=30, seconds=1), "30:00:01", None),
        ("01400", "01400", None),
        ("#DIV/0!", "#DIV/0!", None),
    ],
)
def test_a_cell_is_spelled_exactly_and_its_type_is_told(read, cell, text, kind):
    table = read(workbook(s=[["id", "v"], ["a", cell]]))
    assert (table["v"], table.kinds.get("v")) == ([text], kind)


def test_only_text_with_digits_makes_a_typed_column_mixed(read):
    table = read(workbook(s=[["id", "v", "w"], ["a", 1.234, 1.234], ["b", ".", "1.234"]]))
    assert table.kinds == {"v": "number", "w": "mixed"}


def test_a_table_is_found_anywhere_on_its_sheet_and_keeps_its_row_numbers(read):
    rows = [[], [], [None, "Things"], [], [None, "ID", "V"], [None, 1, "a"], [None, " "], [None, 2, None]]
    table = read(workbook(s=rows))
    assert (table["ID"], table["V"], table.lines) == (["1", "2"], ["a", None], [6, 8])


def test_the_sheet_with_the_declared_columns_is_chosen(read):
    data = workbook(
        ["old"], notes=[["id of this export"]], old=[["id", "v"], [0, "x"]], now=[["id", "v"], [1, "a"]]
    )
    assert read(data).rows == [("1", "a")]
    assert read(data, sheet="Old").rows == read(data, sheet=2).rows == [("0", "x")]


def test_two_sheets_with_the_columns_are_refused_rather_than_one_lost(refusal):
    data = workbook(jan=[["id", "v"], [1, "a"]], feb=[["id", "v"], [2, "b"]])
    assert '"jan", "feb"' in refusal(data) and "sheet = " in refusal(data)
    assert 'Did you mean "feb"' in refusal(data, sheet="febr")


def test_a_sheet_has_footers_too(read):
    data = workbook(s=[["id", "v"], ["a", 1], ["b", 2], ["TOTAL", 3]])
    assert read(data).left_out == {4: "a total"}
    assert read(data, footer_rows=1)["id"] == ["a", "b"]


def test_a_formula_with_no_stored_result_is_not_read_as_empty(refusal):
    assert "never calculated" in refusal(workbook(s=[["id", "v"], [1, "=A2*2"]]))


def test_a_formula_with_no_result_does_no_harm_outside_the_table(read):
    rows = [["=TODAY()"], ["id", "v"], [1, 5], ["Total", "=SUM(B3:B3)"]]
    data = workbook(summary=[["=s!B4"]], s=rows)
    assert read(data, footer_rows=1).rows == [("1", "5")]


def test_the_zeros_that_a_library_stores_for_results_are_not_read(read, refusal):
    def written(*results):
        with xlsxwriter.Workbook(file := io.BytesIO()) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["id", "v"])
            for row, result in enumerate(results, start=1):
                sheet.write(row, 0, row)
                sheet.write_formula(row, 1, f"=A{row + 1}-1", None, result)
        return file.getvalue()

    assert "Row 2 has a formula that was never calculated" in refusal(written(0, 0))
    assert read(written(0, 1))["v"] == ["0", "1"]


def test_an_xlsx_whose_parts_are_named_in_lower_case_is_read(read):
    data = workbook(s=[["id", "v"], [1, "a"]]).replace(b"[Content_Types]", b"[content_types]")
    assert read(data).rows == [("1", "a")]


def test_a_damaged_or_empty_workbook_is_refused(refusal):
    data = workbook(s=[["id", "v"], [1, "a"]])
    assert "cut off" in refusal(data[:-200])
    assert "empty" in refusal(workbook(s=[]))
    assert "not an xlsx" in refusal(b"\xd0\xcf\x11\xe0" + bytes(2000))


def test_a_stray_cell_in_the_far_corner_is_refused_at_once(refusal):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "id"
    book.save(file := io.BytesIO())
    assert "limit" in refusal(file.getvalue())


def test_ods_is_read_with_its_errors(read):
    def cell(kind, value, shown=""):
        start = f'<table:table-cell office:value-type="{kind}" {value}>'
        return f"{start}<text:p>{shown}</text:p></table:table-cell>"

    rows = [
        cell("string", "", "id") + cell("string", "", "v"),
        cell("float", 'office:value="1"') + cell("date", 'office:date-value="2026-01-31"'),
        cell("float", 'office:value="2.5"')
        + cell("string", 'office:string-value="" calcext:value-type="error"', "#DIV/0!"),
    ]
    spaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as package:
        package.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        package.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        package.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="s">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert read(file.getvalue()).rows == [("1", "2026-01-31"), ("2.5", "#DIV/0!")]


def test_xls_is_read_with_its_errors(read):
    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def start(part):
        return record(0x809, struct.pack("<HH12x", 0x600, part))

    def book(offset):
        return start(5) + record(0x85, struct.pack("<IHBB1s", offset, 0, 1, 0, b"s")) + record(0xA)

    cells = [
        record(0x204, struct.pack("<HHHHB", 0, n, 0, len(t), 0) + t) for n, t in enumerate([b"id", b"v"])
    ]
    cells += [
        record(0x203, struct.pack("<HHHd", 1, 0, 0, 0.1 + 0.2)),
        record(0x205, struct.pack("<HHHBB", 1, 1, 0, 7, 1)),
    ]
    stream = (book(len(book(0))) + start(0x10) + b"".join(cells) + record(0xA)).ljust(4096, b"\0")

    def entry(name, kind, child, first, size):
        return struct.pack(
            "<64sHBBiii36xiQ",
            name.encode("utf-16-le"),
            2 * len(name) + 2,
            kind,
            1,
            -1,
            -1,
            child,
            first,
            size,
        )

    # A compound file: its header, the table of sectors, the directory, and the eight sectors of the stream.
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H6x10i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    sectors = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    data = header.ljust(512, b"\xff") + sectors.ljust(512, b"\xff") + directory.ljust(512, b"\0") + stream
    assert read(data).rows == [("0.3", "#DIV/0!")]


def test_a_text_file_that_is_only_called_xls_is_read_as_text(read):
    assert read("id\tv\n1\ta\n", name="things.xls").rows == [("1", "a")]


def test_parquet_types_are_spelled_exactly(read):
    moment = datetime(2026, 1, 31, 9, 5, 7, 120, UTC)
    columns = {
        "id": pa.array([2**62, None]),
        "price": pa.array([Decimal("12345678901234567.89"), None]),
        "share": pa.array([0.1, None], pa.float32()),
        "at": pa.array([moment, None], pa.timestamp("us", "Europe/Paris")),
        "day": pa.array([date(2026, 1, 31), None]),
        "kind": pa.array(["a", None]).dictionary_encode(),
        "to": pa.array([{"city": "Metz"}, None]),
        "tags": pa.array([[Decimal("1.50")], None]),
        "blob": pa.array([b"\xff", None]),
    }
    table = read(parquet(pa.table(columns)), "id to_city")
    assert dict(zip(table.names, table.rows[0], strict=True)) == {
        "id": "4611686018427387904",
        "price": "12345678901234567.89",
        "share": "0.1",
        "at": "2026-01-31 09:05:07.000120Z",
        "day": "2026-01-31",
        "kind": "a",
        "to.city": "Metz",
        "tags": "[1.50]",
        "blob": "/w==",
    }
    assert set(table.rows[1]) == {None} and table.lines == [1, 2]
    assert table.kinds == {
        "id": "number",
        "price": "number",
        "share": "number",
        "at": "timestamp",
        "day": "date",
    }


def test_a_list_in_parquet_is_a_child_source(read):
    data = parquet(pa.table({"id": [1, 2], "lines": [[{"v": "a"}, {"v": "b"}], []]}))
    assert read(data, records="lines").rows == [("a", "1"), ("b", "1")]


def test_empty_parquet_keeps_its_columns_and_cut_off_parquet_is_refused(read, refusal):
    data = parquet(pa.table({"id": [1], "v": [{"w": "a"}]}).slice(0, 0))
    assert (read(data).names, read(data).rows) == (["id", "v"], [])
    assert "cut off" in refusal(data[:-20])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
@pytest.mark.parametrize("fault", ["stray cell", "repeated text"])
def test_a_small_workbook_that_asks_for_much_memory_is_refused(read, refusal, monkeypatch, fault):
    monkeypatch.setattr(limits, "SHEET_MEMORY", 48 * limits.MIB)
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        book.add_worksheet("sound").write_row(0, 0, ["id", "v"])
        sheet = book.add_worksheet("huge")
        if fault == "stray cell":
            sheet.write("A1", "id")
            sheet.write("Z200000", "note")
        else:
            sheet.write_column(0, 0, ["terms " * 5000] * 3000)
    assert '"huge" needs more memory' in refusal(file.getvalue())
    assert read(file.getvalue(), sheet="sound").names == ["id", "v"]


def test_the_chunks_of_a_sheet_follow_the_size_of_its_texts(read, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 10_000)
    table = read(workbook(s=[["id", "v"], *([n, "x" * 1000] for n in range(500))]), footer_rows=0)
    assert table.chunks > 5 and table["id"] == list(map(str, range(500)))


@pytest.mark.parametrize("nest", [lambda text: text, lambda text: {"w": text}, lambda text: [text]])
def test_the_chunks_of_parquet_follow_the_decoded_size(read, monkeypatch, nest):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 100_000)
    values = [nest("short")] * 100 + [nest("terms " * 500)] * 900
    table = read(parquet(pa.table({"id": range(1000), "v": values})))
    assert 5 < table.chunks < 100 and table.lines == list(range(1, 1001))
    assert "terms " * 500 in table["v"][-1]
