"""Proposes one `json` column for each list that is nested in a record, whatever its length in the samples."""

import re

from entrepot.discover import keywords
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.staging.headers import column_name


def propose_list_columns(draft: Draft) -> None:
    """Let a later delivery have any number of members in a nested list, or none.

    In XML, a list of one member looks like an object, so the reader gives its fields as columns of their own.
    Those would be empty once the list had two.
    """
    if re.search(r"(?i)\.xml(\.|$)", draft.files[-1].name):
        lists = {column.header: column for column in draft.columns.values() if column.kind == "json"}
        for column in list(draft.columns.values()):
            if (path := _find_list_path(column.header, lists)) and column is not lists.get(path):
                del draft.columns[column.name]
                if path not in lists:
                    name = column_name(path, draft.columns)
                    draft.columns[name] = lists[path] = DraftColumn(
                        name, "NULL", {"header": path}, "json", path
                    )
        for path, column in lists.items():
            column.settings["header"] = f"{path}[]"
    for column in draft.columns.values():
        if column.kind == "json":
            column.settings["optional"] = True


def _find_list_path(header: str, known: dict[str, DraftColumn]) -> str | None:
    """Return the outermost list in a field's path: a `known` one, or one named like `lines.line`."""
    steps = header.split(".")
    for end in range(1, len(steps) + 1):
        path = ".".join(steps[:end])
        if path in known or (
            end > 1 and keywords.singular(steps[end - 2]) == steps[end - 1] != steps[end - 2]
        ):
            return path
    return None
