"""Settings that are said once and hold in several places, copied there before validation.

Anything malformed is left as it is, for validation to report.
"""

from typing import Any

from entrepot.project.spelling import Spelling

Table = dict[str, Any]
_NORMALISATION = ("case", "pad")


def inherit(project: Table) -> Table:
    sources = _select_tables(project.get("sources"))
    for name, source in sources.items():
        source["name"] = name
        _copy_settings(project, source, tuple(Spelling.model_fields))
        if isinstance(columns := source.get("columns"), dict):
            columns.update({n: {"type": c} for n, c in columns.items() if isinstance(c, str)})
    # A code must be normalised alike wherever it stands, or its rows would not meet.
    pairs = _pair_key_columns(sources)
    for _ in range(len(sources)):
        for origin, heir in pairs:
            _copy_settings(origin, heir, _NORMALISATION)
    return project


def _pair_key_columns(sources: dict[str, Table]) -> list[tuple[Table, Table]]:
    def columns(source: Table, names: Any) -> list[Table]:
        declared = _select_tables(source.get("columns"))
        return [declared.get(str(name), {}) for name in (names if isinstance(names, list) else [names])]

    def keys(target: Any) -> list[list[Table]]:
        named = [s for s in sources.values() if target and target in (s["name"], s.get("entity"))]
        return [columns(source, source.get("key")) for source in named]

    pairs: list[tuple[Table, Table]] = []
    for source in sources.values():
        holders = [(source.get("entity"), columns(source, source.get("key")))]
        holders += [(c.get("references"), [c]) for c in _select_tables(source.get("columns")).values()]
        for link in _select_tables(source.get("references")).values():
            holders.append((link.get("to"), columns(source, link.get("columns"))))
        for target, key_holders in holders:
            for key in keys(target):
                pairs += zip(key, key_holders, strict=False)
    return pairs


def _select_tables(given: Any) -> dict[str, Table]:
    return {n: t for n, t in given.items() if isinstance(t, dict)} if isinstance(given, dict) else {}


def _copy_settings(origin: Table, heir: Table, settings: tuple[str, ...]) -> None:
    for setting in settings:
        if setting in origin:
            heir.setdefault(setting, origin[setting])
