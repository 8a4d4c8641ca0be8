"""Bare SQL that stores each row as often as Entrepot does: raw, in a satellite and in a mart.

It has no checks, gates, ledger or registry of keys. A floor, not a peer.
"""

import sys

import duckdb
from columns import ATTRIBUTES, CUSTOMER, SALE, date_of

step, file = sys.argv[1:]
at, raw = f"TIMESTAMP '{date_of(file)}'", f"'raw_{step}.parquet'"
columns = SALE if step == "facts" else CUSTOMER
key = next(iter(columns))
typed = f"""(
    SELECT md5_number({key})::UUID AS hash_key,
        {", ".join(f"{name}::{kind} AS {name}" for name, kind in columns.items())},
        file_row_number AS line, {at} AS inscribed_at
    FROM read_parquet({raw}, file_row_number = true))"""
customer = ", ".join(CUSTOMER)

db = duckdb.connect(config={"preserve_insertion_order": False})
db.execute("""
    SET disabled_compression_methods = 'dictionary';
    ATTACH 'warehouse.duckdb' (STORAGE_VERSION 'v1.0.0'); USE warehouse""")
if step != "nothing":
    declared = dict.fromkeys(columns, "TEXT")
    texts = f"read_csv('{file}', header = true, auto_detect = false, columns = {declared})"
    db.execute(f"COPY (FROM {texts}) TO {raw} (COMPRESSION lz4, DICTIONARY_SIZE_LIMIT 0)")
if step == "first":
    db.execute(f"""
        CREATE TABLE sat_customers AS FROM {typed};
        CREATE TABLE customers AS
        SELECT rowid AS sk, {customer}, inscribed_at AS valid_from, NULL::TIMESTAMP AS valid_to
        FROM sat_customers""")
elif step in ("second", "delta"):
    differs = " OR ".join(f"n.{column} IS DISTINCT FROM o.{column}" for column in ATTRIBUTES)
    db.execute(f"""
        BEGIN;
        CREATE TEMP TABLE changes AS
        SELECT o.sk, n.* FROM {typed} n
        {"FULL" if step == "second" else "LEFT"} JOIN (FROM customers WHERE valid_to IS NULL) o
            ON o.customer_id = n.customer_id
        WHERE {differs};
        INSERT INTO sat_customers SELECT * EXCLUDE (sk) FROM changes;
        UPDATE customers SET valid_to = {at} WHERE sk IN (SELECT sk FROM changes);
        INSERT INTO customers
        SELECT (SELECT max(sk) FROM customers) + row_number() OVER (), {customer}, {at}, NULL
        FROM changes WHERE customer_id IS NOT NULL;
        COMMIT""")
elif step == "facts":
    db.execute(f"""
        CREATE TABLE sat_sales AS FROM {typed};
        CREATE TABLE sales AS
        SELECT s.sale_id, c.sk, s.sold_at, s.quantity, s.amount
        FROM sat_sales s LEFT JOIN customers c ON c.customer_id = s.customer_id
            AND c.valid_from <= s.sold_at AND s.sold_at < coalesce(c.valid_to, '9999-01-01')""")
db.close()
