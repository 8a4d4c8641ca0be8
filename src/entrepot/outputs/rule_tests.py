"""Trying the rules: on their examples, and on the rows that the marts give them."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from entrepot.engines import Engine
from entrepot.errors import WarehouseError
from entrepot.outputs import rules
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import is_operational
from entrepot.project import Project
from entrepot.project.paths import ColumnPath
from entrepot.project.settings import suggest_choice
from entrepot.sql import names


@dataclass(frozen=True)
class RuleTest:
    rule: str
    case: str
    problem: str | None = None


def require_examples(engine: Engine, project: Project) -> None:
    for name in project.rules:
        for trial in test_examples(engine, project, name):
            if trial.problem:
                setting = "sql" if trial.case == "types" else "examples"
                raise rules.wrong(
                    name, f"{trial.case}: {trial.problem} Correct the rule or its example.", setting
                )


def test_examples(engine: Engine, project: Project, name: str) -> Iterator[RuleTest]:
    """The first trial is on nulls, and shows that the engine accepts the types of the rule's inputs."""
    rule = project.rules[name]
    JoinPlan(engine.dialect, project, rule.origin).value(
        project.resolve_path(rule.origin, name)
    )  # refuses a circle
    for number, example in enumerate([None, *rule.examples]):
        case = f"example {number}" if example else "types"
        given, read = _flattened(example.given if example else {}), list[str]()
        try:
            sql = _filled(engine, project, name, given, "", read)
            wanted = _typed(project, example.gives, rule.type) if example else None
        except ValueError as error:
            raise rules.wrong(name, f"{case}: {error}", "examples") from None
        for unread in given.keys() - set(read):
            raise rules.wrong(
                name, f'{case}: the rule does not read "{unread}". {suggest_choice(unread, read)}', "examples"
            )
        try:
            got = engine.value(f"SELECT {sql}")
        except WarehouseError as error:
            if is_operational(error):
                raise
            yield RuleTest(name, case, f"It fails in {str(error).rstrip('.')}.")
            continue
        same = math.isclose(got, wanted) if isinstance(got, float) and wanted is not None else got == wanted
        yield RuleTest(
            name, case, None if same or not example else f"It gives {_shown(got)}, not {_shown(wanted)}."
        )


def test_value(
    engine: Engine,
    walk: JoinPlan,
    value: str,
    where: Collection[ColumnPath],
    case: str,
    chosen: Collection[str],
    *,
    history: bool = False,
) -> Iterator[RuleTest]:
    """The trial of the only value that was asked of a walk, if a chosen rule gives it."""
    if walk.rules and (rule := list(walk.rules)[-1]) in chosen:
        key = _culprit(engine, walk, value, walk.build_filter(where), history)
        yield RuleTest(rule, case, key and f"It fails on the row of {walk.root.shape} with {key}.")


def _culprit(engine: Engine, walk: JoinPlan, value: str, admitted: str, history: bool) -> str | None:
    """Halve the rows until one is left that fails."""
    shape = walk.project.shapes[walk.root.shape]
    reader = VaultReader(engine, walk.project)
    every = (
        f"SELECT DISTINCT {names(['hash_key', *shape.key])} FROM ({reader.touched(shape.name, None)}) AS t"
    )

    def some(start: int, size: int) -> str:
        return f"({every} ORDER BY hash_key LIMIT {size} OFFSET {start}) AS tried"

    def fails(keys: str | None) -> bool:
        try:
            with engine.transaction():
                joined = walk.history(reader, keys) if history else walk.latest(reader, keys)
                engine.value(
                    f"SELECT max({engine.dialect.cast(value, 'text')}) FROM {joined.clause} WHERE {admitted}"
                )
        except WarehouseError as error:
            if is_operational(error):
                raise
            return True
        return False

    if not fails(None):
        return None
    start, size = 0, reader.count(f"({every})")
    while size > 1:
        half = size // 2
        start, size = (start, half) if fails(some(start, half)) else (start + half, size - half)
    found = engine.rows(f"SELECT {names(shape.key)} FROM {some(start, 1)}")
    return ", ".join(f"{c} = {part}" for row in found for c, part in zip(shape.key, row, strict=True)) or None


def _filled(
    engine: Engine, project: Project, name: str, given: Mapping[str, Any], prefix: str, read: list[str]
) -> str:
    """A rule on given values. Of a rule that it uses, an example gives the result, or else the inputs."""

    def fill(text: str, path: ColumnPath) -> str:
        read.append(prefix + text)
        if path.is_rule and prefix + text not in given:
            return _filled(engine, project, path.name, given, prefix + text.removesuffix(path.name), read)
        value = _typed(project, given.get(prefix + text), path.type)
        return engine.dialect.cast(engine.dialect.literal(value), path.type)

    values = {text: fill(text, path) for text, path in rules.inputs(project, name).items()}
    return rules.translate(engine.dialect, project, name, values)


def _flattened(given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `product_id.price = 3` as a table in a table."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _typed(project: Project, value: Any, declared: str) -> Any:
    kind, number = declared.partition("(")[0], type(value) in (int, float)
    if value is None or (kind, type(value)) in {
        ("text", str),
        ("json", str),
        ("boolean", bool),
        ("integer", int),
        ("date", date),
    }:
        return value
    try:
        if kind == "decimal" and (number or isinstance(value, str)) and Decimal(str(value)).is_finite():
            return Decimal(str(value))
        if kind == "float" and number:
            return float(value)
        if kind == "date" and isinstance(value, str):
            return date.fromisoformat(value)
        if kind == "timestamp" and isinstance(value, str | date):
            at = datetime.fromisoformat(str(value))
            return at if at.tzinfo else at.replace(tzinfo=project.zone)
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(f"{_shown(value)} is not of type {declared}. Correct it.")


def _shown(value: Any) -> str:
    return (
        str(value)
        if isinstance(value, Decimal | date | time)
        else json.dumps(value, ensure_ascii=False, default=str)
    )
