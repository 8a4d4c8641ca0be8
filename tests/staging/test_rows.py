from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

PAIR = 'id = "integer"\nv = "text"'


def test_plain_values_are_typed(bench):
    columns = """id = "text"\nn = "integer"\nd = "decimal(12,2)"\nf = "float"\nb = "boolean"
        day = "date"\nat = "timestamp"\nj = "json" """
    outcome = bench.stage(
        columns, "id,n,d,f,b,day,at,j\n 01 ,-5,1.5,0.25,true,2026-01-02,2026-01-02 03:04:05,[0.10]\n2,,,,,,,"
    )
    assert [list(row.values())[6:] for row in outcome.rows] == [
        [
            "01",
            -5,
            Decimal("1.50"),
            0.25,
            True,
            date(2026, 1, 2),
            datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
            "[0.10]",
        ],
        ["2", *[None] * 7],
    ]
    first = outcome.rows[0]
    assert list(first)[:6] == ["hash_key", "inscribed_at", "_sequence", "_line", "_deleted", "_erased"]
    assert list(first.values())[1:6] == [datetime(2026, 10, 1, tzinfo=UTC), 0, 2, False, None]


def test_equal_rows_count_once_and_different_ones_are_both_bad(bench):
    outcome = bench.stage(PAIR, "id,v\n1,a\n01, a\n2,b\n2,c\n3,\n3,")
    assert outcome.column("_line") == [2, 6]
    assert outcome.faults == [
        (4, "id", "2", "has the same key as line 5, but other values", "error"),
        (5, "id", "2", "has the same key as line 4, but other values", "error"),
    ]
    assert (outcome.staged.repeated, outcome.staged.keyless, outcome.staged.one_per_key) == (2, False, True)


def test_a_good_row_is_bad_beside_a_bad_one_of_its_key(bench):
    outcome = bench.stage('id = "text"\nv = "integer"', "id,v\n1,\n1,x\n2,2")
    assert outcome.places == [(2, "id"), (3, "v")]


@pytest.mark.parametrize("key", ["", " ", "x"])
def test_a_key_that_cannot_be_read_is_told(bench, key):
    outcome = bench.stage(PAIR, f"id,v\n1,a\n{key},b\n{key},c")
    assert outcome.staged.keyless
    assert outcome.places == [(3, "id"), (4, "id")]


def test_a_malformed_record_is_one_fault_with_its_text(bench):
    marks = {"_problem": [None, "has 3 fields, not 2"], "_text": [None, "2,b,extra"]}
    outcome = bench.stage('id = "integer"\nv = { max_length = 1 }', "id,v\n1,a\n2,long", marks=marks)
    assert outcome.faults == [(3, None, "2,b,extra", "has 3 fields, not 2", "error")]
    assert outcome.staged.keyless
    assert bench.local.sql(f"SELECT count(hash_key) FROM {outcome.staged.row_errors}").fetchall() == [(1,)]


def test_a_repeated_header_is_no_row(bench):
    outcome = bench.stage('id = "text"\nv = "text"', "id,v\n1,a\n\ufeffid,v\nid,b")
    assert (outcome.column("id"), outcome.staged.repeated) == (["1", "id"], 1)


STEERED = 'inscribed_at = "When"\nsequence = "seq"\ndeleted = { column = "op", values = ["D"] }'


def test_steering_columns_need_no_declaration_and_are_no_values(bench):
    table = (
        "id,v,when,seq,op\n1,a,2026-01-01T10:30:00+02:00,1,U\n1,b,2026-01-01T08:30:00Z,2,U\n"
        "1,c,02.01.2026,1,d"
    )
    outcome = bench.stage('id = "integer"\nv = { required = true }', table, STEERED)
    early = datetime(2026, 1, 1, 8, 30, tzinfo=UTC)
    assert [(r["inscribed_at"], r["_sequence"], r["_deleted"], r["v"]) for r in outcome.rows] == [
        (early, 1, False, "a"),
        (early, 2, False, "b"),
        (datetime(2026, 1, 2, tzinfo=UTC), 1, True, None),
    ]
    assert list(outcome.rows[0])[6:] == ["id", "v"]
    assert not outcome.staged.one_per_key
    assert outcome.staged.notes == ()


def test_a_deletion_needs_only_its_key(bench):
    columns = 'id = "integer"\nv = { type = "integer", required = true }'
    outcome = bench.stage(columns, "id,v,when,seq,op\n1,junk,,,D\n2,,,,U", STEERED)
    assert outcome.column("inscribed_at") == [datetime(2026, 10, 1, tzinfo=UTC)]
    assert outcome.places == [(3, "When"), (3, "seq"), (3, "v")]
    assert bench.stage(columns, "id,op\n1,D", STEERED).staged.good == 1
    assert "v is missing" in bench.stage(columns, "id,op\n1,D\n2,U", STEERED).staged.refusal


def test_a_deletion_flag_that_says_no_deletes_nothing(bench):
    outcome = bench.stage(
        PAIR, "id,v,gone\n1,a,0\n2,b,false\n3,c,\n4,d,2026-01-01", 'deleted = { column = "gone" }'
    )
    assert outcome.column("_deleted") == [False, False, False, True]


def test_a_declared_steering_column_has_its_header_and_format(bench):
    columns = PAIR + '\ninscribed_at = { type = "timestamp", header = "ts", date_format = "unix_ms" }'
    outcome = bench.stage(columns, "id,v,ts\n1,a,1500", 'inscribed_at = "inscribed_at"')
    assert outcome.column("inscribed_at") == [datetime(1970, 1, 1, 0, 0, 1, 500000, tzinfo=UTC)]


def test_the_marks_of_a_change_log_steer_and_other_marks_pass(bench):
    marks = {
        "_at": ["2026-01-01T00:00:00.123456789+00:00", None],
        "_sequence": ["7", None],
        "_deleted": [None, "true"],
        "_unsent": [",v,", None],
    }
    outcome = bench.stage(PAIR, "id,v\n1,a\n1,b", marks=marks)
    assert [(r["inscribed_at"], r["_sequence"], r["_deleted"], r["_unsent"]) for r in outcome.rows] == [
        (datetime(2026, 1, 1, 0, 0, 0, 123456, tzinfo=UTC), 7, False, ",v,"),
        (datetime(2026, 10, 1, tzinfo=UTC), 0, True, None),
    ]


def test_an_erased_value_fails_no_check(bench):
    columns = 'id = "integer"\nv = { required = true, completeness = "100%" }'
    outcome = bench.stage(
        columns, "id,v\n1,\n2,b", 'checks.has_v = "v IS NOT NULL"', marks={"_erased": [",v,", None]}
    )
    assert (outcome.column("_erased"), outcome.staged.refusal) == ([",v,", None], None)


def test_part_and_date_come_from_the_file_name_unless_the_file_has_them(bench):
    columns, settings = 'id = "text"\npart = "text"\ndate = "date"', 'files = "s_{part}_{date}.csv"'
    row = bench.stage(columns, "id\n1", settings, 'timezone = "America/New_York"', part="o'x").rows[0]
    assert (row["part"], row["date"]) == ("o'x", date(2026, 9, 30))
    assert bench.stage(columns, "id,Date\n1,2020-01-01", settings, part="x").column("date") == [
        date(2020, 1, 1)
    ]


def test_checks_are_held_against_the_suspects_alone(bench):
    bench.local.execute("CREATE TEMP TABLE suspects AS SELECT unnest([3, 4]) AS line")
    columns, table = (
        'id = "text"\nv = { type = "integer", max = 5 }\nlater = "text"',
        "id,v\n1,9\n2,9\n3,1\n4,x",
    )
    assert bench.stage(columns, table, "min_rows = 9", lines_to_check="suspects").column("id") == ["1", "3"]
    replay = bench.stage(columns, table, "min_rows = 9", lines_to_check="suspects", checked=False)
    assert (replay.column("id"), replay.staged.refusal) == (["1"], None)


def test_in_a_replay_rows_that_now_conflict_are_errors_and_no_repeats(bench):
    replay = bench.stage(PAIR, "id,v\n1,a\n1,b\n2,c\n2,c", checked=False)
    assert (replay.places, replay.column("id"), replay.staged.repeated) == ([(2, "id"), (3, "id")], [2], 1)


def test_a_row_whose_parent_is_unknown_can_be_bad(bench):
    bench.local.execute("CREATE TEMP TABLE known AS SELECT 'old' AS anything")
    columns = 'id = "text"\nboss = { references = "s", orphans = "reject" }'
    outcome = bench.stage(columns, "id,boss\na,old\nb,a\nc,\nd,nobody", parents={"boss": "known"})
    assert outcome.faults == [(5, "boss", "nobody", "is not a key of s", "error")]


def test_a_header_alone_is_an_empty_batch(bench):
    assert bench.stage(PAIR, "id,v").staged.refusal is None
    assert bench.stage(PAIR, [[]]).staged.refusal is None


def test_a_value_that_a_change_log_left_out_fails_no_check(bench):
    columns = 'id = "integer"\nv = { header = "Body", required = true }'
    outcome = bench.stage(columns, "id,Body\n1,\n2,", marks={"_unsent": [",Body,", None]})
    assert outcome.places == [(3, "v")]


def test_columns_may_have_any_name(bench):
    names = "given n c f day written place point texts bad version kept rival line value parent select first"
    kinds = [("decimal(9,2)", "1 000,5 €", "x"), ("timestamp", "31 Dec 2026 2:05 PM", "x")]
    for kind, good, bad in kinds:
        columns = "\n".join(f'{name} = {{ type = "{kind}", unique = true }}' for name in names.split())
        rows = [[key, *[value] * len(names.split())] for key, value in (("1", good), ("1", good), ("2", bad))]
        outcome = bench.stage(
            f'id = "text"\n{columns}', [["id", *names.split()], *rows], 'checks.a = "f = n"'
        )
        assert (outcome.staged.good, outcome.staged.repeated, len(outcome.faults)) == (
            1,
            1,
            len(names.split()),
        )
        assert len({outcome.rows[0][name] for name in names.split()} - {None}) == 1
