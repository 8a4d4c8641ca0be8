"""Which of a table's or a record's fields a source reads."""

from collections.abc import Collection, Sequence

from entrepot.extract.files.headers import normal
from entrepot.project import Source


def find_headers(source: Source, name: str, headers: Collection[str]) -> list[str]:
    """The headers that serve a column, declared or not: by its `header` before its name, and exactly before
    loosely. Several make the column unclear, which staging reports."""
    for names in (source.columns[name].header if name in source.columns else (), (name,)):
        normalised = set(map(normal, names))
        if found := [h for h in headers if h in names] or [h for h in headers if normal(h) in normalised]:
            return found
    return []


def list_required_columns(source: Source) -> list[str]:
    """The declared columns, and those that steer the load or the extraction."""
    control_columns = [setting.column for setting in (source.deleted, source.cursor) if setting]
    return list(
        dict.fromkeys(
            [*source.columns, *filter(None, (source.inscribed_at, source.sequence)), *control_columns]
        )
    )


def select_headers(source: Source, headers: Sequence[str]) -> list[str]:
    wanted = {
        header for name in list_required_columns(source) for header in find_headers(source, name, headers)
    }
    return [header for header in headers if header in wanted]
