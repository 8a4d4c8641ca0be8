"""The checks that a PostgreSQL server and table can be captured, and the table's publication."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any, NamedTuple

from entrepot.errors import SourceError
from entrepot.extract.capture.log_reader import find_key_headers
from entrepot.extract.remote.postgres import PostgresTable
from entrepot.sql import quote

if TYPE_CHECKING:
    from psycopg import Connection

LEAF_TABLES = """(
    SELECT relid::oid FROM pg_partition_tree(%(oid)s::oid) WHERE isleaf
    UNION SELECT oid FROM pg_class WHERE oid = %(oid)s AND relkind = 'r')"""
"""SQL for the oids of the tables that hold the rows: the table itself, or its partitions."""
_OPTIONS = "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"


class Published(NamedTuple):
    """The facts about a published table that are compared between runs, or needed to read its log."""

    oid: int
    publication: str | None  # changes when the publication is altered, which may have lost changes
    shape: str  # changes when rows may have changed without showing in the log
    is_unique: bool  # an index keeps the source's key unique at every step of a transaction


class _TableInfo(NamedTuple):
    oid: int
    name: str
    kind: str
    is_logged: bool
    has_children: bool
    may_read: bool
    may_publish: bool


def publish(table: PostgresTable, name: str, *, dry_run: bool) -> Published:
    """Check that the table can be captured, and create or correct its publication if needed.

    If the role lacks a right, the error lists every SQL statement that an administrator must run.
    """
    connection, info = table.connection, _describe_table(table)
    if problem := _find_identity_problem(connection, info, find_key_headers(table) if info.may_read else []):
        raise SourceError(problem + ("" if dry_run else _unpublish(connection, name, info)))
    server_setup = _list_server_setup(connection, info)
    statements = _list_publication_setup(connection, name, info)
    if server_setup or (statements and not info.may_publish):
        listed = "".join(f"\n    {line}" for line in [*server_setup, *(f"{s};" for s in statements)])
        raise SourceError(f"The server is not set up for capture. As a superuser, in this database:{listed}")
    shape = _digest_shape(table, info)
    for statement in [] if dry_run else statements:
        connection.execute(statement)
    state = connection.execute(
        """SELECT p.xmin || '/' || coalesce(r.oid, 0) FROM pg_publication p
        LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = %s WHERE p.pubname = %s""",
        [info.oid, name],
    ).fetchone()
    unique = connection.execute(
        """SELECT FROM pg_index i WHERE indrelid = %s AND indisunique AND indimmediate AND indpred IS NULL
        AND (indkey::int2[])[:indnkeyatts - 1] <@ ARRAY(
            SELECT attnum FROM pg_attribute WHERE attrelid = i.indrelid AND attname = ANY (%s))""",
        [info.oid, find_key_headers(table)],
    )
    return Published(info.oid, state[0] if state else None, shape, unique.rowcount > 0)


def _describe_table(table: PostgresTable) -> _TableInfo:
    """Look the table up in the catalog. Fail if it is missing, or if the log does not have its rows."""
    row = table.connection.execute(
        """SELECT c.oid, format('%%I.%%I', n.nspname, c.relname), c.relkind, c.relpersistence = 'p',
            c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
            has_table_privilege(c.oid, 'SELECT'),
            pg_has_role(c.relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass(%s)""",
        [table.relation],
    ).fetchone()
    if row is None:
        raise SourceError(f"The database has no table {table.source.table}. Check its name and its schema.")
    found = _TableInfo(*row)
    if found.kind not in "rp" or not found.is_logged or found.has_children:
        raise SourceError(
            f"{found.name} is a view, or a table that is unlogged, foreign or inherited from: the log does "
            "not have its rows. Capture the tables behind it, or read it with a cursor or as a snapshot."
        )
    return found


def _find_identity_problem(connection: Connection[Any], table: _TableInfo, key: list[str]) -> str | None:
    """Return a message if the table's replica identity is missing or does not cover the key, else None.

    The log identifies a deleted row only by its replica identity. A published table that has none refuses
    updates and deletes.
    """
    for name, is_full, columns in connection.execute(
        f"""SELECT c.oid::regclass::text, c.relreplident = 'f', ARRAY(
            SELECT a.attname::text FROM pg_index i JOIN pg_attribute a
                ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
            WHERE i.indexrelid = pg_get_replica_identity_index(c.oid))
        FROM pg_class c WHERE c.oid IN {LEAF_TABLES}""",
        {"oid": table.oid},
    ).fetchall():
        full = f"\n    ALTER TABLE {name} REPLICA IDENTITY FULL;"
        if not is_full and not columns:
            return (
                f"{name} has no primary key that the log can use, and publishing it would make its own "
                "updates and deletes fail. Run one of these:"
                f"\n    ALTER TABLE {name} ADD PRIMARY KEY ({', '.join(map(quote, key))});{full}"
            )
        if not is_full and not set(key) <= set(columns):
            return (
                f"The log names a deleted row of {name} by {', '.join(columns)}, and the source's key is "
                f"{', '.join(key)}. Declare the first as key, or run:{full}"
            )
    return None


def _unpublish(connection: Connection[Any], name: str, table: _TableInfo) -> str:
    """Take a table that has lost its replica identity out of the publication, so that it can be updated.

    Return a sentence to append to the error: what was done, or what the owner must do.
    """
    if not _is_published(connection, name, table) or not _find_identity_problem(connection, table, []):
        return ""
    statement = f"ALTER PUBLICATION {quote(name)} DROP TABLE {table.name}"
    owned = "SELECT FROM pg_publication WHERE pubname = %s AND pg_has_role(pubowner, 'USAGE')"
    if not connection.execute(owned, [name]).rowcount:
        return f"\nIt is published, so they fail now. To let them through meanwhile:\n    {statement};"
    connection.execute(statement)
    return "\nMeanwhile it has been taken out of the publication."


def _is_published(connection: Connection[Any], name: str, table: _TableInfo) -> bool:
    listed = """SELECT FROM pg_publication_tables
        WHERE pubname = %s AND format('%%I.%%I', schemaname, tablename) = %s"""
    return connection.execute(listed, [name, table.name]).rowcount > 0


def _list_server_setup(connection: Connection[Any], table: _TableInfo) -> list[str]:
    """Return the SQL statements that a superuser must run before this role can capture the table."""
    level, role, replicates, is_standby = connection.execute(
        """SELECT current_setting('wal_level'), quote_ident(rolname), rolsuper OR rolreplication OR EXISTS (
            SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')
        ), pg_is_in_recovery() FROM pg_roles WHERE rolname = current_user"""
    ).fetchall()[0]
    if is_standby:
        raise SourceError("The server is a standby. Give the address of the primary.")
    statements = {
        "ALTER SYSTEM SET wal_level = logical;  -- then restart the server": level == "logical",
        f"ALTER ROLE {role} REPLICATION;": replicates,
        f"GRANT SELECT ON {table.name} TO {role};": table.may_read,
    }
    return [statement for statement, done in statements.items() if not done]


def _list_publication_setup(connection: Connection[Any], name: str, table: _TableInfo) -> list[str]:
    """Return the SQL statements that make the publication cover every change to the table."""
    found = connection.execute(
        """SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND (pubviaroot OR %s), EXISTS (
            SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = %s
            AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
        ) FROM pg_publication p WHERE pubname = %s""",
        [table.kind == "r", table.oid, name],
    ).fetchone()
    if found is None:
        return [f"CREATE PUBLICATION {quote(name)} FOR TABLE {table.name} WITH ({_OPTIONS})"]
    publishes_all, is_filtered = found
    statements = {
        f"SET ({_OPTIONS})": not publishes_all,
        f"DROP TABLE {table.name}": is_filtered,
        f"ADD TABLE {table.name}": is_filtered or not _is_published(connection, name, table),
    }
    return [f"ALTER PUBLICATION {quote(name)} {change}" for change, due in statements.items() if due]


def _digest_shape(table: PostgresTable, info: _TableInfo) -> str:
    """Return a digest of the selected columns' definitions and the table's partitions.

    The log does not show an altered column, nor a partition that is truncated, attached or dropped. A changed
    digest reveals them.
    """
    columns = table.connection.execute(
        """SELECT attname, attgenerated <> '', xmin::text FROM pg_attribute
        WHERE attrelid = %s AND attname = ANY (%s) ORDER BY attnum""",
        [info.oid, table.selected],
    ).fetchall()
    if generated := [name for name, is_generated, _ in columns if is_generated]:
        raise SourceError(
            f"{generated[0]} is a generated column, which the log leaves out. "
            "Remove it from the source's columns, and derive it with a rule."
        )
    partitions = table.connection.execute(
        f"SELECT relfilenode FROM pg_class WHERE oid IN {LEAF_TABLES} AND oid <> %(oid)s ORDER BY 1",
        {"oid": info.oid},
    ).fetchall()
    return hashlib.sha256(repr([info.oid, columns, partitions]).encode()).hexdigest()[:16]
