"""Operations that only read."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations
from entrepot.commands.sessions import NothingLoaded, open_for_read
from entrepot.privacy.log import log_request
from entrepot.privacy.written_files import record_file
from entrepot.sql import names

if TYPE_CHECKING:
    import pyarrow as pa

    from entrepot.commands.history import Instant
    from entrepot.commands.status import Status

_BATCH_COLUMNS = (
    *("batch", "source", "delivery", "status", "rows", "new", "changed", "deleted", "errors", "reason"),
    *("loaded_at", "delivered_at", "received_at", "kind", "part", "repeated", "warnings", "notes"),
)


class Queries(Operations):
    def status(self) -> Status:
        """Return what needs a person's attention, and the status of each source."""
        from entrepot.commands.status import SourceStatus, Status, read_status

        try:
            with open_for_read(self.workspace) as session:
                return read_status(session)
        except NothingLoaded as nothing:
            return Status(sources=[SourceStatus(name) for name in self.project.sources], notes=[str(nothing)])

    def batches(self, source: str | None = None) -> pa.Table:
        """Return the rows of `audit.batches`, in the order received."""
        from entrepot.ledger.batches import COLUMNS

        name = self.project.source(source).name if source else None
        try:
            with open_for_read(self.workspace) as session:
                where = f"WHERE source = {session.ledger.literal(name)}" if name else ""
                table = session.ledger.table("batches")
                return session.engine.arrow(
                    f"SELECT {names(_BATCH_COLUMNS)} FROM {table} {where} ORDER BY batch"
                )
        except NothingLoaded:
            with self.workspace.connect() as engine:
                nulls = ", ".join(f'{engine.dialect.null(COLUMNS[c])} AS "{c}"' for c in _BATCH_COLUMNS)
                return engine.arrow(f"SELECT {nulls} LIMIT 0")

    def errors(self, batch: int, *, output: str | PathLike[str] | None = None) -> pa.Table:
        """Return a batch's row errors. With `output`, also write a workbook with the bad cells marked."""
        from entrepot.load.quarantine import SHOWN_COLUMNS

        with record_file(self.workspace, Path(output) if output else None, "marked workbook") as written:
            with open_for_read(self.workspace) as session:
                found = session.ledger.batch(batch)
                log_request(self.workspace, "errors", f"batch {found.batch}")
                row_errors = session.engine.arrow(
                    f"SELECT {names(SHOWN_COLUMNS)} FROM {session.ledger.table('errors')} "
                    f'WHERE batch = {found.batch} AND released_by IS NULL ORDER BY line, "column", problem'
                )
                raw = session.raw.open(found) if output else None
            if raw and output:
                from entrepot.staging.marked import write_marked

                written.sources, written.raw = [found.source], found.raw
                write_marked(raw, self.project.source(found.source), row_errors, Path(output))
        return row_errors

    def raw(self, batch: int) -> pa.Table:
        """Return a batch as it was delivered: each row's `_line`, then every field as text."""
        from entrepot.staging.raw import LINE

        with open_for_read(self.workspace) as session:
            raw = session.raw.open(session.ledger.batch(batch))
            log_request(self.workspace, "raw", f"batch {batch}")
            local, columns = session.engine.local, names([LINE, *raw.header, *raw.marks])
            return local.sql(f"SELECT {columns} FROM {raw.scan(local)} ORDER BY {LINE}").to_arrow_table()

    def preview(self, batch: int) -> pa.Table:
        """Return a sample of the rows that a held batch would add, change and delete."""
        from entrepot.commands.review import preview

        log_request(self.workspace, "preview", f"batch {batch}")
        return preview(self.workspace, batch)

    def history(
        self,
        source: str,
        *,
        at: Instant | None = None,
        known_at: Instant | None = None,
        valid_on: Instant | None = None,
        key: object = None,
        changes: bool = False,
    ) -> pa.Table:
        """Return `history.<source>` as known at the load time `known_at` (by default, now).

        `at` keeps only the rows that were live at that inscription time, and `valid_on` those whose business
        validity includes that time. `key` is one value, or a sequence for a composite key. `changes` adds the
        columns that each version changed, and the batch and line that it came from.
        """
        from entrepot.commands.history import select_history

        self.project.shape(source)
        parts = (
            key if isinstance(key, Sequence) and not isinstance(key, str) else [] if key is None else [key]
        )
        with open_for_read(self.workspace) as session:
            select = select_history(
                session,
                source,
                at=at,
                known_at=known_at,
                valid_on=valid_on,
                key=list(map(str, parts)),
                changes=changes,
            )
            log_request(self.workspace, "history", source)
            return session.engine.arrow(select)

    def verify(self, *, deep: bool = False) -> pa.Table:
        """Check the warehouse. Return each `check`, its `relation`, and how many rows are `offending`.

        `deep` also replays the raw batches, and compares the result with the stored history.
        """
        import pyarrow as pa

        from entrepot.commands.verification import verify, verify_against_replay

        with open_for_read(self.workspace) as session:
            findings = verify(session)
        if deep and not any(finding.offending for finding in findings):
            findings += verify_against_replay(self.workspace)
        return pa.Table.from_pylist([finding._asdict() for finding in findings])

    def dbt_sources(self) -> str:
        """Return a dbt `sources.yml` for the marts."""
        from entrepot.integrations.dbt import render_sources_yml

        return render_sources_yml(self.project)

    def relations(self) -> pa.Table:
        """List the relations that are meant for users' queries: each `relation`, and what it `holds`."""
        import pyarrow as pa

        project = self.project
        holds = {f"latest.{name}": "One row for each live key" for name in project.shapes}
        holds |= {f"history.{name}": "One row for each version" for name in project.shapes}
        for kind, tables, what in (("dim", project.dimensions, "members"), ("fact", project.facts, "facts")):
            for name, table in tables.items():
                holds[f"mart.{kind}_{name}"] = table.description or f"The {what} drawn from {table.origin}"
        holds |= {"mart.dim_date": "The calendar"} if project.facts else {}
        holds |= {
            f"mart.{name}": model.description or "A SQL model" for name, model in project.models.items()
        }
        holds |= {"audit.batches": "Each delivery", "audit.errors": "Each bad value"}
        return pa.table({"relation": list(holds), "holds": list(holds.values())})

    def sql(self, query: str) -> pa.Table:
        """Run a read-only query, written in the warehouse's own dialect."""
        with open_for_read(self.workspace) as session:
            log_request(self.workspace, "sql")
            return session.engine.user_query(query)
