"""Bringing the vault in line with an edited project file."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from entrepot.errors import ProjectError
from entrepot.flow.people import erasing
from entrepot.flow.session import Session
from entrepot.flow.upkeep import applied
from entrepot.project import Project, Source
from entrepot.project.spelling import Spelling
from entrepot.vault import schema
from entrepot.vault.layout import satellites

Layout = dict[str, Any]
_VIEWS = 2  # raise it when the SQL of the views changes, so that warehouses get the new ones


@dataclass
class Alteration:
    source: str
    old: Layout | None
    new: Layout | None
    sentences: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # those that need a person's confirmation
    added: list[str] = field(default_factory=list)
    replay: bool = False

    @property
    def dropped(self) -> list[str]:
        """The tables that go, or are made anew."""
        return [] if not self.old or (self.added and not self.replay) else self.old["tables"]


def layout(source: Source) -> Layout:
    """All of a source's definition that shapes what the vault stores."""
    return {
        "key": list(source.key_columns),
        "columns": {
            name: [c.type, c.case, c.pad, c.pseudonymise] for name, c in source.stored_columns.items()
        },
        "satellites": {s.name: sorted(s.values) for s in satellites(source)},
        "tables": schema.table_names(source),
        "statements": {
            "absent": source.absent == "kept",
            "delivery": source.files and source.delivery,
            "{part}": source.has_parts,
            "inscribed_at": source.inscribed_at,
            "sequence": source.sequence,
            "deleted": source.deleted and source.deleted.model_dump(mode="json"),
        },
    }


def reading(source: Source) -> dict[str, Any]:
    """How a source's values are found and read. A replay reads each batch as it was read when it loaded."""
    spelling = set(Spelling.model_fields)
    return {
        "source": source.model_dump(mode="json", include=spelling, exclude_defaults=True),
        "columns": {
            name: column.model_dump(mode="json", include={"type", "header", *spelling}, exclude_defaults=True)
            for name, column in source.columns.items()
        },
    }


def plan(session: Session, *, fill: bool = True) -> list[Alteration]:
    """With `fill`, the raw batches are looked into for the columns that are new."""
    stored, sources = session.ledger.all("layout"), session.project.sources
    found = []
    for name in dict.fromkeys([*stored, *sources]):
        change = Alteration(name, stored.get(name), layout(sources[name]) if name in sources else None)
        if change.old == change.new:
            continue
        kept_raw = change.new is None and session.ledger.batches("raw IS NOT NULL", source=name)
        if change.old and (kept_raw or session.ledger.last_load([name])):
            _compare(session, change)
            if fill and change.added:
                _plan_filling(session, change)
        found.append(change)
    return found


def losses(session: Session) -> list[str]:
    """What an edit of the project file would drop. No run loads anything until a person decides."""
    return [loss for change in plan(session, fill=False) for loss in change.losses]


def _compare(session: Session, change: Alteration) -> None:
    old, new, name = change.old or {}, change.new, change.source
    if new is None:
        change.losses.append(f"The source {name} is gone: its history and raw batches would be dropped.")
        if slot := (session.ledger.get("position", name) or {}).get("slot"):
            change.losses.append(f"Its slot {slot} would go on holding log: first `entrepot release {name}`.")
        return
    if old["key"] != new["key"]:
        change.losses.append(
            f"The key of {name} changes from {', '.join(old['key'])} to {', '.join(new['key'])}."
        )
    for column, before in old["columns"].items():
        after = new["columns"].get(column)
        if after is None:
            change.losses.append(f"{name}.{column} is gone: its history would be dropped.")
        elif after[3] != before[3]:
            change.losses.append(f"pseudonymise changes on {name}.{column}, and with it all its past values.")
        elif after[1:] != before[1:]:
            change.losses.append(
                f"{name}.{column} is normalised differently, which may merge keys or versions."
            )
        elif after != before:
            safe = column not in new["key"] and _widens(before[0], after[0])
            sentence = f"{name}.{column} changes from {before[0]} to {after[0]}."
            (change.sentences if safe else change.losses).append(sentence)
    for setting, before in old["statements"].items():
        if new["statements"][setting] != before:
            change.losses.append(f"{setting} changes on {name}, and with it what past deliveries state.")
    change.added = [column for column in new["columns"] if column not in old["columns"]]
    kept = {
        table: [c for c in columns if c not in change.added] for table, columns in new["satellites"].items()
    }
    if kept != old["satellites"] and not change.losses:
        change.sentences.append(f"The columns of {name} are split over satellites differently.")
    change.replay = bool(change.losses or change.sentences)


def _plan_filling(session: Session, change: Alteration) -> None:
    from entrepot.flow.upkeep.replay import delivered_before

    had = delivered_before(session, session.project.sources[change.source], change.added)
    change.replay |= bool(had)
    for column in change.added:
        filled = "is filled from the raw batches that had it" if column in had else "no raw batch had it"
        change.sentences.append(f"{change.source}.{column} is new, and {filled}.")


def _widens(before: str, after: str) -> bool:
    def digits(kind: str) -> tuple[int, int]:
        precision, scale = map(int, kind[len("decimal(") : -1].split(","))
        return precision - scale, scale

    if not after.startswith("decimal"):
        return after == "text"
    if before.startswith("decimal"):
        return all(a >= b for a, b in zip(digits(after), digits(before), strict=True))
    return before == "integer"


def apply(
    session: Session, *, confirmed: bool = False, replay: bool = False, reread: bool = False
) -> list[str]:
    """Gives what was done, in sentences. With `replay`, the whole vault is made anew from the raw batches."""
    project, changes = session.project, plan(session)
    if (lost := [loss for change in changes for loss in change.losses]) and not confirmed:
        raise ProjectError(
            "\n".join(
                [
                    *lost,
                    "Nothing was changed. Take the edit back, or confirm it: `entrepot migrate --yes`.",
                    "`entrepot backup` first keeps the warehouse as it is.",
                ]
            )
        )
    erasing.conform(session)
    if replay:
        planned = {change.source: change for change in changes}
        for name, source in project.sources.items():
            planned.setdefault(name, Alteration(name, layout(source), layout(source))).replay = True
            planned[name].sentences.append(f"The vault of {name} is replayed from its raw batches.")
        changes = list(planned.values())
    build(session, changes, reread=reread)
    for change in changes:
        if change.new is None and not session.rehearsal:
            for file in session.workspace.home("raw", change.source).glob("*"):
                file.unlink()
    if not session.rehearsal:
        applied.keep(session.workspace)
    erasing.resume(session)
    return [sentence for change in changes for sentence in [*change.losses, *change.sentences]]


def build(session: Session, changes: list[Alteration], *, reread: bool = False) -> None:
    """Make the tables and views what the project file says, in one transaction."""
    ledger, project = session.ledger, session.project
    unnoted = [
        source for source in project.sources.values() if ledger.get("reading", source.fingerprint) is None
    ]
    made = ledger.get("views", "") or {"model": None, "digests": {}}
    if not changes and not unnoted and made["model"] == _model(project):
        return
    from entrepot.staging.checks import vet_checks

    views = schema.views(session.engine.dialect, project)
    digests = {".".join(name): _digest(select) for name, select in views.items()}
    with session.transaction():
        for source in unnoted:
            vet_checks(source)
            ledger.put("reading", source.fingerprint, reading(source))
        # A view that can stay does, with its grants and whatever users have built on it.
        tables = [session.engine.dialect.table("vault", t) for change in changes for t in change.dropped]
        kept = set()
        for name, select in views.items():  # each comes after those that it reads
            if made["digests"].get(".".join(name)) == digests[".".join(name)] and not any(
                table in select for table in tables
            ):
                kept.add(name)
            else:
                tables.append(session.engine.dialect.table(*name))
        going = {tuple(label.split(".")) for label in made["digests"]} - kept
        for name in schema.dropping_order(dict.fromkeys(going, "view")):
            session.engine.drop(*name)
        _alter(session, changes, reread)
        for name in (name for name in views if name not in kept):
            session.engine.create_view(*name, views[name])
        _describe(session)
        ledger.put("views", "", {"model": _model(project), "digests": digests})


def _alter(session: Session, changes: list[Alteration], reread: bool) -> None:
    engine, ledger, project = session.engine, session.ledger, session.project
    replayed = []
    for change in changes:
        source = project.sources.get(change.source)
        if source and change.added and not change.replay:
            for satellite in satellites(source):
                for column in (c for c in change.added if c in satellite.values):
                    engine.add_column("vault", satellite.name, column, satellite.values[column])
        else:
            for table in change.dropped:
                engine.drop("vault", table)
            if source:
                schema.create_tables(engine, source)
                replayed.append(source)
            else:
                ledger.forget(change.source)
        ledger.put("layout", change.source, change.new)
    for source in (source for source in replayed if ledger.last_load([source.name])):
        from entrepot.flow.upkeep.replay import replay

        replay(session, source, reread=reread)
        ledger.rewritten(source.name)


def _describe(session: Session) -> None:
    project = session.project
    for name, shape in project.shapes.items():
        described = project.sources.get(name) or project.entities.get(name)
        columns = {n: column.description for n, column in shape.columns.items() if column.description}
        for where in ("latest", "history"):
            session.engine.describe(where, name, described.description if described else None, columns)


def _model(project: Project) -> str:
    """Changes whenever a view might."""
    entities = {name: entity.model_dump(mode="json") for name, entity in project.entities.items()}
    return _digest(
        json.dumps([_VIEWS, [source.fingerprint for source in project.sources.values()], entities])
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
