"""Creating, recreating and dropping the tables and views that an output owns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from entrepot.engines import Index
from entrepot.engines.engine import Relations
from entrepot.errors import WarehouseError
from entrepot.ledger import Ledger, state
from entrepot.outputs.output import Output
from entrepot.sql import names


@dataclass(frozen=True)
class TableSpec:
    schema: str
    name: str
    columns: Mapping[str, str]  # names and types
    comment: str | None = None
    comments: Mapping[str, str] = field(default_factory=dict)  # by column
    indexes: Sequence[Index] = ()
    view_of: str | None = None  # makes it a view of that table, given as "schema.name"

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def note(self) -> state.OwnedTable:
        columns = [list(column) for column in self.columns.items()]
        return {"columns": columns, "comment": self.comment, "comments": dict(self.comments)}

    def fits(self, owned: Mapping[str, state.OwnedTable], present: Relations) -> bool:
        """True if it exists as this kind of relation, and was made with these columns."""
        made = owned.get(self.label)
        kind = "view" if self.view_of else "table"
        return present.get((self.schema, self.name)) == kind and bool(
            made and made["columns"] == self.note["columns"]
        )


@dataclass(frozen=True)
class TableChanges:
    dropped: list[str]  # labels
    created: list[TableSpec]  # one that exists with other columns is dropped first
    described: list[TableSpec]  # only their comments change


def plan_tables(ledger: Ledger, output: Output, wanted: Iterable[TableSpec]) -> TableChanges:
    """Compare the tables that an output wants, views last, with those that it has."""
    specs, owned = {spec.label: spec for spec in wanted}, ledger.all(output.table_notes)
    present = ledger.engine.relations()
    foreign = {".".join(place).lower() for place in present} - {label.lower() for label in owned}
    for label in specs:
        if label.lower() in foreign:
            raise WarehouseError(
                f"The warehouse has a {label} that Entrepot did not make, so the {output.name} were left "
                "alone. Rename or drop it, or choose another name in the project file."
            )
    unfit = {label for label, spec in specs.items() if not spec.fits(owned, present)}
    created = [spec for spec in specs.values() if spec.label in unfit or spec.view_of in unfit]
    described = [spec for spec in specs.values() if spec not in created and spec.note != owned[spec.label]]
    return TableChanges([label for label in owned if label not in specs], created, described)


def sync_tables(ledger: Ledger, output: Output, wanted: Iterable[TableSpec]) -> TableChanges:
    """Make an output's tables what it wants. A table that is created anew is empty, and has no checkpoint."""
    changes = plan_tables(ledger, output, wanted)
    engine, notes = ledger.engine, output.table_notes
    owned, present = ledger.all(notes), engine.relations()
    views = {".".join(place) for place, kind in present.items() if kind == "view"}
    going = [
        label for label in [*changes.dropped, *(spec.label for spec in changes.created)] if label in owned
    ]
    for label in sorted(going, key=lambda label: label not in views):
        engine.drop(*label.split("."))
        ledger.put(notes[label], None)
        ledger.put(state.CHECKPOINT[label], None)
    for spec in changes.created:
        if spec.view_of:
            table = engine.dialect.table(*spec.view_of.split("."))
            engine.create_view(spec.schema, spec.name, f"SELECT {names(spec.columns)} FROM {table}")
        else:
            engine.create_table(spec.schema, spec.name, spec.columns, spec.indexes)
    for spec in [*changes.created, *changes.described]:
        before = ledger.get(notes[spec.label])
        cleared = dict.fromkeys(before.get("comments", ()) if before else (), "")
        engine.set_comments(spec.schema, spec.name, spec.comment, cleared | dict(spec.comments))
        ledger.put(notes[spec.label], spec.note)
    return changes
