"""Entrepot against dbt, dlt, SQLMesh and bare SQL, on the job of job.py: `python3 do bench compare`.

Each step is a whole process. The tools take turns, and each figure is the median of the rounds.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import job
from job import Cost, measure
from peers import columns

PEERS = Path(__file__).resolve().parent / "peers"
STEPS = [*job.STEPS, "nothing"]
FLOORS = {"bare SQL": "sql", "bare vault": "sql_vault"}


@dataclass(frozen=True)
class Tool:
    step: Callable[[Path, str, Path], Cost]  # its folder, the step and its file
    versions: str  # selects each customer's versions, with valid_from and valid_to
    sales: str  # selects each sale's amount, with the valid_from of its customer's version
    zone: str = "UTC"  # the peers are spared converting local times


def entrepot(folder: Path, step: str, file: Path) -> Cost:
    if step == "first":
        job.new_project(folder)
    if step != "nothing":
        job.deliver(file, folder)
    return measure(job.entrepot(), "run", cwd=folder)


def script(name: str, *requirements: str) -> Callable[[Path, str, Path], Cost]:
    def step(folder: Path, step: str, file: Path) -> Cost:
        python = job.environment(name, *requirements) / "python"
        return measure(python, PEERS / f"with_{name}.py", step, file, cwd=folder, TZ="UTC")

    return step


def dbt(folder: Path, step: str, file: Path) -> Cost:
    command = job.environment("dbt", "dbt-core==1.11.17", "dbt-duckdb") / "dbt"
    absent = {"JOB_ABSENT": "invalidate" if step in ("first", "second") else "ignore"}
    if step == "first":
        shutil.copytree(PEERS / "dbt", folder, dirs_exist_ok=True)
    rows = columns.read(str(file)) + (" LIMIT 0" if step == "nothing" else "")
    (folder / "step.json").write_text(json.dumps({"rows": rows, "day": columns.date_of(file.name)}))
    measure(command, "parse", cwd=folder, **absent)  # not timed: a project in use is parsed already
    task = ["run", "--select", "sales"] if step in ("facts", "nothing") else ["snapshot"]
    return measure(command, *task, "--no-populate-cache", cwd=folder, **absent)


TOOLS = {
    "Entrepot": Tool(
        entrepot,
        "FROM mart.dim_customer WHERE member = 'known'",
        """SELECT amount, CASE WHEN sold_at < coalesce(valid_to, '9999-01-01')
            THEN valid_from END AS valid_from
        FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)""",
        job.ZONE,
    ),
    "dbt": Tool(
        dbt,
        "SELECT *, dbt_valid_from AS valid_from, dbt_valid_to AS valid_to FROM customers",
        "SELECT amount, dbt_valid_from AS valid_from FROM sales LEFT JOIN customers USING (dbt_scd_id)",
    ),
    "dlt": Tool(
        script("dlt", "dlt[duckdb,parquet]==1.31.*"),
        "SELECT *, _dlt_valid_from AS valid_from, _dlt_valid_to AS valid_to FROM job.customers",
        "FROM job.sales",
    ),
    "SQLMesh": Tool(
        script("sqlmesh", "sqlmesh==0.236.4", "duckdb<2"), "FROM job.customers", "FROM job.sales"
    ),
    **{
        name: Tool(
            script(program, f"duckdb=={duckdb.__version__}"),
            "FROM customers",
            "SELECT amount, valid_from FROM sales LEFT JOIN customers USING (sk)",
        )
        for name, program in FLOORS.items()
    },
}


def result(tool: Tool, folder: Path) -> tuple[object, ...]:
    """A digest of every version and its period, and the sales by the version that they point at."""
    with duckdb.connect(str(folder / "warehouse.duckdb"), read_only=True) as db:
        db.execute(f"SET TimeZone = '{tool.zone}'")
        values = (f"{name}::{kind}::TEXT" for name, kind in columns.CUSTOMER.items())
        version = ", ".join([*values, "valid_from::DATE", "valid_to::DATE"])
        versions = db.sql(f"SELECT count(*), sum(hash({version})) FROM ({tool.versions})").fetchall()
        sales = (
            f"SELECT valid_from::DATE, count(*), sum(amount) FROM ({tool.sales}) GROUP BY ALL ORDER BY ALL"
        )
        return (*versions, *db.sql(sales).fetchall())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument(
        "--cpu", action="store_true", help="show CPU seconds, which a busy machine alters less"
    )
    options = parser.parse_args()
    files = job.generate(options.customers)
    costs: dict[str, dict[str, list[Cost]]] = {name: {step: [] for step in STEPS} for name in options.tools}
    results = {}
    for _ in range(options.rounds):
        for name in options.tools:
            folder = job.TOOLS / "runs" / name.replace(" ", "_")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            for step in STEPS:
                file = files / job.STEPS.get(step, job.STEPS["facts"])
                costs[name][step].append(TOOLS[name].step(folder, step, file))
            results[name] = result(TOOLS[name], folder)
    if len(set(results.values())) > 1:
        sys.exit("The tools disagree:\n" + "\n".join(f"{name}: {found}" for name, found in results.items()))

    seconds = {
        name: {
            s: statistics.median(c.cpu_seconds if options.cpu else c.seconds for c in runs)
            for s, runs in steps.items()
        }
        for name, steps in costs.items()
    }
    print("| | first | second | delta | facts | nothing to do | whole job | peak GiB |\n" + "|---" * 8 + "|")
    for name, steps in seconds.items():
        steps["whole"] = sum(steps[step] for step in job.STEPS)
        peak = max(cost.peak_gib for runs in costs[name].values() for cost in runs)
        print(f"| {name} | " + " | ".join(f"{figure:.2f}" for figure in [*steps.values(), peak]) + " |")
    if "Entrepot" in seconds and (peers := seconds.keys() - {"Entrepot", *FLOORS}):
        ratios = (
            own / min(seconds[peer][step] for peer in peers) for step, own in seconds["Entrepot"].items()
        )
        print("| against the fastest peer | " + " | ".join(f"{ratio:.2f}x" for ratio in ratios) + " | |")
    print(f"\nAll agree: {next(iter(results.values()))[0][0]:,} versions, and the version of each sale.")


if __name__ == "__main__":
    main()
