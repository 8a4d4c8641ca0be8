"""Measuring how easily people can be recognised, and writing releases in which they cannot be singled out."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations
from entrepot.errors import UsageError
from entrepot.flow.people.erasing import before_handing_out
from entrepot.flow.session import reading, writing
from entrepot.project.settings import nearest

if TYPE_CHECKING:
    from entrepot.privacy.anonymity.release import Anonymized
    from entrepot.privacy.anonymity.risk import Risk


class Anonymity(Operations):
    def risk(
        self,
        target: str | PathLike[str],
        quasi_identifiers: Sequence[str] = (),
        *,
        sensitive: str | None = None,
        person: Sequence[str] = (),
    ) -> Risk:
        """Of a file, a relation, a source's latest rows, or what a release is drawn from."""
        from entrepot.privacy.anonymity.risk import Question, file_risk, relation_risk

        project, name = self.project, str(target)
        if release := project.releases.get(name):
            name, person = release.relation, person or release.person
            quasi_identifiers = quasi_identifiers or list(release.quasi_identifiers)
            sensitive = sensitive or release.sensitive
        elif name in project.shapes:
            name = f"latest.{name}"
        asked = Question(quasi_identifiers, sensitive, person)
        if not isinstance(target, str) or Path(name).is_file():
            return file_risk(project, Path(name), asked)
        with reading(self.workspace) as session:
            return relation_risk(session.engine, project, name, asked)

    def anonymize(self, name: str, output: str | PathLike[str]) -> Anonymized:
        """Write a declared release as .csv or .parquet, generalised no more than its criteria need."""
        from entrepot.privacy.anonymity.output import check_output, write_release
        from entrepot.privacy.anonymity.release import RELEASED, anonymize
        from entrepot.privacy.log import record

        if name not in self.project.releases:
            raise UsageError(f'There is no release "{name}". {nearest(name, self.project.releases)}')
        path = Path(output).resolve()
        check_output(self.workspace, path)
        with reading(self.workspace):  # which finishes an erasure, and cleans an older warehouse
            pass
        # As the writer, so that nobody is erased or restricted between the reading and the file.
        with writing(self.workspace, adapt=False) as session:
            before_handing_out(session)
            record(self.workspace, "anonymize", name)  # even a refusal may show values
            made = anonymize(self.workspace, session.engine, name, path)
            folder = self.workspace.folder
            noted = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
            with session.transaction():  # first: a file that the ledger does not know of could not be traced
                files = session.ledger.get("release", name) or {}
                written = {
                    "at": self.workspace.now().isoformat(),
                    "from": self.project.releases[name].relation,
                }
                session.ledger.put("release", name, {**files, noted: written})
            write_release(session.engine.local, RELEASED, path)
        return made
