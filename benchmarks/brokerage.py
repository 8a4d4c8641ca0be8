"""Entrepot against dbt on DuckDB, on the warehouse of examples/brokerage: `python3 do bench brokerage`.

A historical load and two daily ones, each a whole process. Each figure is the median of the rounds.
"""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

import duckdb
import job
from job import Cost, measure

EXAMPLE = job.ROOT / "examples" / "brokerage"
DBT_PROJECT = job.ROOT / "benchmarks" / "peers" / "dbt_brokerage"
STEPS = ["history", "day1", "day2"]
PERIOD = "valid_from::TIMESTAMP, valid_to::TIMESTAMP"
# What to compare of each table. Surrogate keys differ, so a trade goes by the versions that it points at.
TABLES = {
    "dim_customer": f"customer_id, first_name, last_name, tier, email, postcode, {PERIOD}",
    "dim_account": f"account_id, plan, customer_id, tier, {PERIOD}",
    "dim_company": f"company_id, name, sector, rating, {PERIOD}",
    "dim_security": f"symbol, dividend, company_id, rating, {PERIOD}",
    "fact_trades": "trade_id, date_sk, placed_at::TIMESTAMP, status, side, quantity, price, fee, "
    "a.account_id, c.customer_id, s.symbol, "
    "a.valid_from::TIMESTAMP, c.valid_from::TIMESTAMP, s.valid_from::TIMESTAMP",
    "holdings": "account_id, symbol, trade_id, placed_at::TIMESTAMP, shares",
    "cash_balances": "account_id, day, moved, balance",
    "price_ranges": "symbol, day, close, high_52_weeks, low_52_weeks",
    "prospect_matches": "prospect_id, income, customer_id",
}
STAR = """JOIN dim_account AS a USING (account_sk) JOIN dim_customer AS c USING (customer_sk)
    JOIN dim_security AS s USING (security_sk)"""


def generate(trades: int) -> Path:
    """Return the folder with the files for this many trades. They are made once."""
    folder = job.TOOLS / "brokerage" / str(trades)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = folder.with_suffix(".partial")
        measure(sys.executable, EXAMPLE / "generate.py", partial, trades, cwd=folder.parent)
        partial.rename(folder)
    return folder


def run_entrepot(folder: Path) -> Cost:
    return measure(job.entrepot(), "run", cwd=folder)


def run_dbt(folder: Path) -> Cost:
    command = job.environment("dbt_brokerage", "dbt-core==1.11.17", "dbt-duckdb", "pyarrow") / "dbt"
    if not (folder / "target").exists():
        measure(command, "parse", cwd=folder)  # not timed: a project in use is parsed already
    return measure(command, "build", cwd=folder)


TOOLS = {"Entrepot": (EXAMPLE, run_entrepot, "mart"), "dbt": (DBT_PROJECT, run_dbt, "main")}


def load(tool: str, files: Path, steps: list[str]) -> tuple[list[Cost], dict[str, object]]:
    """Build a warehouse from nothing. Return the cost of each step, and a digest of each table."""
    project, run, schema = TOOLS[tool]
    folder, costs = job.TOOLS / "runs" / f"brokerage_{tool}", []
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(project, folder)
    for step in steps:
        shutil.copytree(files / step, folder / "inbox", dirs_exist_ok=True)
        costs.append(run(folder))
    with duckdb.connect(str(folder / "warehouse.duckdb"), read_only=True) as db:
        db.execute(f"SET TimeZone = 'UTC'; USE {schema}")
        return costs, {table: db.sql(select_digest(table)).fetchall()[0] for table in TABLES}


def select_digest(table: str) -> str:
    rest = STAR if table == "fact_trades" else "WHERE valid_from NOT NULL" if table.startswith("dim") else ""
    return f"SELECT count(*), sum(hash(row({TABLES[table]})::TEXT)) FROM {table} {rest}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trades", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cpu", action="store_true", help="show CPU seconds, which a busy machine alters less"
    )
    options = parser.parse_args()
    files = generate(options.trades)
    costs: dict[str, list[list[Cost]]] = {tool: [] for tool in TOOLS}
    digests = {}
    for _ in range(options.rounds):
        for tool in TOOLS:
            spent, digests[tool] = load(tool, files, STEPS)
            costs[tool].append(spent)
    _, digests["Entrepot, with day 1 late"] = load("Entrepot", files, ["history", "day2", "day1"])
    for table in TABLES:
        if len({found[table] for found in digests.values()}) > 1:
            sys.exit(f"The results differ in {table}: { {tool: d[table] for tool, d in digests.items()} }")

    seconds = {}
    print("| | history | day 1 | day 2 | in all | peak GiB |\n" + "|---" * 6 + "|")
    for tool, rounds in costs.items():
        steps = [
            statistics.median(c.cpu_seconds if options.cpu else c.seconds for c in step)
            for step in zip(*rounds, strict=True)
        ]
        seconds[tool], peak = [*steps, sum(steps)], max(cost.peak_gib for spent in rounds for cost in spent)
        print(f"| {tool} | " + " | ".join(f"{figure:.2f}" for figure in [*seconds[tool], peak]) + " |")
    ratios = (own / other for own, other in zip(*seconds.values(), strict=True))
    print("| Entrepot against dbt | " + " | ".join(f"{ratio:.2f}x" for ratio in ratios) + " | |")
    print(f"\nAll {len(TABLES)} tables agree, also when day 1 comes after day 2.")


if __name__ == "__main__":
    main()
