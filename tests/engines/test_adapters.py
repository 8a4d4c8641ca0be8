"""What engines/engine.py promises, on each engine."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from entrepot.engines import Index
from entrepot.errors import UsageError, WarehouseError
from entrepot.sql import names, quote

AWKWARD = 'it\'s "a"."b" \\ \\\' ${spark.app.name} %s `c` -- é😀\n\\.\n\t, AS TIMESTAMP drop tag'
COLUMNS = {
    **{"order": "text", "Größe": "integer", "n": "int32", "ratio": "float", "yes": "boolean"},
    **{"day": "date", "at": "timestamp", "amount": "decimal(38,2)", "hash_key": "hash"},
}
LARGEST = Decimal("9" * 36 + ".99")
ROWS = [
    (
        AWKWARD,
        -(2**63) + 1,
        1,
        0.1 + 0.2,
        True,
        date(1, 1, 3),
        datetime(1800, 1, 1, tzinfo=UTC),
        LARGEST,
        UUID(int=7),
    ),
    (
        "",
        0,
        2,
        1e308,
        False,
        date(9999, 12, 31),
        datetime(2026, 10, 25, 1, 30, 0, 1, UTC),
        Decimal("-0.01"),
        None,
    ),
    (None, None, 3, None, None, None, None, None, None),
]
ARROW = [pa.string(), pa.int64(), pa.int32(), pa.float64(), pa.bool_(), pa.date32()]
ARROW += [pa.timestamp("us", "Europe/Paris"), pa.decimal128(38, 2), pa.string()]


def numbers(engine, name):
    return sorted(n for (n,) in engine.rows(f"SELECT n FROM {engine.dialect.table('vault', name)}"))


def add(engine, name, *values):
    engine.insert(engine.dialect.table("vault", name), [{"n": n} for n in values])


def test_values_are_exact_as_literals_and_in_bulk_both_ways(connect):
    with connect() as engine, engine.transaction():
        table, literal = engine.dialect.table("vault", "things"), engine.dialect.literal
        engine.create_table("vault", "things", COLUMNS)
        engine.insert(table, [dict(zip(COLUMNS, row, strict=True)) for row in ROWS])
        local = engine.download("things", f"SELECT * FROM {table}")
        engine.append(table, list(COLUMNS), f"SELECT * FROM {engine.upload('back', f'FROM {local}')}")
        found = engine.rows(f"SELECT {names(COLUMNS)} FROM {table} ORDER BY n")
        assert [(*row[:-1], row[-1] and UUID(str(row[-1]))) for row in found] == sorted(
            ROWS * 2, key=lambda r: r[2]
        )
        assert engine.arrow(f"SELECT * FROM {table} WHERE n < 0").schema == pa.schema(
            zip(COLUMNS, ARROW, strict=True)
        )
        veiled = engine.arrow(f"SELECT CASE WHEN n = 2 THEN amount END AS a FROM {table} ORDER BY n")
        assert veiled["a"].to_pylist()[::2] == [None, Decimal("-0.01"), None]

        engine.create_view("latest", "things", f"SELECT {literal(AWKWARD)} AS {quote('order')} FROM {table}")
        engine.set_comments("latest", "things", AWKWARD, {"order": AWKWARD})
        engine.set_comments("vault", "things", AWKWARD, {"order": AWKWARD})
        engine.create_table("audit", "state", {"value": "text", "at": "timestamp"})
        engine.insert(engine.dialect.table("audit", "state"), [{"value": AWKWARD, "at": ROWS[1][6]}])
    with connect("read") as engine:
        assert engine.rows(f"SELECT * FROM {engine.dialect.table('audit', 'state')}") == [
            (AWKWARD, ROWS[1][6])
        ]
        assert engine.user_query('SELECT "order" FROM latest.things LIMIT 1;')["order"].to_pylist() == [
            AWKWARD
        ]
        for query in (
            "DELETE FROM vault.things",
            "SELECT 1; DELETE FROM vault.things",
            "WITH one AS (SELECT 1) INSERT INTO vault.things SELECT * FROM vault.things",
            "EXPLAIN SELECT 1; DROP TABLE vault.things",
            "SELECT missing FROM vault.things",
        ):
            with pytest.raises(UsageError):
                engine.user_query(query)
        assert engine.user_query("EXPLAIN SELECT 1").num_rows
        assert engine.user_query("SELECT count(*) AS n FROM vault.things")["n"].to_pylist() == [6]


@pytest.mark.parametrize("engine", ["postgres"])
def test_decimals_of_every_shape_are_exact_in_bulk(connect):
    shapes = [
        (1, 0),
        (1, 1),
        (4, 0),
        (5, 4),
        (9, 9),
        (12, 2),
        (16, 0),
        (13, 1),
        (18, 5),
        (19, 8),
        (38, 0),
        (38, 38),
        (38, 17),
    ]
    with connect() as engine, engine.transaction():
        for digits, scale in shapes:
            kind, name = f"decimal({digits},{scale})", f"d{digits}_{scale}"
            wholes = ["0", "1", "-1", "9" * digits, "-" + "9" * digits, ("1020" * 10)[:digits]]
            values = [f"{Decimal(f'{whole}e-{scale}'):f}" for whole in wholes]
            engine.create_table("vault", name, {"n": kind})
            table = engine.dialect.table("vault", name)
            engine.upload_into(table, ["n"], f"SELECT unnest({values})::{kind} AS n")
            assert numbers(engine, name) == sorted(map(Decimal, values))


def test_a_failed_transaction_and_a_dry_run_leave_all_as_it_was(connect):
    def change(engine):
        add(engine, "kept", 2)
        engine.add_column("vault", "kept", "more", "text")
        engine.drop("vault", "remade")
        engine.create_table("vault", "remade", {"n": "integer", "other": "date"})
        engine.create_view("latest", "new", f"SELECT n FROM {engine.dialect.table('vault', 'kept')}")
        assert (numbers(engine, "kept"), numbers(engine, "remade")) == ([1, 2], [])

    def assert_unchanged(engine):
        assert engine.relations() == {("vault", "kept"): "table", ("vault", "remade"): "table"}
        for name in ("kept", "remade"):
            assert engine.rows(f"SELECT * FROM {engine.dialect.table('vault', name)}") == [(1,)]

    with connect() as engine:
        with engine.transaction():
            for name in ("kept", "remade"):
                engine.create_table("vault", name, {"n": "integer"}, [Index(["n"])])
                add(engine, name, 1)
        with pytest.raises(WarehouseError) as failure, engine.transaction():
            change(engine)
            engine.rows(
                f"SELECT CAST('Zel' || 'da' || n AS BIGINT) FROM {engine.dialect.table('vault', 'kept')}"
            )
        assert "Zelda" not in str(failure.value)
        assert_unchanged(engine)
    with connect("dry_run") as engine, engine.transaction():
        change(engine)
    with connect() as engine:
        assert_unchanged(engine)
        with engine.transaction():
            change(engine)
    with connect("read") as engine:
        assert engine.user_query("SELECT sum(n) AS n FROM latest.new")["n"].to_pylist() == [3]
        assert engine.arrow(f"SELECT * FROM {engine.dialect.table('vault', 'remade')}").shape == (0, 2)
