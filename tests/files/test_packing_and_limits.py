import bz2
import gzip
import io
import json
import random
import zipfile

import openpyxl
import pytest

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import decoding, delimited, limits

CSV = b"id,v\n" + b"".join(b"%d,a\n" % n for n in range(500))


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def sheet():
    book = openpyxl.Workbook()
    for line in CSV.decode().split():
        book.active.append(line.split(","))
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda: gzip.compress(CSV),
        lambda: gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]),
        lambda: zipped({"out/a.csv": CSV, "__MACOSX/out/._a.csv": b"\0", "out/.DS_Store": b"\0"}),
        lambda: zipped({"a.csv.gz": gzip.compress(CSV)}),
        lambda: gzip.compress(zipped({"a.xlsx": sheet()})),
    ],
    ids=["gzip", "two gzip members", "zip", "gzip in zip", "workbook in zip in gzip"],
)
def test_a_packed_file_reads_as_its_content(read, pack):
    assert read(pack()).rows == read(CSV).rows


def test_a_zip_of_several_files_needs_one_named(read, refusal):
    data = zipped({"x/things_1.json": '[{"id": 1}]', "x/others.csv": CSV})
    assert "x/others.csv" in refusal(data) and "member" in refusal(data, member="nothing.csv")
    assert read(data, member="things_*.json").rows == [("1",)]


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (b"\xef\xbb\xbf\r\n\r\n", "empty"),
        (zipped({}), "empty"),
        (gzip.compress(CSV)[:-30], "cut off"),
        (gzip.compress(CSV)[:-8] + bytes(8), "damaged"),
        (zipped({"a.csv": CSV})[:-30], "cut off"),
        (bz2.compress(CSV), "neither gzip nor zip"),
        (b"%PDF-1.7\n", "PDF"),
        (b"<!DOCTYPE html>\n<title>Sign in</title>", "web page"),
        (random.Random(1).randbytes(5000), "not text"),
        (bytes(5000), "binary"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_is_no_table_is_refused_with_its_cause(refusal, data, told):
    assert told in refusal(data)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"a.csv": data})])
def test_a_file_that_unpacks_past_the_limit_is_refused(refusal, monkeypatch, pack):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    assert "unpacks to more" in refusal(pack(b"id,v\n" + b"\n" * 8_000_000))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,v\n1,a\n2,LONG\n"),
        ("a.csv", "LONG"),
        ("a.json", '[{"id": 1},\n\n{"id": "LONG"}]'),
        ("a.jsonl", '{"id": 1}\n{"id": "LONG"}\n'),
        ("a.xml", '<a><t id="1" v="a"/><t id="2"><v>LONG</v></t></a>'),
    ],
)
def test_a_record_past_the_limit_is_refused(refusal, monkeypatch, name, text):
    monkeypatch.setattr(decoding, "BLOCK", 500)
    monkeypatch.setattr(delimited, "PIECE", 500)
    monkeypatch.setattr(limits, "RECORD", 4000)
    assert "longer than the limit" in refusal(text.replace("LONG", "x" * 20_000), name=name)


def test_columns_are_read_up_to_the_limit_and_refused_past_it(read, refusal):
    names = ["id", *(f"c{n}" for n in range(limits.COLUMNS))]
    assert len(read(",".join(names[:-1]) + "\n" + "1," * (limits.COLUMNS - 1) + "1").names) == limits.COLUMNS
    assert "more columns" in refusal(",".join(names))
    assert "more columns" in refusal(json.dumps([dict.fromkeys(names, 1)]), name="a.json")


@pytest.mark.parametrize("depth", [100, 100_000])
def test_nesting_past_the_limit_is_refused(refusal, depth):
    assert "nested deeper" in refusal('{"id":' * depth + "1" + "}" * depth, name="a.json")
    assert "nested deeper" in refusal('{"id":' + "[" * depth + "]" * depth + "}\n", name="a.jsonl")
    assert "nested deeper" in refusal("<a>" * depth + "</a>" * depth, name="a.xml")


@pytest.mark.parametrize("seed", range(18))
def test_a_damaged_file_of_any_format_is_read_or_refused_and_never_a_crash(read, seed):
    chance = random.Random(seed)
    name, whole = [
        ("a.csv", b'Title\nid;v\n1;"a\nb"\n2;\xc3\xa9\nTotal;3\n'),
        ("a.json", b'{"n": 2, "data": [{"id": 1, "v": {"w": [1, "\\u00e9"]}}, {"id": 2.5, "v": null}]}'),
        ("a.jsonl", b'{"id": 1, "v": "a"}\n{"id": 2, "v": [true]}\n'),
        ("a.xml", b'<?xml version="1.0" encoding="utf-8"?><a><t id="1"><v u="x">a</v></t><t id="2"/></a>'),
        ("a.zip", zipped({"a.csv": CSV[:50]})),
        ("a.xlsx", sheet() if seed % 6 == 5 else b""),
    ][seed % 6]
    for _ in range(20):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = chance.choice(
                [b"", chance.randbytes(1), bytes([chance.choice(whole)])]
            )
        try:
            table = read(bytes(data), name=name)
        except UnreadableDelivery as error:
            assert str(error).endswith((".", "?"))
        else:
            assert table.names and len(set(table.lines)) == len(table.rows)
