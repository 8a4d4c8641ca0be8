"""Load a SQLite database and a paged API, which this script serves, in a temporary copy of this folder."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
BY_PLAN = """
SELECT a.plan, sum(f.amount) AS amount
FROM mart.fact_payments f JOIN mart.dim_account a USING (account_sk) GROUP BY 1 ORDER BY 1"""


def entrepot(*arguments: str) -> None:
    print("$ entrepot", *(f'"{word}"' if " " in word else word for word in arguments), flush=True)
    subprocess.run([sys.executable, "-m", "entrepot", *arguments], check=True)


def at_the_bank(what: str, statements: str) -> None:
    print(f"\n# {what}", flush=True)
    with closing(sqlite3.connect("core.db")) as core:
        core.executescript(statements)


api = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=HERE / "api"))
threading.Thread(target=api.serve_forever, daemon=True).start()
os.environ |= {"BANK_API": f"http://127.0.0.1:{api.server_port}", "no_proxy": "127.0.0.1"}

with TemporaryDirectory() as folder:
    os.chdir(folder)
    shutil.copy(HERE / "entrepot.toml", folder)
    at_the_bank(
        "Two accounts in the database, and three payments on two pages of the API.",
        """CREATE TABLE accounts (account_id, plan, updated_at);
        INSERT INTO accounts
        VALUES ('A1', 'basic', '2025-03-01 08:00'), ('A2', 'basic', '2025-03-01 09:00')""",
    )
    entrepot("run")
    entrepot("sql", BY_PLAN)
    at_the_bank(
        "A1 went premium on 10 March. The cursor finds that, and its later payment follows.",
        "UPDATE accounts SET plan = 'premium', updated_at = '2025-03-10 12:00' WHERE account_id = 'A1'",
    )
    entrepot("run")
    entrepot("sql", BY_PLAN)
    at_the_bank(
        "A2 is deleted. The count of rows no longer agrees, so the next run finds the missing key.",
        "DELETE FROM accounts WHERE account_id = 'A2'",
    )
    entrepot("run", "accounts")
    entrepot("history", "accounts")
    entrepot("verify")
