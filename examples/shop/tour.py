"""Load the shop in a copy of this folder (default: ./shop-demo), showing each command as it goes."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARSER = argparse.ArgumentParser(description=__doc__)
PARSER.add_argument("folder", nargs="?", default="shop-demo", type=Path)
DEMO = PARSER.parse_args().folder.resolve()
MARK = ".made-by-the-tour"
SALES_BY_CITY = """
SELECT coalesce(c.city, '(' || c.member || ')') AS city, count(*) AS sales, sum(f.amount) AS amount
FROM mart.fact_sales f JOIN mart.dim_customer c USING (customer_sk) GROUP BY 1 ORDER BY 3 DESC"""


def tell(words: str) -> None:
    print(f"\n# {words}", flush=True)


def entrepot(*arguments: str, expect: int = 0) -> None:
    print("$ entrepot", *(f'"{word}"' if " " in word else word for word in arguments), flush=True)
    if subprocess.call([sys.executable, "-m", "entrepot", *arguments], cwd=DEMO) != expect:
        sys.exit("That is not how the command should have ended.")


if DEMO.exists():
    if not (DEMO / MARK).exists():
        sys.exit(f"{DEMO} exists, and the tour did not make it. Name another folder.")
    shutil.rmtree(DEMO)
shutil.copytree(HERE, DEMO, ignore=shutil.ignore_patterns("later", "tour.py", ".entrepot*", "*.duckdb"))
(DEMO / MARK).touch()

tell("Four days of files. One has bad rows: it stops, and all the others load.")
entrepot("run", expect=3)
entrepot("errors", "6")
tell("Customer C06 is in no list yet, and one sale had no card. Neither sale is dropped.")
entrepot("sql", SALES_BY_CITY)

tell("Now come the mended file, a correction of 1 October, and the customers of 2 October, late.")
shutil.copytree(HERE / "later", DEMO / "inbox", dirs_exist_ok=True)
entrepot("run")
tell("The late file lands where it belongs: C01 moved on the 2nd, not the 4th, and her sales follow.")
entrepot("history", "customers", "--key", "C01")
entrepot("sql", SALES_BY_CITY)
tell("Her document has her purchases, each at the price of its day: the bowl has since gone up to 20.00.")
entrepot("document", "customers", "C01")
entrepot("verify")
tell(f"The warehouse is in {DEMO}. Go there and try `entrepot --help`.")
