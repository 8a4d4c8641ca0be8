"""Entrepot against dbt-postgres on one throwaway server, on the job of job.py: `python3 do bench postgres`.

dbt's source is loaded with COPY into an unlogged table, and that time counts. Each tool has a database of its
own, with the same memory for sorts, and each figure is the median of the rounds.
"""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

import job
from job import measure
from peers import columns

sys.path.insert(0, str(job.ROOT / "tests"))
from servers.postgres import Database, started

PEERS = Path(__file__).resolve().parent / "peers"
SERVER = {
    "shared_buffers": "2GB",
    "max_wal_size": "8GB",
    "work_mem": "128MB",
    "jit": "off",
    "timezone": "UTC",
}
VERSIONS = """
    SELECT count(*),
        sum(hashtext(concat_ws('|', {columns}, {prefix}valid_from::date, {prefix}valid_to::date)))
    FROM {table}"""
SALES = "SELECT {start}::date, count(*), sum(amount) FROM {tables} GROUP BY 1 ORDER BY 1"


def entrepot(database: Database, folder: Path, step: str, file: Path) -> float:
    if step == "first":
        job.new_project(folder, f'warehouse = "{database.url}"\n{job.PROJECT}')
    job.deliver(file, folder)
    return measure(job.entrepot("postgres"), "run", cwd=folder).seconds


def dbt(database: Database, folder: Path, step: str, file: Path) -> float:
    command = job.environment("dbt-postgres", "dbt-core==1.11.17", "dbt-postgres") / "dbt"
    variables = {
        **{"PGHOST": "127.0.0.1", "PGPORT": str(database.port), "PGDATABASE": database.name},
        **{"PGUSER": database.user, "PGPASSWORD": database.password},
        "JOB_ABSENT": "invalidate" if step in ("first", "second") else "ignore",
    }
    if step == "first":
        shutil.rmtree(folder, ignore_errors=True)
        for layer in ("dbt", "dbt_postgres"):
            shutil.copytree(PEERS / layer, folder, dirs_exist_ok=True)
    declared = ", ".join(map(" ".join, (columns.SALE if step == "facts" else columns.CUSTOMER).items()))
    database.execute(f"""
        DROP TABLE IF EXISTS copied, step; CREATE UNLOGGED TABLE copied ({declared});
        CREATE TABLE step AS SELECT DATE '{columns.date_of(file.name)}' AS day""")
    measure(command, "parse", cwd=folder, **variables)  # not timed: a project in use is parsed already
    copy = ["-c", f"\\copy copied FROM '{file}' (FORMAT csv, HEADER)", "-c", "ANALYZE copied"]
    task = ["run", "--select", "sales"] if step == "facts" else ["snapshot"]
    commands = [["psql", "-X", "-v", "ON_ERROR_STOP=1", *copy], [command, *task]]
    return sum(measure(*words, cwd=folder, **variables).seconds for words in commands)


def result(tool: str, database: Database) -> list[object]:
    """A digest of every version and its period, and the sales by the version that they point at."""
    shown = ", ".join(columns.CUSTOMER)
    if tool == "Entrepot":
        versions = VERSIONS.format(columns=shown, prefix="", table="mart.dim_customer WHERE member = 'known'")
        sales = SALES.format(
            start="(CASE WHEN sold_at < coalesce(valid_to, '9999-01-01') THEN valid_from END)",
            tables="mart.fact_sales JOIN mart.dim_customer USING (customer_sk)",
        )
    else:
        versions = VERSIONS.format(columns=shown, prefix="dbt_", table="customers")
        sales = SALES.format(start="dbt_valid_from", tables="sales LEFT JOIN customers USING (dbt_scd_id)")
    return database.execute(versions) + database.execute(sales)


TOOLS = {"Entrepot": entrepot, "dbt-postgres": dbt}


def after_the_job(database: Database, folder: Path) -> dict[str, float]:
    """Small deliveries of sales. The first correction builds the indexes that the job did not need."""
    seconds, file = {}, folder.parent / "sales_2026-04-02.csv"
    for step, corrected in [("1,000 new sales", 0), ("a first correction", 1), ("a second correction", 2)]:
        job.write_csv(
            f"""SELECT printf('T%09d', range) AS sale_id, printf('C%08d', range) AS customer_id,
                TIMESTAMP '2026-04-02' AS sold_at, 1 AS quantity, if(range < {corrected}, 9, 10) AS amount
            FROM range(1000)""",
            file,
        )
        seconds[step] = entrepot(database, folder, step, file)
    return seconds


def play(server: Database, tool: str, customers: int, steps: list[str]) -> tuple[dict[str, float], object]:
    database, files, seconds = server.database(), job.generate(customers), {}
    folder = job.TOOLS / "runs" / f"{tool}_pg"
    for step in steps:
        seconds[step] = TOOLS[tool](database, folder, step, files / job.STEPS[step])
        database.execute("VACUUM ANALYZE")  # what the server would do between two deliveries
        database.execute("CHECKPOINT")
    found = result(tool, database) if "facts" in steps else None
    if found and tool == "Entrepot":
        seconds |= after_the_job(database, folder)
    server.execute(f"DROP DATABASE {database.name} WITH (FORCE)")
    return seconds, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    steps, fewer = list(job.STEPS), options.customers // 10
    times: dict[str, list[dict[str, float]]] = {tool: [] for tool in TOOLS}
    smaller, results = [], []
    with started(**SERVER) as server:
        for _ in range(options.rounds):
            for tool in TOOLS:
                seconds, found = play(server, tool, options.customers, steps)
                times[tool].append(seconds)
                results.append(found)
            smaller.append(play(server, "Entrepot", fewer, steps[:3])[0]["delta"])
    if any(found != results[0] for found in results):
        sys.exit("The tools disagree:\n" + "\n".join(map(str, results)))

    medians = {
        tool: [statistics.median(run[s] for run in runs) for s in steps] for tool, runs in times.items()
    }
    print(f"| | {' | '.join(steps)} | whole job |\n" + "|---" * 6 + "|")
    for tool, figures in medians.items():
        print(f"| {tool} | " + " | ".join(f"{figure:.2f}" for figure in [*figures, sum(figures)]) + " |")
    print(
        f"\nBoth agree. Entrepot's delta takes {statistics.median(smaller):.2f} s at {fewer:,} keys, "
        f"and {medians['Entrepot'][2]:.2f} s at {options.customers:,}."
    )
    for step in list(times["Entrepot"][0])[len(steps) :]:
        print(f"After the job, {step}: {statistics.median(run[step] for run in times['Entrepot']):.2f} s")
    for tool, runs in times.items():
        print(f"{tool}, by round: " + ", ".join(f"{sum(run[s] for s in steps):.1f}" for run in runs))


if __name__ == "__main__":
    main()
