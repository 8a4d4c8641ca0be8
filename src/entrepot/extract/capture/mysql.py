"""Capturing a table of MariaDB or MySQL. The server keeps its binlog by its own rules."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from entrepot.errors import SourceError
from entrepot.extract.capture.binlog import stream
from entrepot.extract.capture.binlog.events import Binlog, Name, Parent, Place, birth, identifiers
from entrepot.extract.capture.log_reader import Event, Follower, key_headers
from entrepot.extract.capture.log_retention import Retention
from entrepot.extract.delivery import Delivery, Position, Request
from entrepot.extract.remote.mysql import MySQLTable, arguments, connected, explained
from entrepot.extract.remote.tables import driver

_NEEDED = {"binlog_format": "ROW", "binlog_row_metadata": "FULL"}
_DENIED = (1044, 1045, 1142, 1227)
_LOCK_PATIENCE = 5  # seconds: writers queue behind a lock that waits


def deliveries(url: str, request: Request) -> Iterator[Delivery]:
    position = request.position or {}
    with connected(url) as connection:
        server = _Server(url, connection)
        server.check()
        table = MySQLTable(connection, request.source)
        binlog, follower = server.binlog(table), Follower(request, table, server.is_unique(table))
        shape = [*binlog.table, *table.selected]
        gap = server.gap(position) if position else None
        follows = bool(position) and not gap and position["shape"][:2] == shape[:2]
        if follows:
            yield from follower.changes(server.events(binlog, position["place"], server.end()))
        why = follower.position.get("doubt") or gap
        if position and position["shape"] != shape:
            why = gap or "Its table or its columns have changed."
        if not follows or why or request.full:
            place = server.begin_snapshot(table, request.dry_run)
            time = server.now()
            if follows:
                yield from follower.changes(server.events(binlog, follower.position["place"], place))
            yield follower.snapshot(time, [*place, server.birth(place[0])], why, shape=shape)


def retention(url: str, position: Position) -> Retention:
    pymysql = driver("mysql", "pymysql")
    settings = arguments(url) | {"connect_timeout": 3, "read_timeout": 3}
    with explained(), pymysql.connect(**settings) as connection:
        server = _Server(url, connection)
        if gap := server.gap(position):
            return Retention(0, f"{gap} The next run takes a new snapshot.")
        sizes, (file, offset, _) = server.files(), position["place"]
        return Retention(sum(list(sizes.values())[list(sizes).index(file) :]) - offset)


class _Server:
    def __init__(self, url: str, connection: Any) -> None:
        self.url, self.connection = url, connection
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        self.errors = driver("mysql", "pymysql.err")

    def rows(self, statement: str, *values: str) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return [[v.decode() if isinstance(v, bytes) else v for v in row] for row in cursor.fetchall()]

    def now(self) -> int:
        return int(self.rows("SELECT CAST(unix_timestamp(now(6)) * 1000000 AS SIGNED)")[0][0])

    def files(self) -> dict[str, int]:
        return {name: int(size) for name, size, *_ in self.rows("SHOW BINARY LOGS")}

    def end(self) -> Place:
        file, offset, *_ = self._status()
        return [file, int(offset)]

    def _status(self) -> list[Any]:
        version = tuple(map(int, self.connection.get_server_info().split(".")[:2]))
        renamed = not self.is_mariadb and version >= (8, 2)
        return list(self.rows("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")[0])

    def birth(self, file: str) -> str:
        with connected(self.url) as connection:
            events = stream.dump(connection, file, 4)
            return next(birth(event) for event in events if event[4] == stream.DESCRIPTION)

    def check(self) -> None:
        names = ", ".join(f"'{name}'" for name in ("log_bin", *_NEEDED))
        settings = dict(self.rows(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"))
        if "binlog_row_metadata" not in settings:
            raise SourceError(
                "Capture needs MariaDB 10.5 or MySQL 8.0, or later. Use a cursor on this server."
            )
        wrong = {name: value for name, value in _NEEDED.items() if settings[name] != value}
        steps = [f"SET GLOBAL {name} = '{value}';" for name, value in wrong.items()]
        lasting = [f"{name} = {value}" for name, value in wrong.items()]
        if settings["log_bin"] != "ON":
            lasting += ["log_bin", "server_id = 1", "# then restart the server"]
        elif not self._may_read_log():
            steps.append(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {self._user()};")
        if steps or lasting:
            told = (("As an administrator:", steps), ("Under [mysqld] in its option file:", lasting))
            listed = "\n".join("\n    ".join([title, *lines]) for title, lines in told if lines)
            raise SourceError(f"The server is not set up for capture. {listed}")

    def _may_read_log(self) -> bool:
        with connected(self.url) as connection:
            try:
                next(stream.dump(connection, *self.end()))
            except self.errors.MySQLError as error:
                if error.args[0] not in _DENIED:
                    raise
                return False
        return True

    def _user(self) -> str:
        user, _, host = self.rows("SELECT current_user()")[0][0].rpartition("@")
        return f"{self.connection.escape(user)}@{self.connection.escape(host)}"

    def gap(self, position: Position) -> str | None:
        """Why the binlog cannot go on from the position."""
        if "slot" in position:
            return "It was a PostgreSQL table before."
        file, offset, born = position["place"]
        if self.files().get(file, 0) < offset or self.birth(file) != born:
            return f"The server no longer has the binlog {file}. Changes may have been missed."
        return None

    def binlog(self, table: MySQLTable) -> Binlog:
        selected, parts = table.selected, table.source.table_parts
        wanted = [self.rows("SELECT database()")[0][0] or "", *parts][-2:]
        of_it = "WHERE table_schema = %s AND table_name = %s"
        database, name, engine, kind = self.rows(
            f"SELECT table_schema, table_name, engine, table_type FROM information_schema.tables {of_it}",
            *wanted,
        )[0]
        if kind != "BASE TABLE" or engine != "InnoDB":
            raise SourceError(
                f"{table.source.table} is not a plain InnoDB table, so no snapshot of it meets the binlog. "
                f"Read it with a cursor, or run: ALTER TABLE {table.relation} ENGINE = InnoDB;"
            )
        _, _, only, ignored, *_ = self._status()
        if database in ignored.split(",") or (only and database not in only.split(",")):
            raise SourceError(f"The binlog leaves {database} out. Correct binlog_do_db or binlog_ignore_db.")
        types = dict(
            self.rows(f"SELECT column_name, column_type FROM information_schema.columns {of_it}", *wanted)
        )
        return Binlog(
            (database, name),
            {column: types[column] for column in selected},
            key_headers(table),
            self._parents((database, name)),
            self._charsets(),
            self.is_mariadb,
            self.now(),
        )

    def is_unique(self, table: MySQLTable) -> bool:
        indexes: dict[str, set[str]] = {}
        for _, repeats, index, _, column, *_ in self.rows(f"SHOW INDEX FROM {table.relation}"):
            if repeats == "0":
                indexes.setdefault(index, set()).add(column)
        return any(columns <= set(key_headers(table)) for columns in indexes.values())

    def _charsets(self) -> dict[int, str]:
        select = "SELECT id, character_set_name FROM information_schema."
        newer = self.is_mariadb and self.rows(
            "SHOW COLUMNS FROM information_schema.collation_character_set_applicability LIKE 'ID'"
        )
        found = self.rows(select + ("collation_character_set_applicability" if newer else "collations"))
        return {int(number): charset for number, charset in found}

    def _parents(self, table: Name) -> dict[Name, Parent]:
        """Those of its parents too, as a cascade goes on from table to table."""
        parents: dict[Name, Parent] = {}
        due = [table]
        for child in due:
            for name, columns, on_delete, on_update in self._cascades(child):
                due += [] if name in due else [name]
                parent = parents.setdefault(name, Parent())
                parent.on_delete |= on_delete
                parent.on_update |= set(columns if on_update else ())
        return parents

    def _cascades(self, child: Name) -> Iterator[tuple[Name, list[str], bool, bool]]:
        """From the table's definition, as information_schema hides the rules from a user who only reads."""
        try:
            name = ".".join("`" + part.replace("`", "``") + "`" for part in child)
            definition = self.rows(f"SHOW CREATE TABLE {name}")[0][1]
        except self.errors.MySQLError as error:
            if error.args[0] not in _DENIED:
                raise
            raise SourceError(
                f"Changes to {child[1]} cascade, so it must be read too. As an administrator:\n"
                f"    GRANT SELECT ON {name} TO {self._user()};"
            ) from None
        for target, columns, rules in re.findall(
            r"FOREIGN KEY .*? REFERENCES (.+?) \((.+?)\)(.*)", definition
        ):
            on_delete, on_update = (
                bool(re.search(f"ON {e} (CASCADE|SET)", rules)) for e in ("DELETE", "UPDATE")
            )
            if on_delete or on_update:
                database, table = [child[0], *identifiers(target)][-2:]
                yield (database, table), identifiers(columns), on_delete, on_update

    def events(self, binlog: Binlog, start: Place, end: Place) -> Iterator[Event]:
        binlog.now = self.now()
        with connected(self.url) as connection:
            yield from binlog.events(stream.dump(connection, *start[:2]), start, end)

    def begin_snapshot(self, table: MySQLTable, dry_run: bool) -> Place:
        """MariaDB says where a snapshot stands in the binlog. On MySQL, writers pause meanwhile."""
        self.connection.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        with ExitStack() as held:
            if not self.is_mariadb and not dry_run:
                self._lock(held.enter_context(connected(self.url)), table)
            self.connection.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            self.rows(f"SELECT 1 FROM {table.relation} LIMIT 1")  # nobody may alter it from here on
            if not self.is_mariadb:
                return self.end()
        status = {name.lower(): value for name, value in self.rows("SHOW STATUS LIKE 'binlog_snapshot_%'")}
        return [status["binlog_snapshot_file"], int(status["binlog_snapshot_position"])]

    def _lock(self, connection: Any, table: MySQLTable) -> None:
        try:
            connection.query(f"SET lock_wait_timeout = {_LOCK_PATIENCE}")
            connection.query(f"LOCK TABLES {table.relation} READ")
        except self.errors.MySQLError as error:
            if error.args[0] in _DENIED:
                database = table.quote(self.rows("SELECT database()")[0][0] or table.source.table_parts[0])
                raise SourceError(
                    "A snapshot locks the table for an instant. As an administrator:\n"
                    f"    GRANT LOCK TABLES ON {database}.* TO {self._user()};"
                ) from None
            raise SourceError(
                f"A snapshot locks {table.source.table} for an instant, and it was in use for over "
                f"{_LOCK_PATIENCE} seconds. Run again."
            ) from None
