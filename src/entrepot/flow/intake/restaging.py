"""Typing a loaded batch again as it was typed then. Senders change their habits, and project files follow."""

from dataclasses import replace
from typing import Any

from entrepot.flow.intake import faults
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.project import Column, Source
from entrepot.project.spelling import Spelling
from entrepot.sql import text
from entrepot.staging.stage import stage
from entrepot.staging.staged import Staged, Staging


def restaged(session: Session, batch: Batch, load: Load, *, reread: bool = False) -> tuple[Staged, str]:
    """With the local table of the lines that were bad at that load. No check is made."""
    then = session.ledger.get("reading", load.definition or "")
    source = as_then(session.project.sources[batch.source], then, reread)
    listed = faults.listed(session, batch, as_of=load.load)
    job = Staging(
        source, session.raw(batch), batch.delivered_at, batch.kind, batch.part, {}, listed, checked=False
    )
    staged = stage(session.engine.local, job)
    if later := [name for name in source.value_columns if name not in then["columns"]]:
        staged = _forgiving(session, batch, job, staged, later)
    return staged, listed


def _forgiving(session: Session, batch: Batch, job: Staging, staged: Staged, later: list[str]) -> Staged:
    """A row is not lost for a bad value in a column that was declared after it loaded: that value is empty,
    and listed as a warning."""
    if staged.refusal or not staged.bad:
        return staged
    local, among = session.engine.local, ", ".join(map(text, later))
    bad = f"""FROM {staged.faults} WHERE severity = 'error' AND "column" IN ({among})
        AND line NOT IN (FROM {job.suspects})"""
    values = dict(local.execute(f'SELECT "column", list(DISTINCT trim(value)) {bad} GROUP BY ALL').fetchall())
    if not values:
        return staged
    faults.warn(
        session,
        batch,
        f"""SELECT line, "column", value, problem || ', and is left empty' AS problem, hash_key {bad}""",
    )
    columns = {
        name: column.model_copy(update={"missing": (*(column.missing or ()), *values[name])})
        if name in values
        else column
        for name, column in job.source.columns.items()
    }
    return stage(local, replace(job, source=_with(job.source, columns=columns)))


def as_then(source: Source, then: dict[str, Any], reread: bool) -> Source:
    """Today's source, with the headers and (unless `reread`) the spellings that it had at a load."""

    def spelling(given: dict[str, Any]) -> dict[str, Any]:
        known = {name: value for name, value in given.items() if name in Spelling.model_fields}
        return {} if reread else dict(Spelling.model_validate(known))

    columns = {}
    for name, column in source.columns.items():
        before = then["columns"].get(name)
        settings: dict[str, Any] = {"optional": name not in source.key_columns}
        if before is not None:
            settings["header"] = tuple(dict.fromkeys([*before.get("header", ()), *column.header]))
            if before.get("type", "text").partition("(")[0] == column.kind:
                settings |= spelling(before)
        columns[name] = Column.model_construct(**{**dict(column), **settings})
    return _with(source, **spelling(then["source"]), columns=columns)


def _with(source: Source, **settings: Any) -> Source:
    """A copy would keep what the source has worked out from its old columns."""
    return Source.model_construct(
        **{**{name: getattr(source, name) for name in Source.model_fields}, **settings}
    )
