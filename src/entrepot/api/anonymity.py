"""Operations that measure the risk of re-identification, and write anonymised releases."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations
from entrepot.commands.sessions import open_for_read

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
        """Measure how easily the people in `target` can be re-identified.

        `target` is a file, a relation, a source (its latest rows), or a release (the relation that it is
        drawn from).
        """
        from entrepot.privacy.anonymity.risk import ColumnRoles, measure_file_risk, measure_relation_risk

        project, name = self.project, str(target)
        if release := project.releases.get(name):
            name, person = release.relation, person or release.person
            quasi_identifiers = quasi_identifiers or list(release.quasi_identifiers)
            sensitive = sensitive or release.sensitive
        elif name in project.shapes:
            name = f"latest.{name}"
        roles = ColumnRoles(quasi_identifiers, sensitive, person)
        if not isinstance(target, str) or Path(name).is_file():
            return measure_file_risk(project, Path(name), roles)
        with open_for_read(self.workspace) as session:
            return measure_relation_risk(session.engine, project, name, roles)

    def anonymize(self, name: str, output: str | PathLike[str]) -> Anonymized:
        """Write a declared release as .csv or .parquet, generalised only as far as its criteria require."""
        from entrepot.commands.release import publish_release

        return publish_release(self.workspace, name, Path(output).resolve())
