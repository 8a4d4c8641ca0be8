"""DuckDB reads no XML, so this is a Python model. An empty element gives "", and an absent one null."""

from pathlib import Path
from xml.etree.ElementTree import iterparse

import pyarrow as pa

FIELDS = [
    "file",
    "on",
    "at",
    "customer_id",
    "first_name",
    "last_name",
    "tier",
    "email",
    "postcode",
    "account_id",
    "plan",
]


def model(dbt, session):
    loaded = set()
    if dbt.is_incremental:
        loaded = {name for (name,) in session.sql(f"SELECT DISTINCT file FROM {dbt.this}").fetchall()}
    rows = [
        {"file": file.name, **action.attrib, **{field.tag: field.text or "" for field in action}}
        for file in Path("inbox").glob("actions_*.xml")
        if file.name not in loaded
        for _, action in iterparse(file)
        if action.tag == "action"
    ]
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(FIELDS, pa.string())))
