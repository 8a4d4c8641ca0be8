"""Testing business rules on their examples, and on the loaded rows."""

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
    """The result of one test of a rule. It passed if `problem` is None."""

    rule: str
    case: str
    problem: str | None = None


def require_examples(engine: Engine, project: Project) -> None:
    """Raise a `ProjectError` if any rule fails one of its examples."""
    for name in project.rules:
        for test in run_examples(engine, project, name):
            if test.problem:
                setting = "sql" if test.case == "types" else "examples"
                raise rules.make_error(
                    name, f"{test.case}: {test.problem} Correct the rule or its example.", setting
                )


def run_examples(engine: Engine, project: Project, name: str) -> Iterator[RuleTest]:
    """Run a rule on each of its examples, and yield the results.

    The first test is on nulls. It shows that the engine accepts the types of the rule's inputs.
    """
    rule = project.rules[name]
    plan = JoinPlan(engine.dialect, project, rule.origin)
    plan.build_value(project.resolve_path(rule.origin, name))  # raises if the rule depends on itself
    for number, example in enumerate([None, *rule.examples]):
        case = f"example {number}" if example else "types"
        given, read = _flatten(example.given if example else {}), list[str]()
        try:
            sql = _build_example_sql(engine, project, name, given, "", read)
            expected = _convert_value(project, example.gives, rule.type) if example else None
        except ValueError as error:
            raise rules.make_error(name, f"{case}: {error}", "examples") from None
        for unread in given.keys() - set(read):
            raise rules.make_error(
                name, f'{case}: the rule does not read "{unread}". {suggest_choice(unread, read)}', "examples"
            )
        try:
            actual = engine.value(f"SELECT {sql}")
        except WarehouseError as error:
            if is_operational(error):
                raise
            yield RuleTest(name, case, f"It fails in {str(error).rstrip('.')}.")
            continue
        same = (
            math.isclose(actual, expected)
            if isinstance(actual, float) and expected is not None
            else actual == expected
        )
        yield RuleTest(
            name,
            case,
            None
            if same or not example
            else f"It gives {_format_value(actual)}, not {_format_value(expected)}.",
        )


def run_on_rows(
    engine: Engine,
    plan: JoinPlan,
    value: str,
    where: Collection[ColumnPath],
    case: str,
    chosen: Collection[str],
    *,
    history: bool = False,
) -> Iterator[RuleTest]:
    """Compute `value` on the loaded rows and yield the result, if it comes from a `chosen` rule.

    `value` must be the only value that was built with `plan`.
    """
    if plan.rules and (rule := list(plan.rules)[-1]) in chosen:
        key = _find_failing_key(engine, plan, value, plan.build_filter(where), history)
        yield RuleTest(rule, case, key and f"It fails on the row of {plan.root.shape} with {key}.")


def _find_failing_key(
    engine: Engine, plan: JoinPlan, value: str, row_filter: str, history: bool
) -> str | None:
    """Return the key of a row on which `value` fails, found by bisection, or None if none fails."""
    shape = plan.project.origins[plan.root.shape]
    reader = VaultReader(engine, plan.project)
    touched = reader.select_touched(shape.name, None)
    all_keys = f"SELECT DISTINCT {names(['hash_key', *shape.key])} FROM ({touched}) AS t"

    def slice_keys(start: int, size: int) -> str:
        return f"({all_keys} ORDER BY hash_key LIMIT {size} OFFSET {start}) AS tried"

    def fails(keys: str | None) -> bool:
        try:
            with engine.transaction():
                joined = plan.join_history(reader, keys) if history else plan.join_latest(reader, keys)
                as_text = engine.dialect.cast(value, "text")
                engine.value(f"SELECT max({as_text}) FROM {joined.clause} WHERE {row_filter}")
        except WarehouseError as error:
            if is_operational(error):
                raise
            return True
        return False

    if not fails(None):
        return None
    start, size = 0, reader.count(f"({all_keys})")
    while size > 1:
        half = size // 2
        start, size = (start, half) if fails(slice_keys(start, half)) else (start + half, size - half)
    found = engine.rows(f"SELECT {names(shape.key)} FROM {slice_keys(start, 1)}")
    return ", ".join(f"{c} = {part}" for row in found for c, part in zip(shape.key, row, strict=True)) or None


def _build_example_sql(
    engine: Engine, project: Project, name: str, given: Mapping[str, Any], prefix: str, read: list[str]
) -> str:
    """Return a rule's SQL with an example's values as inputs, and add the inputs' names to `read`.

    If the rule uses another rule, the example gives either that rule's result or its inputs.
    """

    def fill(text: str, path: ColumnPath) -> str:
        read.append(prefix + text)
        if path.is_rule and prefix + text not in given:
            return _build_example_sql(
                engine, project, path.name, given, prefix + text.removesuffix(path.name), read
            )
        value = _convert_value(project, given.get(prefix + text), path.type)
        return engine.dialect.cast(engine.dialect.literal(value), path.type)

    values = {text: fill(text, path) for text, path in rules.resolve_inputs(project, name).items()}
    return rules.translate(engine.dialect, project, name, values)


def _flatten(given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into dotted names. TOML parses `product_id.price = 3` as a nested table."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _convert_value(project: Project, value: Any, declared: str) -> Any:
    """Convert an example's value to the declared type, or raise `ValueError`."""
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
    raise ValueError(f"{_format_value(value)} is not of type {declared}. Correct it.")


def _format_value(value: Any) -> str:
    return (
        str(value)
        if isinstance(value, Decimal | date | time)
        else json.dumps(value, ensure_ascii=False, default=str)
    )
