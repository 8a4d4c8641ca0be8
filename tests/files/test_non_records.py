import random
import subprocess
import sys

import pytest
from traces import traces

from entrepot.extract.files import delimited, limits, non_records

ITEMS = "id,v,n\nA,cup,10\nB,jug,20\n"
CODES = "id,v,note,n\nA1,cup,x,5\nA2,jug,y,5\n"
DATED = "id,v,since,note,n\n1,cup,2026-01-01,x,5\n2,jug,2026-01-02,y,8\n"
BANK = "day;text;amount\n01.03.2026;Rent;-1.200,00\n02.03.2026;Pay;2.345,67\n03.03.2026;Tram;-2,90\n"


@pytest.fixture
def judged(read):
    """Return the lines that are left out, and those that are bad rows."""

    def judged(text, **settings):
        names = text.partition("\n")[0].replace(",", " ").replace(";", " ")
        table = read(text, names, **settings)
        return list(table.left_out), list(table.problems)

    return judged


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (ITEMS + "Total,,30", [4]),
        (ITEMS + "Total général,,30 €", [4]),
        (ITEMS + "Total,2 items,30\n", [4]),
        (ITEMS + ",,30\n", [4]),
        (ITEMS + "North Total,,30\nC,pot,5\nSouth Total,,5\nGrand total,,35", [4, 6, 7]),
        (ITEMS + "Sous-total Metz,,30\nC,pot,5\n", [4]),
        ("id,v,n\nTotal,,30\nA,cup,10\nB,jug,20\n", [2]),
        ("id,v,n\nTotal,,0\n", [2]),
        ("id,n\nA,33.33\nB,33.33\nC,33.33\nTotal,100.00\n", [5]),
        ("id,n\nA1,12.35\nA2,7.10\nYhteensä,19.45\nA3,1.25\nA4,10.11\nYhteensä,11.36\nA5,2.00", [4, 7]),
        (BANK + "Yhteensä;;1.142,77\n", [5]),
        (BANK + "Closing balance;;9.000,00\n", [5]),
        (BANK + "\nPrinted by Ann\nBookings;3\n", [6, 7]),
        (BANK + "Source: the bank's own books\n", [5]),
        (ITEMS + "\nSource: tills,,", [5]),
        ("id,v,n\n---,---,--\nA,cup,10\n=====\nB,jug,20\n", [2, 4]),
        ("id,n,v\n# morning\nM1,5,north\n# late, or so, we hear\nM2,6,south\n//end", [2, 4, 6]),
        ("id,n\nA,1\n# afternoon,\nB,2\n", [3]),
        ("id,v,note,n\nS1,cup,x,10\nS1,Total,,10\nS2,jug,y,20\nS2,Total,,20\n", [3, 5]),
        ("id,v,note,n\n101,cash,x,12.35\n102,bank,y,7.10\n199,Total assets,,19.45\n", [4]),
        ("id,v,n\nWeek 1,cup,10\nWeek 2,jug,20\nTotal 2026,,30\nWeek 3,pot,5\n", [4]),
        ("id,v,n\n1001,cup,10.25\n1002,jug,20\nYhteensä,,30.25\n", [4]),
        (ITEMS + "North Total,,30\nSouth Total,,0\n", [4, 5]),
        ("id,t,rain\n,°C,mm\nA,1.5,3\nB,2.5,0\n", [2]),
        ("id,t\nsite,[°C]\nA,1.5\nB,2.5\n", [2]),
        (
            "day;a;b\n" + "20260310;0,12;3,70\n" * 9 + ";;\ncode;N;S\nlong name;north;south\nunits;1;1\n",
            [12, 13, 14],
        ),
    ],
)
def test_what_is_surely_no_record_is_left_out(judged, text, lines):
    assert judged(text) == (lines, [])


@pytest.mark.parametrize(
    "text",
    [
        ITEMS + "C,pot,30\n",
        ITEMS + "C,,\n",
        ITEMS + "Total Energies,oil,7\n",
        "id,n\nShell,10\nTotal Energies,10\n",
        "id,v,debit,credit\n1,Rent,5,\n2,Balance transfer,,9\n",
        "id,sex,n\n2026,Men,1234\n2026,Women,1111\n2026,Total,2345\n",
        BANK + "04.03.2026;;1.142,77\n",
        BANK + "04.03.2026;TOTAL station;1.142,77\n",
        BANK + "Pending;Coffee;-3,50\n",
        "id,a,b\nA,n/a,n/a\nB,1,2\nC,3,4\n",
        "id,a,b\nBob,absent,absent\nAnn,1,2\nCy,3,4\n",
        "id,n\n#1001,5\n#1002,\n#1003,7\n",
        "id,n\nA,-\n---,4\nC,5\n",
        "id,n\n1,10\n2,20\n,30\n",
        DATED + "3,,,,\n",
        DATED + "7,New Balance,,,90\n8,pot,2026-01-03,z,1\n",
        DATED + "7,Total Care,,z,90\n",
        CODES + "A3,pot,,10\nA4,mug,z,1\n",
        CODES + "A3,pot,z,4\nA4,Total Care,,7\nA5,mug,z,7\n",
        ITEMS + "Total Fitness,,0\nTotal Care,,4\nC,pot,5\n",
        "id,v\nsummer,Ann\n#sale,\n//server/share,\nwinter,Cy\n",
        "id,n\nRevenue,1200.50\nMargin,12.5\nTax,1.5\nRent,7.5\nPay,8.5\n# of stores,14\n",
        "id,v,n\nE01,Hull,[c]\nE02,York,5\nE03,Bath,7\n",
        "id,n\nHull,[c]\nYork,5\nBath,7\nEly,[c]\nRye,9\n",
    ],
)
def test_a_record_is_not_left_out(judged, text):
    assert judged(text) == ([], [])


@pytest.mark.parametrize(("rows", "chunk_bytes"), [(2, 10**6), (5000, 10**6), (20_000, 50_000)])
def test_a_numbered_total_with_no_empty_cell_is_in_doubt(judged, monkeypatch, rows, chunk_bytes):
    monkeypatch.setattr(limits, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(delimited, "PIECE", 20_000)
    amounts = [1000 + n * 7919 % 8999 for n in range(rows)]
    text = "id,v,n\n" + "".join(f"{n},Noord,{amount}\n" for n, amount in enumerate(amounts, 1))
    assert judged(f"{text}{rows + 1},Totaal,{sum(amounts)}\n") == ([], [rows + 2])
    assert judged(f"{text}{rows + 1},Total Care,1234\n") == ([], [])


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (ITEMS + "Total,,31\n", [4]),
        (CODES + "MISC,,,10\n", [4]),
        (ITEMS + "Subtotal,,31\nC,pot,5\n", [4]),
        (ITEMS + "1,Closing balance,\n", [4]),
        (ITEMS + "Printed on Monday morning,,\n", [4]),
        (ITEMS + "C", [4]),
        (CODES + "A3,Total Care,,10\nA4,mug,z,3\n", [4]),
        ("id,n\nPaint,1\n#2 fix the door,\nWash,2\n", [3]),
        (BANK + "04.03.20", [5]),
        (BANK + ";Balance transfer;-50,00\n", [5]),
        (BANK + "\nPending transactions;;\nsoon;Coffee;-3,50\n", [7]),
        ("id,v,n\nA,cup,12\nB,jug,20\nNorth,,32\nC,pot,5\n", [4]),
        ("id,n\nAnn,12.35\nBob,7.10\nAll,19.45\n", [4]),
        ("id,n,v\n#1001,5,a\n#1002\n#1003,7,b\n", [3]),
    ],
)
def test_a_row_in_doubt_is_a_bad_row(judged, text, lines):
    assert judged(text)[1] == lines


def test_the_advice_on_a_row_in_doubt_works(read, judged):
    text = ITEMS + "Total,,31\n"
    assert "footer_rows = 1" in read(text, "id v n").problems[4]
    assert judged(text, footer_rows=1) == ([4], [])
    assert judged(text, footer_rows=0) == judged(ITEMS + "Total,,30\n", footer_rows=0) == ([], [])


def test_a_caption_above_a_table_of_text_with_no_header_is_in_doubt(read):
    text = "Report of shops,,\nAnn,Metz,red\nBob,Nice,blue\n"
    assert "set skip_rows" in read(text, "id v w", header_rows=0).problems[1]
    assert read(text, "id v w", header_rows=0, skip_rows=1)["id"] == ["Ann", "Bob"]
    assert read(text, "id v w", header_rows=0, skip_rows=0).problems == {}


def test_footer_rows_never_takes_a_record(judged):
    codes = "id,v,n\nA1,cup,10\nA2,jug,20\nA3,pot,7\n"
    assert judged(codes, footer_rows=1) == judged(BANK, footer_rows=2) == ([], [])
    assert judged(codes + "END,3,\n", footer_rows=2) == ([5], [])
    assert judged(codes + "A4,mu", footer_rows=1) == ([], [5])
    assert judged("id,n\n1,7\n2,8\n999,2\n", footer_rows=1) == ([4], [])
    assert judged(ITEMS + "Mean,all,15\n", footer_rows=1) == ([], [4])
    assert judged(ITEMS + "Mean,all,15\n", footer_rows=1, footer_always=True) == ([4], [])


def test_a_fixed_width_file_keeps_its_last_record_too(read):
    columns, text = {"id": {"width": 6}, "n": {"width": 3}}, "A1     10\nA2     20\n"
    assert read(text, columns, footer_rows=1)["id"] == ["A1", "A2"]
    assert read(text + "Total  30\n", columns).left_out == {3: "a total"}


@pytest.mark.parametrize("seed", range(12))
def test_totals_are_found_across_chunks_and_no_record_is_lost(read, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(limits, "CHUNK_BYTES", chance.choice([600, 10**6]))
    monkeypatch.setattr(delimited, "PIECE", 200)
    monkeypatch.setattr(non_records, "_HEAD_ROWS", chance.choice([60, 2000]))
    lines, ids, total, has_groups = ["id,v,n"], [], 0, seed % 3
    for group in range(40):
        cents = [chance.randint(100, 99999) for _ in range(chance.randint(2, 9))]
        for amount in cents:
            ids.append(f"K{len(ids)}")
            lines.append(f"{ids[-1]},{chance.choice(['cup', 'jug', 'Total oil'])},{amount / 100:.2f}")
        lines += [f"{chance.choice([f'Total shop {group}', ''])},,{sum(cents) / 100:.2f}"] * bool(has_groups)
        total += sum(cents)
    table = read("\n".join([*lines, f"Total,,{total / 100:.2f}"]), "id v n")
    assert (table["id"], table.problems, len(table.left_out)) == (ids, {}, 40 * bool(has_groups) + 1)


def test_a_large_table_has_few_rows_looked_at_in_python(read, monkeypatch):
    looked_at, original = [], non_records._read_lines
    monkeypatch.setattr(
        non_records, "_read_lines", lambda c, rows: looked_at.extend(rows) or original(c, rows)
    )
    rows = (f"{n},{'Total oil' if n > 5000 else 'tea'},{n if n < 9000 else ''}\n" for n in range(30_000))
    assert len(read("id,v,n\n" + "".join(rows), "id v n").rows) == 30_000
    assert len(looked_at) < 1000


@pytest.mark.slow
def test_a_clean_table_needs_no_pandas(tmp_path):
    (file := tmp_path / "t.csv").write_text(BANK)
    script = f"""
import pathlib, sys
from entrepot.extract.files import read_local_file
list(read_local_file(pathlib.Path({str(file)!r})))
sys.exit("pandas" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


PEOPLE = """
[sources.people]
files = "inbox/people_{date}.csv"
delivery = "snapshot"
key = "id"
subject = true
columns = { id = "text", name = { type = "text", personal = true }, n = "integer" }
"""


@pytest.mark.slow
def test_a_row_that_is_left_out_is_counted_shown_and_erased(site):
    text = "id,name,n\nC71,Ulmo Varrick,10\n# call Ulmo Varrick back\nC72,Brix,20\nTotal,,30\n"
    batch = site.project(PEOPLE).load("people_2026-10-01.csv", text)
    assert (batch.status, batch.rows, batch.good, batch.repeated, batch.warnings) == ("loaded", 2, 2, 0, 2)
    assert "2 rows" in batch.notes
    shown = [(e["line"], e["value"], e["problem"]) for e in site.warehouse.errors(1).to_pylist()]
    assert shown == [
        (3, "# call Ulmo Varrick back", "the row is left out, as a comment"),
        (5, "Total | 30", "the row is left out, as a total"),
    ]
    site.warehouse.erase("people", "C71")
    assert traces(site, ["Varrick"]) == []
    assert site.cli("verify", "--deep").code == 0
