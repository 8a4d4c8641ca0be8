"""What features.py times: each feature's command, its call in Python, and the floor beside it."""

import sys
from dataclasses import dataclass

import feature_projects as projects
from feature_projects import PROGRAM, Project

PERSON = "C00000042"


@dataclass(frozen=True)
class Floor:
    """The least that the work could take, or what a peer takes for it."""

    name: str
    command: tuple[str, ...]
    project: Project | None = None  # by default, that of the case


@dataclass(frozen=True)
class Case:
    name: str
    project: Project
    command: str  # the arguments of `entrepot`
    api: str  # Python, in which `warehouse` is the open project
    floor: Floor
    aim: float | None = None  # times the floor, at the larger size
    loads: bool = False  # it must leave as many customers as the size


def python(name: str, code: str) -> Floor:
    return Floor(name, (sys.executable, "-c", code))


def bare_sql(name: str, statements: str, database: str = "warehouse.duckdb") -> Floor:
    return python(name, f"import duckdb; duckdb.connect({database!r}).execute({statements!r}).fetchall()")


def duckdb_reads(rows: str) -> Floor:
    return bare_sql("DuckDB reads it into a table", f"CREATE TABLE t AS FROM {rows}", "floor.duckdb")


def the_load(project: Project, name: str = "the load") -> Floor:
    return Floor(name, (*PROGRAM, "run"), project)


def load(name: str, project: Project, floor: Floor, aim: float | None = None, loads: bool = True) -> Case:
    return Case(name, project, "run", "warehouse.run()", floor, aim, loads)


def on_job(name: str, command: str, call: str, floor: Floor, aim: float | None = None) -> Case:
    return Case(name, projects.job_loaded, command, f"warehouse.{call}", floor, aim)


def duckdb_copies(select: str, format: str) -> Floor:
    return bare_sql("DuckDB's COPY", f"COPY ({select}) TO 'floor.{format}'")


_FILE = "'inbox/customers_2026-01-01.{}'".format
_FRENCH = f"""(
    SELECT * REPLACE (replace(replace(credit_limit, ' ', ''), ',', '.')::DECIMAL(12, 2) AS credit_limit)
    FROM read_csv({_FILE("csv")}, encoding = 'latin-1', delim = ';', dateformat = '%d/%m/%Y'))"""
_FIXED = ", ".join(
    f"trim(substr(line, {1 + sum(projects.WIDTHS[:n])}, {width})) AS c{n}"
    for n, width in enumerate(projects.WIDTHS)
)
_ITERPARSE = f"""from xml.etree.ElementTree import iterparse
for _, element in iterparse({_FILE("xml")}):
    if element.tag == "customer":
        row = [element.get("customer_id"), *(field.text for field in element)]
        element.clear()"""
_CALAMINE = f"""from python_calamine import load_workbook
load_workbook({_FILE("xlsx")}).get_sheet_by_index(0).to_python()"""
_SQLITE = "import sqlite3; sqlite3.connect('shop.db').execute('SELECT * FROM customers').fetchall()"
_HOLDS = "inscribed_from <= '2026-02-15' AND '2026-02-15' < coalesce(inscribed_to, '9999-01-01')"
_TOTAL = "SELECT country, sum(credit_limit) FROM {} WHERE " + _HOLDS + " GROUP BY 1"
_PIT = "vault.pit_customers AS p " + " ".join(
    f"""JOIN vault.sat_{name} AS {alias} ON {alias}.hash_key = p.hash_key
        AND {alias}._sequence = {name}_sequence
        AND {alias}.inscribed_at = {name}_inscribed_at AND {alias}.loaded_at = {name}_loaded_at"""
    for alias, name in (("s", "customers"), ("c", "customers_credit"))
)
_SALES = "FROM mart.fact_sales"
JOB_LOAD = the_load(projects.whole_job)
OPENING = bare_sql("DuckDB opens the warehouse", "SELECT count(*) FROM audit.batches")
COPYING = python(
    "copying the folder", "import shutil; shutil.copytree('.', '.floor', ignore=lambda *_: ['.floor'])"
)

CASES = [
    load("csv", projects.csv_file, duckdb_reads(_FILE("csv"))),
    load("gzip", projects.gzip_file, duckdb_reads(_FILE("csv.gz"))),
    load("parquet", projects.parquet_file, duckdb_reads(_FILE("parquet"))),
    load("json-lines", projects.json_lines_file, duckdb_reads(_FILE("jsonl")), 3),
    load("json-nested", projects.nested_json_file, duckdb_reads(_FILE("json")), 3),
    load("xml", projects.xml_file, python("iterparse reads it", _ITERPARSE), 3),
    load("local-spelling", projects.french_file, duckdb_reads(_FRENCH), 3),
    load(
        "fixed-width",
        projects.fixed_width_file,
        duckdb_reads(f"(SELECT {_FIXED} FROM read_csv({_FILE('txt')}, header = false, names = ['line']))"),
    ),
    load("workbook", projects.workbook, python("calamine reads it", _CALAMINE), loads=False),
    load("wide", projects.wide_file, duckdb_reads(_FILE("csv")), loads=False),
    load("bad-rows", projects.bad_rows, duckdb_reads(_FILE("csv")), loads=False),
    load("small-files", projects.small_files, the_load(projects.csv_file, "the same rows in one file"), 5),
    load("cursor-first", projects.sqlite_table, python("sqlite3 fetches the rows", _SQLITE)),
    load("cursor-again", projects.sqlite_loaded, the_load(projects.sqlite_table, "the first read")),
    Case(
        "init",
        projects.csv_file,
        "init inbox --dry-run",
        "entrepot.init('inbox', dry_run=True)",
        the_load(projects.csv_file),
        2,
    ),
    Case(
        "init-wide",
        projects.wide_file,
        "init inbox --dry-run",
        "entrepot.init('inbox', dry_run=True)",
        the_load(projects.wide_file),
        2,
    ),
    Case(
        "errors-output",
        projects.bad_rows_loaded,
        "errors 1 --output marked.xlsx",
        "warehouse.errors(1, output='marked.xlsx')",
        the_load(projects.bad_rows),
        2,
    ),
    Case("verify-wide", projects.wide_loaded, "verify", "warehouse.verify()", the_load(projects.wide_file)),
    Case(
        "history-split",
        projects.split_satellites,
        f'sql "{_TOTAL.format("history.customers")}"',
        f"warehouse.sql({_TOTAL.format('history.customers')!r})",
        Floor("the same through the PIT table", (*PROGRAM, "sql", _TOTAL.format(_PIT))),
        2,
    ),
    Case(
        "documents",
        projects.documents,
        "rebuild",
        "warehouse.rebuild()",
        the_load(projects.csv_file, "a CSV load"),
    ),
    *(
        on_job(f"sql-{f}", f"sql '{_SALES}' --format {f}", f"sql('{_SALES}')", duckdb_copies(_SALES, f), 2)
        for f in ("csv", "json")
    ),
    *(
        on_job(
            f"history-{f}",
            f"history customers --format {f}",
            "history('customers')",
            duckdb_copies("FROM history.customers ORDER BY customer_id, inscribed_from", f),
            2,
        )
        for f in ("csv", "json")
    ),
    on_job("raw", "raw 1 --format csv", "raw(1)", duckdb_copies(f"FROM {_FILE('csv')}", "csv")),
    on_job("export", "export marts", "export('marts')", duckdb_copies(_SALES, "parquet")),
    on_job("nothing-to-do", "run", "run()", OPENING),
    on_job("status", "status", "status()", OPENING),
    on_job("erase", f"erase customers {PERSON} --yes", f"erase('customers', '{PERSON}')", JOB_LOAD, 0.33),
    on_job("restrict", f"restrict customers {PERSON}", f"restrict('customers', '{PERSON}')", JOB_LOAD),
    on_job("subject", f"subject customers {PERSON}", f"subject('customers', '{PERSON}')", JOB_LOAD),
    on_job("undo", "undo 2", "undo(2)", JOB_LOAD),
    on_job("verify", "verify", "verify()", JOB_LOAD),
    on_job("rebuild", "rebuild", "rebuild()", JOB_LOAD),
    on_job("replay", "rebuild --vault", "rebuild(vault=True)", JOB_LOAD),
    on_job("backup", "backup new.tar", "backup('new.tar')", COPYING),
    on_job("restore", "restore kept.tar --yes", "restore('kept.tar', overwrite=True)", COPYING),
    on_job(
        "profile",
        "profile customers",
        "profile('customers')",
        bare_sql("DuckDB's SUMMARIZE", "SUMMARIZE latest.customers"),
    ),
    *(
        on_job(name, command, call, bare_sql("DuckDB counts the groups", groups))
        for groups in ["SELECT country, segment, count(*) FROM latest.customers GROUP BY ALL"]
        for name, command, call in (
            ("risk", "risk places", "risk('places')"),
            ("anonymize", "anonymize places --output places.csv", "anonymize('places', 'places.csv')"),
        )
    ),
]
