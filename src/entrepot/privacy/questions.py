"""The values that may be a sought person's or another's, as the project does not say whose they are."""

import json

from entrepot.errors import ProjectError
from entrepot.privacy.losses import Losses
from entrepot.privacy.named_rows import sought_prefix
from entrepot.privacy.ownership import ROW
from entrepot.privacy.raw_edits import select_lines_with_undeclared
from entrepot.project import Project
from entrepot.project.people import SubjectType
from entrepot.sql import text, union


class Questions:
    """The open values among the matches that meet a condition. A row counts only for undeclared values."""

    def __init__(self, losses: Losses, where: str) -> None:
        self.search = search = losses.search
        selects = ["SELECT '' AS place, '' AS name, '' AS undecided, [''] AS owners WHERE false"]
        for name, matches in losses.matches.items():
            cells = f"(SELECT _file, _n, unnest(_open) AS cell FROM {matches} WHERE {where})"
            shown = f"SELECT {text(name)}, cell.column, cell.source, cell.owners FROM {cells}"
            selects.append(f"{shown} WHERE cell.column <> {text(ROW)}")
            for (number,) in search.local.execute(
                f"SELECT DISTINCT _file FROM {cells} WHERE _file >= 0"
            ).fetchall():
                lines = select_lines_with_undeclared(search, losses.holders.related.files[number])
                selects.append(
                    f"{shown} WHERE cell.column = {text(ROW)} AND _file = {number} AND _n IN ({lines})"
                )
        self._table = search.temp_table(union(selects))

    def select_people(self, kind: SubjectType) -> str:
        """Return a SELECT of the ids of the sought people who may own these values."""
        prefix = text(sought_prefix(kind.name))
        return f"""
            SELECT owner[len({prefix}) + 1:] FROM (SELECT unnest(owners) AS owner FROM {self._table})
            WHERE starts_with(owner, {prefix})"""

    def describe(self) -> str:
        """Return what to write in the project file to settle them all, or "" if there are none."""
        found = self.search.local.execute(f"""
            SELECT undecided, list_sort(list(DISTINCT
                if(name = {text(ROW)}, 'the undeclared columns of ' || place, place || '.' || name)))
            FROM {self._table} GROUP BY undecided ORDER BY undecided""")
        return "\n".join(
            _describe_choices(self.search.project, name, columns) for name, columns in found.fetchall()
        )

    def require_none(self, outcome: str) -> None:
        """Raise if there are any. `outcome` says what was left undone."""
        if asked := self.describe():
            raise ProjectError(f"{asked}\n{outcome}")


def _describe_choices(project: Project, name: str, columns: list[str]) -> str:
    source, owners = project.sources[name], project.erasure_scopes[name].owners
    question = f"the project does not say whose these are: {', '.join(columns)}."
    if not owners.undecided:
        members = {
            s.name: project.erasure_scopes[s.name].owners.names for s in project.shapes[source.hub].sources
        }
        paths = ", ".join(f"{member}.{path}" for member, names in members.items() for path in names)
        return (
            f"The rows of {source.hub} lead to different people ({paths}), and {question} Set owner = false "
            "on the references that lead to no owner, or belongs_to on each source if all of them do."
        )
    lines = [f"  belongs_to = {json.dumps(path)}" for path in owners.names]
    lines.append(f"  belongs_to = {json.dumps(owners.names)}  # joint: kept until the last of them is erased")
    return "\n".join(
        [
            f"The rows of {name} lead to different people, and {question}",
            f"Write one of these under [sources.{name}]:",
            *lines,
            "A personal column that has another owner takes a belongs_to of its own.",
        ]
    )
