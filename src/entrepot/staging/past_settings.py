"""A source as it was defined when one of its batches was loaded.

Senders change their headers and formats, and the project file follows. An old batch must still be parsed with
the settings of its own time, so the ledger keeps them under each fingerprint that the source has had.
"""

from typing import Any

from entrepot.fingerprint import fingerprint
from entrepot.ledger.state import ParseSettings
from entrepot.project import Column, Source
from entrepot.project.value_formats import ValueFormats


def extract_parse_settings(source: Source) -> ParseSettings:
    """Return the settings by which a source's values are found and parsed."""
    formats = set(ValueFormats.model_fields)
    return {
        "files": fingerprint(source.files),
        "partial_updates": source.partial_updates,
        "lacks": list(source.lacks),
        "positions": {name: column.position for name, column in source.columns.items() if column.position},
        "layouts": {name: extract_parse_settings(source.in_layout(name)) for name in source.layouts},
        "source": source.model_dump(mode="json", include=formats, exclude_defaults=True),
        "columns": {
            name: column.model_dump(mode="json", include={"type", "header", *formats}, exclude_defaults=True)
            for name, column in source.columns.items()
        },
    }


def find_todays_layout(source: Source, then: ParseSettings, layout: str | None) -> Source | None:
    """Return what a layout of `then` has become: the one with its pattern, or else the one with its name."""
    files = (then["layouts"][layout] if layout else then).get("files")
    names = [name for name in ("", *source.layouts) if fingerprint(source.in_layout(name).files) == files]
    names += [layout or ""] if not layout or layout in source.layouts else []
    return source.in_layout(names[0]) if names else None


def rewind_source(
    source: Source, then: ParseSettings, layout: str | None = None, *, todays_formats: bool = False
) -> Source:
    """Return one of the source's layouts with the headers, positions and formats that it had `then`."""
    source = find_todays_layout(source, then, layout) or source
    then = then["layouts"][layout] if layout else then

    def pick_formats(given: dict[str, Any]) -> dict[str, Any]:
        known = {name: value for name, value in given.items() if name in ValueFormats.model_fields}
        return {} if todays_formats else dict(ValueFormats.model_validate(known))

    columns = {}
    for name, column in source.columns.items():
        before = then["columns"].get(name)
        settings: dict[str, Any] = {"optional": name not in source.key_columns}
        if name in source.row_id_inputs:
            settings["optional"] = column.optional
        elif column.row_id:  # as the other columns become optional here
            settings["row_id"] = source.row_id_inputs
        if before is not None:
            settings["header"] = tuple(dict.fromkeys([*before.get("header", ()), *column.header]))
            if "positions" in then and not todays_formats:
                settings["position"] = then["positions"].get(name)
            if before.get("type", "text").partition("(")[0] == column.kind:
                settings |= pick_formats(before)
        columns[name] = Column.model_construct(**{**dict(column), **settings})
    partial_updates, lacks = then.get("partial_updates", False), tuple(then.get("lacks", ()))
    if todays_formats:
        partial_updates, lacks = source.partial_updates, source.lacks
    return replace_settings(
        source,
        **pick_formats(then["source"]),
        columns=columns,
        layouts={},
        partial_updates=partial_updates,
        lacks=lacks,
    )


def replace_settings(source: Source, **settings: Any) -> Source:
    """Return the source with other settings. `model_copy` would keep properties cached from the old ones."""
    return Source.model_construct(
        **{**{name: getattr(source, name) for name in Source.model_fields}, **settings}
    )
