"""A source and its columns while they are being proposed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from entrepot.project.columns import MOMENTS, NUMBERS
from entrepot.proposal import keywords


@dataclass(eq=False)
class DraftColumn:
    name: str
    sql: str  # SQL for its text in the source's table of samples
    settings: dict[str, Any] = field(default_factory=dict)  # all but the type
    type: str = "text"
    cell_type: str | None = None
    comment: str = ""
    ambiguous_type: str | None = None  # the type that its values could have in two ways
    filled: int = 0
    distinct: int = 0
    examples: list[str] = field(default_factory=list)  # never written to the project file

    @property
    def kind(self) -> str:
        return self.type.partition("(")[0]

    @property
    def is_number(self) -> bool:
        return self.kind in NUMBERS

    @property
    def is_temporal(self) -> bool:
        return self.kind in MOMENTS

    @property
    def target(self) -> str | None:
        return self.settings.get("references")


@dataclass(eq=False)
class Draft:
    name: str
    pattern: str
    files: list[Path]  # oldest first
    table: str = ""  # of the sampled rows, with `_file`, `_part`, `_day`, and each column's `raw`
    rows: int = 0
    columns: dict[str, DraftColumn] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    delivery: str = "snapshot"
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # what a person should look at

    @property
    def value_columns(self) -> list[DraftColumn]:
        control = (self.settings.get("inscribed_at"), self.settings.get("deleted", {}).get("column"))
        return [c for name, c in self.columns.items() if name not in (*self.key, *control)]

    @property
    def has_money(self) -> bool:
        return any(name in keywords.MONEY for name in self.columns)

    @property
    def references(self) -> list[DraftColumn]:
        return [column for column in self.columns.values() if column.target]
