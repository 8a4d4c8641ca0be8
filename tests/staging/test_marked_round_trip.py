"""A marked workbook that comes back loads as its original would, but for the cells that were edited."""

import csv
import io
import json
import random
from datetime import date
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

AMOUNTS = ["1.234", "12.125", "7", "-0.5"]
NOTES = ["a", "", None, " b ", "007", "=1+1", "two\r\nlines", "_x000D_", "\x07", " ", "Total", "é" * 33_000]
COLUMNS = 'id = "text", n = "integer", amount = "decimal(10,3)", note = { optional = true, trim = false }'
HEADERS = ["id", "n", "amount", "note"]


def french(amount):
    return amount.replace(".", ",")


def as_csv(rows, chance, header=True, kind=()):
    writer = csv.writer(text := io.StringIO(), delimiter=";")
    writer.writerows([HEADERS] * header)
    for id, n, amount, note in rows:
        cells = [*kind, id, n, chance.choice([french(amount), "1.234"]), note, "extra"]
        writer.writerow(cells[: chance.choice([-1, -1, -1, -2, None]) if id != "k0" else -1])
    return text.getvalue()


def as_sheet(rows, chance):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in [["Report"], [], HEADERS]:
        sheet.append(row)
    for id, n, amount, note in rows:
        sheet.append([id, n, float(amount), date(2026, 1, 2) if note in ("=1+1", "\x07") else note])
    sheet.append(["Printed today"])
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_records(rows, chance):
    records = [dict(zip(HEADERS, (id, n, float(amount), note), strict=True)) for id, n, amount, note in rows]
    return [{k: v for k, v in r.items() if k != "note" or chance.random() < 0.7} for r in records]


def as_lines(rows, chance):
    return "\n".join([*map(json.dumps, as_records(rows, chance)), '{"id": "k9", ', "{}"])


def as_lists(rows, chance):
    return json.dumps([{"order_id": 1, "lines": as_records(rows, chance)}, {"order_id": 2, "lines": []}])


def as_xml(rows, chance):
    return (
        "<a>"
        + "".join(f'<r id="{r[0]}"><n>{r[1]}</n><amount>{french(r[2])}</amount></r>\n' for r in rows)
        + "</a>"
    )


def as_parquet(rows, chance):
    columns = zip(*((id, str(n), Decimal(amount), note) for id, n, amount, note in rows), strict=True)
    pq.write_table(pa.table(list(map(list, columns)), HEADERS), file := io.BytesIO())
    return file.getvalue()


def as_fixed(rows, chance, kind="D"):
    ends = ["", *(chance.choice(["", "", "too long"]) for _ in rows[1:])]
    lines = [
        f"{kind}{r[0]:3}{r[1]:>3}{int(Decimal(r[2]) * 1000):>8}ab{end}"
        for r, end in zip(rows, ends, strict=True)
    ]
    return "\n".join(["Header", *lines, "Xunknown"])


FIXED = (
    'id = { start = 2, width = 3 }, n = { type = "integer", width = 3 }, '
    'amount = { type = "decimal(10,3)", width = 8, implied_decimals = 3 }, note = { width = 2 }'
)
FORMATS = {  # how a file is written, the source's settings, and its columns
    "csv": (as_csv, "", COLUMNS),
    "titled": (lambda *a: f"Report\n\n{as_csv(*a)}End\n", "skip_rows = 2\nfooter_rows = 1", COLUMNS),
    "commented": (lambda *a: as_csv(*a) + "\n# Made by the till\n", "", COLUMNS),
    "ragged": (as_csv, "allow_ragged = true\npartial_updates = true", COLUMNS),
    "headless": (lambda *a: as_csv(*a, header=False), "header_rows = 0", COLUMNS),
    "typed": (
        lambda *a: "H;1\n" + as_csv(*a, header=False, kind="D") + "X;1\n",
        'record_type = { position = 1, values = "D", skip = "H" }',
        COLUMNS,
    ),
    "sheet": (as_sheet, 'sheet = "Data"\nskip_rows = 2\nfooter_rows = 1', COLUMNS),
    "jsonl": (as_lines, 'format = "jsonl"', COLUMNS),
    "partial": (as_lines, 'format = "jsonl"\npartial_updates = true', COLUMNS),
    "lists": (as_lists, 'records = "lines"', COLUMNS + ', order_id = "integer"'),
    "xml": (as_xml, 'records = "r"', COLUMNS),
    "parquet": (as_parquet, "", COLUMNS),
    "fixed": (as_fixed, 'record_type = { start = 1, values = "D", skip = "H" }', FIXED),
}


def declare(site, settings="", columns=COLUMNS, locale='locale = "fr"'):
    key = '["order_id", "id"]' if "order_id" in columns else '"id"'
    return site.project(f"""{locale}
        [sources.s]
        files = "inbox/s_{{date}}"
        delivery = "changes"
        key = {key}
        {settings}
        columns = {{ {columns} }}
    """)


def send_back(site, batch, edit=lambda sheet: None):
    """Edit a batch's marked workbook, deliver it in its place, and give the new batch."""
    site.warehouse.errors(batch.batch, output=site.folder / "marked.xlsx")
    book = openpyxl.load_workbook(site.folder / "marked.xlsx")
    edit(book["Delivery"])
    book.save(file := io.BytesIO())
    return site.load(batch.delivery, file.getvalue())


def outcome(site, batch):
    errors = site.warehouse.errors(batch.batch).select(["line", "column", "value"]).to_pylist()
    raw = [
        {k: v for k, v in row.items() if k != "_problem"}
        for row in site.warehouse.raw(batch.batch).to_pylist()
    ]
    return batch.status, batch.notes, errors, raw, site.rows("SELECT * FROM latest.s ORDER BY id")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(FORMATS)))
def test_untouched_cells_load_and_untouched_faults_fail_as_in_the_original(site, seed):
    chance = random.Random(seed)
    write, settings, columns = list(FORMATS.values())[seed % len(FORMATS)]
    declare(
        site,
        f'{settings}\non_error = "quarantine"\nmax_errors = 100',
        columns + ', line = { type = "integer", line_number = true }',
    )
    rows = [
        (f"k{k}", chance.choice([k, k, "x"]) if k else "y", chance.choice(AMOUNTS), note)
        for k, note in enumerate(["a", *chance.sample(NOTES, 8)])
    ]
    content = write(rows, chance)
    original = site.load("s_2026-01-01", content if isinstance(content, bytes) else content.encode())
    before = outcome(site, original)
    assert original.status == "loaded" and original.good and original.errors, original.reason

    def reverse_rows(sheet):
        for row, cells in enumerate(list(sheet.values)[:0:-1], start=2):
            for column, value in enumerate(cells, start=1):
                sheet.cell(row, column).value = value
                sheet.cell(row, column).data_type = "s" if value else "n"

    untouched = send_back(site, original, reverse_rows)
    assert untouched.batch > original.batch and outcome(site, untouched) == before

    def mend(sheet):
        next(cell for row in sheet for cell in row if cell.value == "y").value = 0

    mended = send_back(site, untouched, mend)
    *_, errors, _, loaded = outcome(site, mended)
    assert errors == [error for error in before[2] if error["value"] != "y"]
    assert [row for row in loaded if "k0" not in row] == before[4] and len(loaded) == len(before[4]) + 1


def amounts(site):
    return [str(amount) for (amount,) in site.rows("SELECT amount FROM latest.s ORDER BY id")]


@pytest.mark.parametrize(
    ("content", "locale", "entered", "loaded"),
    [
        ("id;n;amount\na;1;1.234\nb;1;x", 'locale = "de"', 2.125, ["1234.000", "2.125"]),
        ("id;n;amount\na;1;1.234,5\nb;1;x", "", 2.125, ["1234.500", "2.125"]),
        ("id,n,amount\na,1,1.5\nb,1,x", "", 2.125, ["1.500", "2.125"]),
        (
            '[{"id":"a","n":1,"amount":1.234},{"id":"b","n":1,"amount":"x"}]',
            'locale = "fr"',
            "2,125",
            ["1.234", "2.125"],
        ),
    ],
)
def test_an_entered_number_does_not_change_how_its_neighbours_are_read(
    site, content, locale, entered, loaded
):
    batch = declare(site, locale=locale).load("s_2026-01-01", content)
    send_back(site, batch, lambda sheet: sheet.cell(3, 3, entered))
    assert amounts(site) == loaded


def test_an_entered_number_is_no_evidence_of_a_decimal_mark(site):
    batch = declare(site, locale="").load("s_2026-01-01", "id;n;amount\na;1;1.234\nb;1;x")
    assert "decimal_mark" in send_back(site, batch, lambda sheet: sheet.cell(3, 3, 2.5)).reason


def test_columns_may_be_renamed_and_moved_and_rows_added(site):
    batch = declare(site).load("s_2026-01-01", '[{"id": "a", "n": 1, "sum": 1.234}]')

    def edit(sheet):
        sheet["C1"] = "amount"
        sheet.append(["b", 2, 3.5])
        sheet.move_range("A1:A3", cols=6)
        sheet.delete_cols(1)
        sheet.insert_rows(1)
        sheet["A1"] = "Checked"

    assert send_back(site, batch, edit).notes is None
    assert amounts(site) == ["1.234", "3.500"]


@pytest.mark.parametrize(
    ("edit", "loaded"),
    [
        (lambda sheet: sheet.cell(3, 3, "2,5"), ["1.000", "2.500"]),
        (lambda sheet: sheet.cell(3, 4, ""), ["1.000", "2.000"]),
        (lambda sheet: sheet.delete_rows(3), ["1.000"]),
        (lambda sheet: [sheet.cell(3, column, "") for column in (1, 2, 3)], ["1.000"]),
        (lambda sheet: sheet.delete_cols(5), "Line 3: the row has 4 fields"),
        (lambda sheet: sheet.delete_cols(4, 2), "lost its column"),
        (lambda sheet: sheet.parent.remove(sheet.parent["Entrepot notes"]), "copy of a marked file"),
        (lambda sheet: sheet.parent["Entrepot notes"].cell(2, 1, "[{}]"), "hidden sheet was changed"),
        (lambda sheet: sheet.cell(3, 3, "=1+1"), "never calculated"),
    ],
)
def test_a_malformed_line_loads_only_once_it_is_dealt_with(site, edit, loaded):
    batch = send_back(site, declare(site).load("s_2026-01-01", "id,n,amount\na,1,1\nb,1,2,5"), edit)
    assert loaded in batch.reason if isinstance(loaded, str) else amounts(site) == loaded


def test_a_value_that_was_cut_is_not_loaded_cut(site):
    batch = declare(site).load("s_2026-01-01", f"id,n,amount,note\na,x,1,{'z' * 40_000}")
    batch = send_back(site, batch, lambda sheet: sheet.cell(2, 4, "Z" + sheet["D2"].value[1:]))
    assert "too long for its cell" in batch.reason


def test_the_marked_workbook_of_a_layout_is_read_with_the_layouts_formats(site):
    declare(site, 'layouts.web = { files = "inbox/web_{date}", decimal_mark = "." }')
    send_back(site, site.load("web_2026-01-01", "id,n,amount\na,x,1.234"), lambda sheet: sheet.cell(2, 2, 1))
    assert amounts(site) == ["1.234"]


@pytest.mark.parametrize(
    ("content", "status"), [("id,n\na,x", "loaded"), ('[{"id": "a", "n": "x"}]', "rejected")]
)
def test_another_source_takes_it_only_if_it_had_the_same_table(site, content, status):
    source = (
        '[sources.{}]\nfiles = "inbox/s_{{date}}"\ndelivery = "changes"\nkey = "id"\ncolumns = {{ {} }}\n'
    )
    site.project(source.format("s", 'id = "text", n = "integer"') + source.format("t", 'id = "text"'))
    site.deliver("s_2026-01-01", content)
    batch = next(batch for batch in site.run().batches if batch.source == "s")
    send_back(site, batch, lambda sheet: sheet.cell(2, 2, 1))
    last = {batch["source"]: batch["status"] for batch in site.warehouse.batches().to_pylist()}
    assert last == {"s": "loaded", "t": status}
