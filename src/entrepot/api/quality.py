"""Operations that profile the quality of data."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations
from entrepot.commands.sessions import open_for_read
from entrepot.errors import UsageError
from entrepot.privacy.written_files import record_file

if TYPE_CHECKING:
    from entrepot.quality.report import Profile


class Profiling(Operations):
    def profile(
        self, source: str, *, batch: int | None = None, output: str | PathLike[str] | None = None
    ) -> Profile:
        """Profile a source's live rows, or one of its batches. With `output`, also write an HTML report."""
        from entrepot.commands.key_history import require_layout
        from entrepot.quality.profile import profile_batch, profile_source

        declared = self.project.source(source)
        if output and Path(output).suffix.lower() not in (".html", ".htm"):
            raise UsageError(
                f"The report is a web page, so it cannot be {Path(output).name}. Name an .html file."
            )
        parents = [link.target for link in self.project.shapes[source].references.values()]
        recording = record_file(self.workspace, Path(output) if output else None, "profile")
        with recording as written, open_for_read(self.workspace) as session:
            written.sources = [s.name for n in (source, *parents) for s in self.project.shapes[n].sources]
            require_layout(session, source, *parents)
            if batch is None:
                profile = profile_source(self.workspace, session.ledger, declared)
            elif (chosen := session.ledger.batch(batch)).source == source:
                profile = profile_batch(self.workspace, session.ledger, chosen, session.raw.open(chosen))
            else:
                raise UsageError(
                    f"Batch {batch} is of {chosen.source}. `entrepot batches {source}` lists the right ones."
                )
            if output:
                from entrepot.quality.page import render_page

                Path(output).touch(0o600)
                Path(output).write_text(render_page(profile), encoding="utf-8")
        return profile
