"""Settings of JSON documents, and their resolved form.

A document holds one root row, its looked-up values and lists of its child rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from entrepot.project.columns import TIME_TYPES
from entrepot.project.paths import ColumnPath, JoinStep, Paths
from entrepot.project.settings import Name, SettingError, Settings, Strings, require_choice
from entrepot.project.star_settings import NamedPaths

MAX_DEPTH = 8
DOCUMENT_COLUMN = "document"  # the column that holds the JSON text, next to the key columns
REDIS_SCHEMES = ("redis://", "rediss://", "unix://")


def _expand_embed_shorthand(given: Any) -> Any:
    return {"from": given} if isinstance(given, str) else given


class Content(Settings):
    """The settings that a document and an embedded list have in common."""

    origin: str = Field(alias="from")
    """The source or entity that has one row for each object."""
    columns: NamedPaths | None = None
    """The columns to show. By default, all that are declared."""
    at: str | None = None
    """The date or time as of which labels are read, here and in the embedded lists."""
    labels: NamedPaths = {}
    """Looked-up values and rules, as of `at`."""
    current: NamedPaths = {}
    """Looked-up values and rules, as they are now."""
    where: Strings = ()
    """Boolean rules or columns that a row must satisfy."""
    embed: dict[
        Name,
        Annotated[Embed, BeforeValidator(_expand_embed_shorthand, json_schema_input_type=str | Embed)],
    ] = {}
    """Lists to embed. Each holds the rows of another source or entity that refer to this row."""


class Embed(Content):
    by: str | None = None
    """The reference that leads from a row to its parent, if it has several to choose from."""
    order: Strings = ()
    """The columns that sort the list, each optionally followed by "desc". The key breaks ties."""


class Document(Content):
    description: str | None = None
    """Becomes the table's comment."""
    purpose: Strings = ()
    """The purposes that it serves, among those of the sources. People who object to one are left out."""
    store: str = "warehouse"
    """Where the documents are kept: "warehouse", or a URL such as redis://localhost:6379/0."""
    prefix: str | None = Field(default=None, min_length=1)
    """In Redis, what every key starts with. By default, the documents' name and a colon."""

    @field_validator("store")
    @classmethod
    def _check_store(cls, store: str) -> str:
        if store != "warehouse" and not store.startswith((*REDIS_SCHEMES, "${")):
            raise ValueError('Write "warehouse", or a URL such as "redis://localhost:6379/0".')
        return store


@dataclass(frozen=True)
class Level:
    """The root of a document or one of its embedded lists, with its paths resolved."""

    origin: str
    key: Mapping[str, ColumnPath]
    as_of_fields: Mapping[str, ColumnPath]  # `columns` and `labels`, which are read as of `at`
    current: Mapping[str, ColumnPath]
    at: ColumnPath | None
    where: tuple[ColumnPath, ...]
    embeds: Mapping[str, Level]
    parent_step: JoinStep | None  # the join to the parent level; None at the root
    order: tuple[tuple[ColumnPath, bool], ...]  # true for descending

    @property
    def paths(self) -> list[ColumnPath]:
        """Every path that this level reads, besides its key."""
        shown = [*self.as_of_fields.values(), *self.current.values(), *(path for path, _ in self.order)]
        return [*shown, *self.where, *filter(None, [self.at])]

    def levels(self, name_prefix: str = "") -> Iterator[tuple[str, Level]]:
        """Yield this level and all below it, each as a pair of its fields' prefix (`lines.`) and itself."""
        yield name_prefix, self
        for name, level in self.embeds.items():
            yield from level.levels(f"{name_prefix}{name}.")


@dataclass(frozen=True)
class DocumentSet:
    """One entry of `[documents]`, with its paths resolved.

    Its repr is hashed to detect a changed definition. So the repr must hold everything that affects the
    documents, and no secret.
    """

    name: str
    root: Level
    prefix: str | None  # of the Redis keys; None if the documents are stored in the warehouse
    store: str = field(repr=False)
    description: str | None = field(repr=False)

    @property
    def label(self) -> str:
        return f"document.{self.name}"

    @property
    def in_redis(self) -> bool:
        return self.prefix is not None

    @property
    def columns(self) -> dict[str, str]:
        """The columns of the documents' table, with their types."""
        return {**{name: path.type for name, path in self.root.key.items()}, DOCUMENT_COLUMN: "json"}

    def fields(self) -> Iterator[tuple[str, str, ColumnPath]]:
        """Yield each stored field as its dotted name, the source or entity of its row, and its path."""
        for name_prefix, level in self.root.levels():
            for name, path in {
                **({} if name_prefix else level.key),
                **level.as_of_fields,
                **level.current,
            }.items():
                yield name_prefix + name, level.origin, path


class Documents(Paths):
    """The part of `Project` that declares and resolves documents."""

    documents: dict[Name, Document] = {}
    """Each gives one JSON document for every row of a source: in `document.<name>`, or in Redis."""

    @cached_property
    def document_sets(self) -> dict[str, DocumentSet]:
        return {name: self._resolve_document_set(name, given) for name, given in self.documents.items()}

    def documents_read_models(self, documents: DocumentSet) -> bool:
        """True if these documents are made from a model, or may look one up."""
        return any(self.may_read_models(level.origin, level.paths) for _, level in documents.root.levels())

    def _resolve_document_set(self, name: str, given: Document) -> DocumentSet:
        place = ("documents", name)
        self.require_origin(given.origin, *place, "from")
        root, in_redis = self._resolve_level(given, None, None, place), given.store != "warehouse"
        if given.prefix and not in_redis:
            raise SettingError(*place, "prefix", problem="It applies only to a store in Redis. Remove it.")
        if not in_redis and DOCUMENT_COLUMN in map(str.lower, root.key):
            problem = (
                f"A key column of {given.origin} is named {DOCUMENT_COLUMN}. "
                f'Rename it, with header = "{DOCUMENT_COLUMN}".'
            )
            raise SettingError(*place, "from", problem=problem)
        prefix = (given.prefix or f"{name}:") if in_redis else None
        return DocumentSet(name, root, prefix, given.store, given.description)

    def _resolve_level(
        self, given: Content, tie: JoinStep | None, at: ColumnPath | None, place: tuple[str, ...]
    ) -> Level:
        """Resolve a level and those below it. It inherits the parent's time, `at`, unless it has its own."""
        if len(place) > 2 * (MAX_DEPTH + 1):
            raise SettingError(*place, problem=f"Lists are nested at most {MAX_DEPTH} deep. Remove this one.")
        shape = self.origins[given.origin]
        if given.at:
            at = self.resolve_time(shape.name, given.at, *place, "at")
        elif at and tie:
            at = replace(at, steps=(tie, *at.steps))
        columns = {column: column for column in shape.columns} if given.columns is None else given.columns
        shown = {"columns": columns, "labels": given.labels, "current": given.current}
        _require_unique_names({**shown, "embed": given.embed}, place)
        paths = {
            setting: {
                name: self.resolve_path(shape.name, text, *place, setting) for name, text in named.items()
            }
            for setting, named in shown.items()
        }
        dated = {**paths["columns"], **paths["labels"]}
        for path in dated.values():
            if at is None and any(step.at is None for step in path.steps):
                times = [name for name, column in shape.columns.items() if column.kind in TIME_TYPES]
                raise SettingError(
                    *place,
                    problem=f'Say as of when {path.text} is read, with at = "{[*times, "<column>"][0]}". '
                    "For the value that it has now, list it under `current`.",
                )
        where = self.resolve_filters(shape.name, given.where, *place, "where")
        embeds = {}
        for name, embed in given.embed.items():
            here = (*place, "embed", name)
            embeds[name] = self._resolve_level(
                embed, self._resolve_parent_step(embed, shape.name, here), at, here
            )
        key = {column: self.resolve_path(shape.name, column) for column in shape.key}
        order = tuple(self._resolve_order(given, place)) if isinstance(given, Embed) else ()
        return Level(shape.name, key, dated, paths["current"], at, where, embeds, tie, order)

    def _resolve_order(self, embed: Embed, place: tuple[str, ...]) -> Iterator[tuple[ColumnPath, bool]]:
        for text in embed.order:
            column, _, direction = text.partition(" ")
            require_choice(direction.lower() or "asc", ("asc", "desc"), "a direction", *place, "order")
            yield self.resolve_path(embed.origin, column, *place, "order"), direction.lower() == "desc"

    def _resolve_parent_step(self, embed: Embed, parent: str, place: tuple[str, ...]) -> JoinStep:
        """Return the join from an embedded row to its parent.

        The sources of an entity share its keys, so a reference to any of them counts.
        """
        self.require_origin(embed.origin, *place, "from")
        hub = self.origins[parent].sources[0].hub
        links = self.origins[embed.origin].references
        found = [name for name, link in links.items() if self.origins[link.target].sources[0].hub == hub]
        if not found:
            problem = f'{embed.origin} does not refer to {parent}. Add references = "{parent}" to a column.'
            raise SettingError(*place, problem=problem)
        if embed.by:
            require_choice(embed.by, found, f"a reference from {embed.origin} to {parent}", *place, "by")
        elif len(found) > 1:
            raise SettingError(
                *place,
                problem=f"{embed.origin} refers to {parent} by {' and by '.join(found)}. Choose one: "
                f'{{ from = "{embed.origin}", by = "{found[0]}" }}.',
            )
        return replace(self.resolve_step(embed.origin, embed.by or found[0]), target=parent)

    @model_validator(mode="after")
    def _check_documents(self) -> Self:
        taken: set[tuple[str, str]] = set()
        for name, documents in self.document_sets.items():
            if self.documents[name].purpose and self.documents_read_models(documents):
                problem = "Those who object cannot be left out of documents that read a model. Read sources."
                raise SettingError("documents", name, "purpose", problem=problem)
            destination = (documents.store, documents.prefix or name.lower())
            if destination in taken:
                what = "prefix" if documents.in_redis else "name"
                raise SettingError(
                    "documents", name, problem=f"Other documents have this {what}. Choose another."
                )
            taken.add(destination)
        return self


def _require_unique_names(settings: Mapping[str, Mapping[str, object]], place: tuple[str, ...]) -> None:
    taken: set[str] = set()
    for setting, named in settings.items():
        for name, what in named.items():
            if name in taken:
                how = f': {{ other_name = "{what}" }}' if isinstance(what, str) else ""
                raise SettingError(
                    *place, setting, problem=f"Two fields would be named {name}. Rename one{how}."
                )
            taken.add(name)
    if not taken:
        raise SettingError(*place, "columns", problem="Nothing would be shown. Name a column.")
