"""Operations on the marts: their rules, their lineage, and copies of them for other programs."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations
from entrepot.errors import UsageError
from entrepot.flow.people.erasing import before_handing_out
from entrepot.flow.session import reading, writing
from entrepot.project.settings import nearest

if TYPE_CHECKING:
    import pyarrow as pa

    from entrepot.flow.answers.history import Instant


class Marts(Operations):
    def rules(self, *names: str) -> pa.Table:
        """Try rules (default: all) on their examples, and on the rows that marts and documents give them."""
        import pyarrow as pa

        from entrepot.documents import trials as document_trials
        from entrepot.flow.upkeep.migration import layout
        from entrepot.ledger import Ledger
        from entrepot.ledger.ledger import FORMAT
        from entrepot.marts import trials

        project = self.project
        for name in names:
            if name not in project.rules:
                raise UsageError(f'There is no rule "{name}". {nearest(name, project.rules)}')
        chosen = list(names or project.rules)
        with self.workspace.connect() as engine:
            found = [trial for name in chosen for trial in trials.on_examples(engine, project, name)]
            ledger = Ledger(engine)
            if (
                ledger.exists()
                and ledger.format == FORMAT
                and all(ledger.get("layout", n) == layout(s) for n, s in project.sources.items())
            ):
                sound = set(chosen) - {trial.rule for trial in found if trial.problem}
                found += trials.on_rows(engine, project, sound)
                found += document_trials.on_rows(engine, project, sound)
        found = sorted(dict.fromkeys(found), key=lambda trial: chosen.index(trial.rule))
        schema = pa.schema(
            {"rule": pa.string(), "case": pa.string(), "passed": pa.bool_(), "problem": pa.string()}
        )
        return pa.Table.from_pylist([{**vars(trial), "passed": not trial.problem} for trial in found], schema)

    def export(
        self, path: str | PathLike[str], *, mart: str | None = None, known_at: Instant | None = None
    ) -> pa.Table:
        """Write the marts, or one data mart, to a .duckdb file or a folder of Parquet files.

        With `known_at`, they are as they stood at that load time. Gives each table with its number of rows.
        """
        import pyarrow as pa

        from entrepot import marts
        from entrepot.flow.answers.history import instant

        then = None if known_at is None else instant(known_at, self.project.zone)
        with reading(self.workspace):  # refuses a project that has never run
            pass
        with writing(self.workspace, adapt=False) as session:
            before_handing_out(session)
            rows = marts.export(session.ledger, self.workspace, Path(path).expanduser(), mart, then)
        return pa.table({"table": list(rows), "rows": list(rows.values())})

    def lineage(self) -> pa.Table:
        """A row for each column of the marts and each source column that gives it, or chooses its row."""
        import pyarrow as pa

        from entrepot.marts.lineage import lineage

        rows = [
            (traced.relation, traced.column, *origin, use, ", ".join(traced.rules) or None)
            for traced in lineage(self.project)
            for use, origins in (
                ("value" if traced.copied else "key", traced.sources),
                ("path", traced.through),
            )
            for origin in origins
        ]
        names = ("relation", "column", "source", "source_column", "use", "rules")
        schema = pa.schema(dict.fromkeys(names, pa.string()))
        return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows], schema)

    def diagram(self, *, lineage: bool = False) -> str:
        """The model as Mermaid; or else its column lineage."""
        from entrepot.marts import diagram

        return diagram.columns(self.project) if lineage else diagram.model(self.project)
