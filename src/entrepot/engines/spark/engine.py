"""The engine for a warehouse of Iceberg tables on a Spark cluster."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import ParseException, PySparkException

from entrepot.engines.engine import Index, Mode, Relations
from entrepot.engines.server import READ_ONLY_ADVICE, Server, foreign_relation_error
from entrepot.engines.spark import access, scrubbing
from entrepot.engines.spark.cluster import Cluster, describe_error, strip_metadata
from entrepot.engines.spark.commit_log import METADATA_CLEANUP, CommitLog, Schemas
from entrepot.engines.spark.dialect import TYPES, SparkDialect, find_quoted_names, to_backticks
from entrepot.engines.spark.exchange import Exchange
from entrepot.engines.spark.mirror import Mirror
from entrepot.engines.spark.transaction import BranchTransaction, Publisher, make_unique_name
from entrepot.errors import UsageError, WarehouseError
from entrepot.project import Project
from entrepot.secrets import expand_variables
from entrepot.sql import equal, quote

_PROPERTIES = {
    "write.wap.enabled": "true",  # writes go to the session's branch
    "write.format.default": "parquet",
    "write.metadata.metrics.default": "counts",  # no bounds: they could be personal values
    **{f"write.{verb}.mode": "copy-on-write" for verb in ("delete", "update", "merge")},
}
_EXPLAIN = re.compile(r"^\s*EXPLAIN\s+((EXTENDED|FORMATTED|COST|CODEGEN)\s)?", re.IGNORECASE)
_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)


class Spark(Server):
    dialect: SparkDialect

    def __init__(
        self,
        project: Project,
        address: str,
        folder: Path,
        scratch: Path,
        *,
        mode: Mode,
        patience: float,
        note: Callable[[str], None],
    ) -> None:
        super().__init__(project, scratch)
        self.dialect = SparkDialect("spark", TYPES, project.prefix)
        self._mode = mode
        self._cluster = Cluster(project, address)
        self._schemas = Schemas(self._cluster, self.dialect)
        self._log = CommitLog(self._schemas)
        self._publisher = Publisher(self._log, note)
        self._mirror = Mirror(self, self._overwrite)
        self._foreign_names: dict[str, set[str]] = {}  # the names that others use in the project's schemas
        self._in_transaction = self._wrote = False
        self._fatal_error: BaseException | None = None
        self._closing = ExitStack()
        self._closing.callback(super().close)
        self._closing.callback(self._cluster.close)
        try:
            self._begin(folder.resolve(), patience)
        except BaseException:
            self.close()
            raise

    def _begin(self, folder: Path, patience: float) -> None:
        """Take the writers' lock, or pin a snapshot to read, and open the exchange."""
        home, previous_died = folder / ".entrepot", False
        if self._mode == "read":
            self._relations = access.pin_snapshot(self._publisher, home, patience)
        else:
            previous_died = self._closing.enter_context(
                access.lock_for_writing(self._publisher, home, patience)
            )
            for failure in self._publisher.retry_deferred():
                self._publisher.steps.note(failure)
            self._publisher.begin()
            self._relations = self._publisher.find_existing()
        given = expand_variables(self.project.exchange or ".entrepot/exchange", secret=False).rstrip("/")
        url = given if "://" in given else f"file://{folder / given}"
        self._exchange = Exchange(self._cluster, f"{url}/{self._log.identity}", self.scratch)
        self._closing.callback(self._exchange.clear)
        if previous_died:
            self._exchange.delete_leftovers(self._log.require_lock)

    @property
    def _pending(self) -> BranchTransaction:
        return self._publisher.pending

    # SQL statements

    def _prepare_sql(self, statement: str) -> str:
        """Upload the mirrored tables that the SQL reads, and return it rewritten for this transaction."""
        if self._fatal_error:
            raise self._fatal_error
        self._mirror.flush(statement)
        return to_backticks(statement, self._pending.renamed)

    def _write(self, statement: str, table: str) -> None:
        text = self._prepare_sql(statement)
        self._publisher.prepare_write(table)
        self._cluster.run(text)

    def _overwrite(self, table: str, rows: str) -> None:
        self._write(f"INSERT OVERWRITE {table} SELECT * FROM {rows}", table)

    def execute(self, statement: str) -> None:
        if self._mode == "read":
            raise WarehouseError("The warehouse is open only for reading.")
        with self.transaction():
            self._wrote = True
            if not _WRITES.match(statement):
                self._cluster.run(self._prepare_sql(statement))
            elif self._mirror.covers(statement):
                self._mirror.run(statement, changes=find_quoted_names(statement)[0])
            else:
                self._write(statement, table := find_quoted_names(statement)[0])
                self._mirror.invalidate(table)

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        if self._mirror.covers(select) and not self._fatal_error:
            return self._mirror.run(select)
        return self._cluster.run(self._prepare_sql(select))

    def stream(self, select: str) -> pa.RecordBatchReader:
        return self._cluster.stream(self._prepare_sql(select))

    def user_query(self, query: str) -> pa.Table:
        try:
            if not re.match(r"\s*(show|describe|desc)\b", query, re.IGNORECASE):
                # DESCRIBE QUERY only parses queries, so this refuses anything that writes.
                list(self._cluster.fetch_tables(f"DESCRIBE QUERY {_EXPLAIN.sub('', query)}"))
            table = pa.concat_tables(self._cluster.fetch_tables(query))
        except PySparkException as error:
            advice = f" {READ_ONLY_ADVICE}" if isinstance(error, ParseException) else ""
            raise UsageError(f"The query failed: {describe_error(error)}.{advice}") from None
        return table.cast(strip_metadata(table.schema))

    def temp_table(self, name: str, select: str) -> str:
        return self._exchange.materialise(self._prepare_sql(select))

    def upload(self, name: str, select: str) -> str:
        return self._exchange.upload(self.local, select)

    def delete_where(self, table: str, using: str, condition: str) -> None:
        self._merge(table, using, condition, "DELETE")

    def update(self, table: str, using: str, on: Sequence[str], columns: Sequence[str]) -> None:
        changes = ", ".join(f"{quote(column)} = u.{quote(column)}" for column in columns)
        self._merge(table, using, equal(on, "t", "u"), f"UPDATE SET {changes}")

    def _merge(self, table: str, using: str, condition: str, action: str) -> None:
        matched = f"{table} AS t USING {using} AS u ON {condition}"
        self.execute(f"MERGE INTO {matched} WHEN MATCHED THEN {action}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        if self._fatal_error:
            raise self._fatal_error
        self._in_transaction, self._wrote = True, False
        try:
            yield
            self._mirror.flush()
        except BaseException as failure:
            self._roll_back(failure)
            raise
        else:
            self._commit()
        finally:
            self._in_transaction = False
            self._exchange.clear()

    def _commit(self) -> None:
        try:
            if self._mode == "write":
                self._publisher.commit(self._relations)
        except BaseException as failure:  # the next writer finds out from the commit log how far it got
            self._fatal_error = failure
            raise

    def _roll_back(self, failure: BaseException) -> None:
        if self._mode == "write":
            self._fatal_error = failure
            with suppress(WarehouseError):
                self._mirror.invalidate()
                self._publisher.discard()
                self._publisher.begin()
                self._relations, self._fatal_error = self._publisher.find_existing(), None
        elif self._wrote:  # a dry run is one transaction, which cannot be rolled back in part
            self._fatal_error = failure

    # Relations

    def relations(self) -> Relations:
        return dict(self._relations)

    def create_schema(self, schema: str) -> None:
        if schema in self._foreign_names:
            return
        self._schemas.create(schema)
        if schema not in (known := self._log.record.get("schemas", [])):
            self._log.write(schemas=[*known, schema])
        found = self._schemas.list_names(schema) + self._schemas.list_names(schema, "VIEWS")
        own = {name.lower() for its_schema, name in self._publisher.owned_relations if its_schema == schema}
        self._foreign_names[schema] = set(map(str.lower, found)) - own

    def _require_free_name(self, schema: str, name: str) -> str:
        """Create the schema, refuse a name that someone else uses in it, and return the qualified name."""
        table = self.dialect.table(schema, name)
        self.create_schema(schema)
        if name.lower() in self._foreign_names[schema]:
            raise foreign_relation_error(f"{self.dialect.prefix}{schema}.{name}")
        return table

    def create_table(
        self,
        schema: str,
        name: str,
        columns: Mapping[str, str],
        lookups: Sequence[Index] = (),
        runs: Collection[str] = (),
    ) -> None:
        bounded = [
            c for lookup in lookups for c in lookup.columns if lookup.ascending or columns[c] == "int32"
        ]
        properties = _PROPERTIES | {f"write.metadata.metrics.column.{column}": "full" for column in bounded}
        settings = ", ".join(" = ".join(map(self.dialect.string, pair)) for pair in properties.items())
        typed = ", ".join(f"{quote(column)} {self.dialect.type(kind)}" for column, kind in columns.items())
        with self.transaction():
            table = self._require_free_name(schema, name)
            stand_in = self._pending.new_tables[schema, name] = f"{name}__{make_unique_name()}"
            self._pending.renamed[table] = self.dialect.table(schema, stand_in)
            self.execute(
                f"CREATE TABLE {table} ({typed}) USING iceberg TBLPROPERTIES ({settings}, {METADATA_CLEANUP})"
            )
            self._relations[schema, name] = "table"

    def add_column(self, schema: str, name: str, column: str, kind: str) -> None:
        table = self.dialect.table(schema, name)
        with self.transaction():
            if table not in self._pending.renamed:  # a new column shows on every branch, so record its undo
                undo = f"ALTER TABLE {table} DROP COLUMN IF EXISTS {quote(column)}"
                self._log.write(undo=[*self._log.record.get("undo", []), undo])
            self._pending.statements.setdefault(table, [])  # mark a change, with nothing to publish
            super().add_column(schema, name, column, kind)
            self._mirror.invalidate(table)

    def create_view(self, schema: str, name: str, select: str) -> None:
        with self.transaction():
            view, stand_in = self._require_free_name(schema, name), quote(make_unique_name())
            self.execute(f"CREATE TEMPORARY VIEW {stand_in} AS {select}")
            self._pending.renamed[view], self._pending.views[view] = stand_in, select
            self._pending.statements[view] = [f"CREATE OR REPLACE VIEW {view} AS {select}"]
            self._relations[schema, name] = "view"

    def drop(self, schema: str, name: str) -> None:
        table = self.dialect.table(schema, name)
        with self.transaction():
            if stand_in := self._pending.new_tables.pop((schema, name), None):
                self._cluster.purge(self.dialect.table(schema, stand_in))
            elif table in self._pending.written:
                self._publisher.drop_branches([table])
            pending = self._pending
            for mapping in (pending.written, pending.statements, pending.renamed, pending.views):
                mapping.pop(table, None)
            if table in self._publisher.deferred:
                pending.superseded.add(table)
            self._mirror.invalidate(table)
            self._relations.pop((schema, name), None)

    def set_comments(self, schema: str, name: str, comment: str | None, columns: Mapping[str, str]) -> None:
        relation = self.dialect.table(schema, name)
        deferred = None if relation in self._pending.superseded else self._publisher.deferred.get(relation)
        if not comment and not columns and not deferred:
            return
        with self.transaction():
            if deferred:
                self._pending.superseded.add(relation)
                if deferred["select"] and relation not in self._pending.views:
                    self.create_view(schema, name, deferred["select"])
            statements = self._pending.statements.setdefault(relation, [])
            if self._relations[schema, name] == "table":
                statements += self.dialect.build_comment_statements(relation, comment, columns)
                return
            select = self._pending.views.get(relation)
            select = select or self.value(f"SHOW CREATE TABLE {relation}").rpartition("\nAS\n")[2]
            shown = [column for column, *_ in self.rows(f"DESCRIBE QUERY SELECT * FROM {relation}")]
            described = {column: columns.get(column, "") for column in shown}
            statements[:] = [self.dialect.build_commented_view(relation, comment or "", described, select)]

    def scrub(self) -> list[str]:
        self._publisher.recover()  # branches hold on to files too
        for failure in self._publisher.steps.run_deferred([], self._log.record.get("retired", [])):
            raise WarehouseError(f"The rows are deleted, but {failure}")
        self._exchange.delete_leftovers(self._log.require_lock)
        for key, kind in self._relations.items():
            if kind == "table":
                scrubbing.scrub(self._cluster, self.dialect, self.dialect.table(*key))
        return [scrubbing.OUT_OF_REACH]

    def close(self) -> None:
        self._closing.close()
