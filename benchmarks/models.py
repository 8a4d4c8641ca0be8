"""Three SQL models on the main job: what they add to a run with 1,000 new sales, and to a rebuild.

Two warehouses take the same files, one with the models and one without. Each figure for the models is the
difference between two whole commands, so it includes recording the changed rows, and the commit.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

import job

MODELS = '''
[models.monthly]
sql = """
SELECT date_trunc('month', sold_at)::DATE AS month, segment, count(*) AS sales, sum(amount) AS revenue
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)
GROUP BY ALL"""

[models.customer_value]
sql = """
SELECT customer_id, count(*) AS sales, sum(amount) AS revenue, max(sold_at) AS last_sold_at
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)
GROUP BY ALL"""

[models.running]
sql = """
SELECT sale_id, customer_id, sold_at,
    sum(amount) OVER (PARTITION BY customer_id ORDER BY sold_at, sale_id) AS running_total
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)"""
'''
PROGRAM = (sys.executable, "-m", "entrepot")


def write_new_sales(size: int, day: int, project: Path) -> None:
    """A thousand sales of customers drawn at random, on the last day of the job's three months."""
    select = f"""
        SELECT printf('S%09d', n) AS sale_id, printf('C%08d', r % {size}) AS customer_id,
            TIMESTAMP '2026-03-31' + to_seconds(n % 1000) AS sold_at,
            1 + r // 7 % 9 AS quantity, (r // 11 % 50000 / 100)::DECIMAL(12, 2) AS amount
        FROM (
            SELECT range AS n, {job.dice(5, 10**15, "range")} AS r
            FROM range({5 * size + 1000 * day}, {5 * size + 1000 * (day + 1)})
        )"""
    job.write_csv(select, project / "inbox" / f"sales_2026-04-{day + 2:02}.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    files, projects = job.generate(options.customers), {}
    for name, text in (("without", job.PROJECT), ("with", job.PROJECT + MODELS)):
        projects[name] = job.new_project(job.TOOLS / "runs" / f"models_{name}", text)
        for file in job.STEPS.values():
            job.deliver(files / file, projects[name])
        job.measure(*PROGRAM, "run", cwd=projects[name])

    costs = {command: {name: [] for name in projects} for command in ("run", "rebuild")}
    for day in range(options.rounds):
        for name, project in projects.items():
            write_new_sales(options.customers, day, project)
            costs["run"][name].append(job.measure(*PROGRAM, "run", cwd=project))
    job.measure(*PROGRAM, "verify", cwd=projects["with"])  # it fails unless each model equals a rebuild
    for _ in range(min(options.rounds, 3)):
        for name, project in projects.items():
            costs["rebuild"][name].append(job.measure(*PROGRAM, "rebuild", cwd=project))

    print("| | Without the models | With them | The models | The models, CPU |\n|---|---:|---:|---:|---:|")
    added = {}
    for command, title in (("run", "1,000 new sales"), ("rebuild", "`rebuild`")):
        plain, whole = (median(cost.seconds for cost in costs[command][name]) for name in projects)
        plain_cpu, whole_cpu = (
            median(cost.cpu_seconds for cost in costs[command][name]) for name in projects
        )
        added[command] = whole - plain, whole_cpu - plain_cpu
        print(f"| {title} |", *(f"{seconds:.2f} s |" for seconds in (plain, whole, *added[command])))
    shares = (refresh / rebuild for refresh, rebuild in zip(added["run"], added["rebuild"], strict=True))
    print(f"| Refresh as a share of the rebuild | | | {' | '.join(f'{share:.0%}' for share in shares)} |")


if __name__ == "__main__":
    main()
