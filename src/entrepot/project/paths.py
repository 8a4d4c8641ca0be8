"""Resolution of dotted paths, such as `customer_id.city`.

A path starts at a row, follows references and lookups, and ends at a column or a rule.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import model_validator

from entrepot.project.columns import Orphans
from entrepot.project.rules import Rules
from entrepot.project.settings import SettingError, require_choice
from entrepot.project.sources import Validity

MAX_STEPS = 12


@dataclass(frozen=True)
class JoinStep:
    """One join of a path, from a row to one row of `target`.

    The paths in `key` and `at` start at the row that is joined from.
    """

    name: str
    target: str
    key: tuple[ColumnPath, ...]
    at: ColumnPath | None = None  # read the target as of this time
    orphans: Orphans = "infer"
    from_root: bool = False  # `at` starts at the first row of the whole path instead


@dataclass(frozen=True)
class ColumnPath:
    """A resolved dotted path: the joins to make, and the column or rule to read at the end."""

    steps: tuple[JoinStep, ...]
    shape: str  # the source or entity that the steps lead to
    name: str  # a column or a rule of `shape`
    type: str
    is_rule: bool = False
    description: str | None = field(default=None, compare=False, repr=False)

    @property
    def kind(self) -> str:
        """The type without its precision and scale: "decimal" for "decimal(12,2)"."""
        return self.type.partition("(")[0]

    @property
    def text(self) -> str:
        """The path as it is written in the project file."""
        return ".".join([*(step.name for step in self.steps), self.name])


class Paths(Rules):
    """The part of `Project` that resolves dotted paths.

    Methods take a `place`: the keys of the setting that holds the path, for the error message.
    """

    def resolve_path(self, shape: str, text: str, *place: str) -> ColumnPath:
        """Resolve a path that starts at a row of `shape`.

        Raise a `SettingError` at `place` if it is invalid.
        """
        return self._resolve_path(shape, text, place, ())

    def resolve_key(self, shape: str, texts: Sequence[str], *place: str) -> tuple[ColumnPath, ...]:
        """Resolve the paths that make up a key. A composite reference expands to its columns."""
        found: list[ColumnPath] = []
        for text in texts:
            *step_names, last = text.split(".")
            _, end = self._resolve_steps(shape, step_names, place, ())
            link = self.origins[end].references.get(last)
            for column in link.columns if link else [last]:
                found.append(self.resolve_path(shape, ".".join([*step_names, column]), *place))
        return tuple(found)

    def resolve_step(self, shape: str, name: str, *place: str) -> JoinStep:
        """Resolve one reference or lookup of `shape`."""
        return self._resolve_steps(shape, [name], place, ())[0][0]

    def resolve_time(self, shape: str, text: str, *place: str) -> ColumnPath:
        """Resolve a path that must be a date or a timestamp."""
        return _require_time(self.resolve_path(shape, text, *place), place)

    def resolve_filters(self, shape: str, texts: Sequence[str], *place: str) -> tuple[ColumnPath, ...]:
        """Resolve paths that must be boolean."""
        found = tuple(self.resolve_path(shape, text, *place) for text in texts)
        for path in found:
            if path.type != "boolean":
                raise SettingError(
                    *place, problem=f'{path.text} is {path.type}. A filter has type = "boolean".'
                )
        return found

    def may_read_models(self, origin: str, paths: Iterable[ColumnPath]) -> bool:
        """True if `origin` is a model, or one of these paths may lead to one."""
        looked_up = any(self.is_model(lookup.to) for lookup in self.lookups.values())
        return self.is_model(origin) or any(
            (path.is_rule and looked_up)  # its SQL is not read here
            or any(self.may_read_models(s.target, [*s.key, *filter(None, [s.at])]) for s in path.steps)
            for path in paths
        )

    def validity(self, shape: str) -> Validity | None:
        """Return the business validity columns of a source or an entity, if it has any."""
        return self.origins[shape].sources[0].valid

    def business_key(self, shape: str) -> tuple[ColumnPath, ...]:
        """Return the key columns, without the start of business validity."""
        valid = self.validity(shape)
        return tuple(
            self.resolve_path(shape, c) for c in self.origins[shape].key if not valid or c != valid.start
        )

    def require_matching_key(
        self, given: Sequence[ColumnPath], wanted: Sequence[ColumnPath], owner: str, *place: str
    ) -> None:
        """Raise a `SettingError` unless `given` matches the key `wanted` in order, types and normalisation.

        Joins match key parts by position and as stored, so a mismatch would find the wrong rows, or none.
        """
        given_names, wanted_names = [path.name for path in given], [path.name for path in wanted]
        if given_names != wanted_names and sorted(given_names) == sorted(wanted_names):
            raise SettingError(
                *place, problem=f"The key of {owner} is {', '.join(wanted_names)}. Give it in that order."
            )
        if [path.kind for path in given] != [path.kind for path in wanted]:
            key = ", ".join(f"{path.name} ({path.type})" for path in wanted)
            raise SettingError(
                *place, problem=f"The key of {owner} is {key}. Give as many columns, of the same types."
            )
        for part, key_part in zip(given, wanted, strict=True):
            if part.is_rule or key_part.is_rule or self.is_model(part.shape):
                continue
            column, key_column = (self.origins[path.shape].columns[path.name] for path in (part, key_part))
            for setting in ("case", "pad"):
                if (value := getattr(key_column, setting)) not in (None, getattr(column, setting)):
                    raise SettingError(
                        *place,
                        problem=f"The key of {owner} is normalised, and {part.shape}.{part.name} would miss "
                        f"it. Declare that column's reference, or give it {setting} = {json.dumps(value)}.",
                    )

    def _resolve_path(
        self, shape: str, text: str, place: tuple[str, ...], open_lookups: tuple[str, ...]
    ) -> ColumnPath:
        """Resolve a path. `open_lookups` are the lookups being resolved, which it must not use again."""
        *step_names, last = text.split(".")
        steps, end = self._resolve_steps(shape, step_names, place, open_lookups)
        columns = self.origins[end].columns
        rules = {name: rule for name, rule in self.rules.items() if rule.origin == end}
        if self.is_model(end) and last not in columns:
            problem = f'Declare the type of {last} under [models.{end}.columns], as in {last} = "text".'
            raise SettingError(*place, problem=problem)
        require_choice(last, [*columns, *rules], f"a column or a rule of {end}", *place)
        found = rules.get(last) or columns[last]
        return ColumnPath(steps, end, last, found.type, last in rules, found.description)

    def _resolve_steps(
        self, shape: str, step_names: Sequence[str], place: tuple[str, ...], open_lookups: tuple[str, ...]
    ) -> tuple[tuple[JoinStep, ...], str]:
        """Return the steps with these names, and the source or entity that they lead to."""
        if len(step_names) > MAX_STEPS:
            raise SettingError(*place, problem=f"A path follows at most {MAX_STEPS} references. Shorten it.")
        steps = []
        for name in step_names:
            references = self.origins[shape].references
            lookups = [known for known, lookup in self.lookups.items() if lookup.origin == shape]
            if name in self.origins[shape].columns and name not in references:
                problem = f'{shape}.{name} refers to nothing. Add references = "<source>" to that column.'
                raise SettingError(*place, problem=problem)
            require_choice(name, [*references, *lookups], f"a reference or a lookup of {shape}", *place)
            if link := references.get(name):
                key = tuple(self.resolve_path(shape, column) for column in link.columns)
                steps.append(JoinStep(name, link.target, key, orphans=link.orphans))
            else:
                steps.append(self._resolve_lookup(name, open_lookups))
            shape = steps[-1].target
        return tuple(steps), shape

    def _resolve_lookup(self, name: str, open_lookups: tuple[str, ...]) -> JoinStep:
        lookup, place = self.lookups[name], ("lookups", name)
        if name in open_lookups:
            raise SettingError(*place, problem="This lookup needs its own result. Break the circle.")
        key = tuple(
            self._resolve_path(lookup.origin, text, (*place, "key"), (*open_lookups, name))
            for text in lookup.key
        )
        self.require_matching_key(key, self.business_key(lookup.to), lookup.to, *place, "key")
        at = self._resolve_path(lookup.origin, lookup.at, (*place, "at"), (*open_lookups, name))
        return JoinStep(name, lookup.to, key, _require_time(at, (*place, "at")))

    @model_validator(mode="after")
    def _check_lookups(self) -> Self:
        for name in self.lookups:
            self._resolve_lookup(name, ())
        return self


def _require_time(path: ColumnPath, place: tuple[str, ...]) -> ColumnPath:
    if path.kind not in ("date", "timestamp"):
        raise SettingError(*place, problem=f"{path.text} is {path.type}. Name a date or a timestamp.")
    return path
