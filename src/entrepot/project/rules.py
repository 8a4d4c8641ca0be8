"""Settings of business rules and lookups, which add computed and looked-up values to a source's rows."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from entrepot.project.columns import Column
from entrepot.project.models import Models
from entrepot.project.settings import Name, SettingError, Settings, Strings, require_choice


def _normalise_type(given: str) -> str:
    try:
        return Column.model_validate({"type": given}).type
    except ValueError:
        raise ValueError(
            f'"{given}" is not a type. Use one that a column can have, such as "text".'
        ) from None


class Example(Settings):
    given: dict[str, Any]
    """The values that the rule reads. One that is left out is null."""
    gives: Any = None
    """The expected result. By default, null."""


class Rule(Settings):
    origin: str = Field(alias="from")
    """The source or entity whose rows the rule reads. Marts use it like one more of its columns."""
    description: str = Field(min_length=1)
    """What the rule means to the business."""
    sql: str = Field(min_length=1, max_length=20_000)
    """One SQL expression on columns, dotted paths and other rules."""
    type: Annotated[str, AfterValidator(_normalise_type)]
    """The type of its result. A filter is a "boolean"."""
    examples: tuple[Example, ...] = ()
    """Inputs with their results, which `entrepot rules` runs."""


class Lookup(Settings):
    origin: str = Field(alias="from")
    """The source or entity whose paths can start with this lookup's name."""
    to: str
    """The source or entity in which a row is looked up."""
    key: Strings = Field(min_length=1)
    """The columns or paths that hold the key of `to`, without the start of business validity."""
    at: str
    """The column or path that holds the time. The lookup reads the row that was valid at that time or, if
    `to` has no business validity, the version inscribed as of that time."""
    description: str | None = None
    """What is looked up."""


class Rules(Models):
    """The part of `Project` that declares rules and lookups."""

    rules: dict[Name, Rule] = {}
    """Business rules: computed columns and filters."""
    lookups: dict[Name, Lookup] = {}
    """Steps of dotted paths that read another source as of a time, such as the price on the day of a sale."""

    @model_validator(mode="after")
    def _check_rule_and_lookup_names(self) -> Self:
        for table, declared in (("rules", self.rules), ("lookups", self.lookups)):
            for name, definition in declared.items():
                if table == "rules":  # a model computes its columns in its own SQL
                    require_choice(
                        definition.origin, self.shapes, "a source or an entity", table, name, "from"
                    )
                self.require_origin(definition.origin, table, name, "from")
                shape = self.origins[definition.origin]
                taken = [*shape.columns, *shape.references, *(self.rules if table == "lookups" else ())]
                if name.lower() in map(str.lower, taken):
                    problem = f"A column, reference or rule of {shape.name} has this name. Choose another."
                    raise SettingError(table, name, problem=problem)
        for name, lookup in self.lookups.items():
            self.require_origin(lookup.to, "lookups", name, "to")
        return self
