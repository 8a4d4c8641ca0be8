from datetime import date

import pytest

from entrepot.errors import UsageError
from entrepot.staging.keys import parse_key
from entrepot.staging.stage import typed_rows


def hashes(bench, columns, table, key='["a", "b"]', **more):
    return bench.stage(columns, table, f"key = {key}", **more).column("hash_key")


def test_the_parts_of_a_key_cannot_run_together(bench):
    table = "a,b\na|,b\na,|b\n1:a,b\n1,:ab\nab,c\na,bc"
    assert len(set(hashes(bench, 'a = "text"\nb = "text"', table))) == 6


def test_a_hash_is_fixed_for_good(bench):
    # The MD5 of "1:x7", least significant byte first.
    assert hashes(bench, 'a = "text"\nb = "integer"', "a,b\nx,07") == ["84c17e73-bc68-dc3e-d043-f1b63b8919e6"]


def test_a_hash_depends_on_the_values_alone(bench):
    first = hashes(bench, 'a = "decimal(2,2)"\nb = "timestamp"', "a,b\n0.50,2026-01-01T00:00:00Z")
    second = hashes(
        bench,
        'x = "decimal(9,4)"\ny = "timestamp"',
        'y,x\n01.01.2026 01:00,"0,5"',
        key='["x", "y"]',
        project='timezone = "Europe/Paris"',
    )
    assert first == second != []
    assert len(set(hashes(bench, 'a = "decimal(9,2)"', "a\n0\n1\n10\n100\n0.1\n0.01\n-0.1", key='"a"'))) == 7


def test_a_typed_key_is_read_as_a_delivered_one(bench):
    columns = 'a = { case = "upper", pad = 3 }\nb = "date"'
    source = bench.source(columns, 'key = ["a", "b"]')
    hashed, values = parse_key(bench.local, source, [" o'", "31.12.2026"])
    assert values == ("0O'", date(2026, 12, 31))
    assert [str(hashed)] == hashes(bench, columns, "a,b\n0O',2026-12-31")
    for parts, told in (
        (["x"], "one value for each"),
        (["", "2026-01-01"], "empty"),
        (["x", "1/2/26"], "date_order"),
    ):
        with pytest.raises(UsageError, match=told):
            parse_key(bench.local, source, parts)


def test_keys_can_be_found_in_a_batch_that_is_refused(bench):
    job = bench.job(bench.source('id = "integer"\nlacking = "text"'), "ID\n 007\nx")
    assert bench.local.sql(typed_rows(bench.local, job, ["id"]) + " ORDER BY 1").fetchall() == [
        (2, 7),
        (3, None),
    ]
