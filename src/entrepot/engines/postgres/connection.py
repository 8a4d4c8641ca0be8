"""Connection to PostgreSQL, and translation of its errors into messages with no data values or secrets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from entrepot.errors import BusyError, ProjectError, WarehouseError
from entrepot.secrets import has_unescaped_login, redact, register_secret

Connection = psycopg.Connection[tuple[Any, ...]]
_SETTINGS = {
    "jit": "off",  # JIT can spend seconds compiling a query that runs in milliseconds
    "work_mem": "128MB",
    "hash_mem_multiplier": "4",
    "enable_parallel_hash": "off",  # a hash table that large would not fit a container's shared memory
    "temp_buffers": "256MB",
    "maintenance_work_mem": "256MB",
    "default_statistics_target": "20",  # enough for a load; autovacuum takes a fuller sample later
    "random_page_cost": "1.5",
    "standard_conforming_strings": "on",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "default_transaction_isolation": "read committed",
}


def open_connection(address: str, zone: str, patience: float) -> Connection:
    """Connect to PostgreSQL in autocommit mode. The session waits up to `patience` seconds for a lock."""
    try:
        given = conninfo_to_dict(address)
        host, port = str(given.get("host")), str(given.get("port", ""))
        if has_unescaped_login(address) or "@" in host or not re.fullmatch(r"[\d,]*", port):
            raise psycopg.ProgrammingError  # a piece of the password was taken for the host or the port
    except psycopg.Error:  # its message quotes parts of the address that could not be redacted
        raise ProjectError(
            "warehouse: Write it as postgresql://user:${PASSWORD}@host:5432/database, "
            "with any @, / or % in the password percent-encoded."
        ) from None
    register_secret(str(given.get("password", "")))
    options: dict[str, Any] = {"connect_timeout": 10, "application_name": "entrepot", **given}
    options["client_encoding"] = "utf8"
    try:
        connection = psycopg.connect(**options, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise WarehouseError(
            f"PostgreSQL cannot be reached: {_first_line(str(error)).removeprefix('connection failed: ')}. "
            "Check `warehouse` in the project file, and that the server is up."
        ) from None
    try:
        _configure(connection, zone, patience)
    except BaseException:
        connection.close()
        raise
    return connection


def _configure(connection: Connection, zone: str, patience: float) -> None:
    if connection.info.parameter_status("server_encoding") != "UTF8":
        raise WarehouseError("The database must be able to hold any text. Create one with ENCODING 'UTF8'.")
    settings = _SETTINGS | {"TimeZone": zone, "lock_timeout": str(max(1, round(patience * 1000)))}
    with translate_errors():
        connection.execute(
            "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS s (name, value)",
            [list(settings), list(settings.values())],
        )
        # End the SQL statement of a killed run, which frees its lock. A server on Windows cannot do this.
        with suppress(errors.InvalidParameterValue):
            connection.execute("SET client_connection_check_interval = '1s'")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn psycopg's errors into `WarehouseError`s whose messages quote no data."""
    try:
        yield
    except errors.LockNotAvailable as error:
        raise BusyError(
            "Another session holds what this command needs in PostgreSQL: a second writer, or an open "
            "transaction on a table that must be rebuilt. Try again when it has ended."
        ) from error
    except errors.DependentObjectsStillExist as error:
        others = "; ".join((error.diag.message_detail or "").splitlines()[:3])
        raise WarehouseError(
            f"PostgreSQL: {describe_error(error)}: {others}. Entrepot drops nothing that it did not make. "
            "Drop that yourself, run again, then create it anew."
        ) from error
    except psycopg.DataError as error:  # its message quotes the value, and may be in any language
        kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        raise WarehouseError(f"PostgreSQL: {kind}.") from error
    except psycopg.Error as error:
        raise WarehouseError(f"PostgreSQL: {describe_error(error)}.") from error


def describe_error(error: psycopg.Error) -> str:
    """Return the error's main message, without the detail and the context, which quote rows."""
    return _first_line(error.diag.message_primary or str(error))


def _first_line(message: str) -> str:
    return " ".join(redact(message).partition("\n")[0].split()).rstrip(".")
