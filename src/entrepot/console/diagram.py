"""The layout of the model diagram: sources on the left, marts on the right, and no line through a box."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from entrepot.marts.diagram import name_inputs, name_origin
from entrepot.models.query import Query
from entrepot.project import Project

BOX_WIDTH, HEADING_HEIGHT, LINE_HEIGHT = 264, 48, 21  # a box has one line of text for each column
_HORIZONTAL_GAP, _VERTICAL_GAP, _MARGIN = 190, 22, 96
_LEFT, _RIGHT = _MARGIN, _MARGIN + BOX_WIDTH + _HORIZONTAL_GAP
_MAX_COLUMNS = 12


@dataclass
class Box:
    """A source, entity, mart table or document set in the diagram."""

    name: str
    kind: str
    columns: dict[str, str]  # the type of each column that fits in the box
    hidden_columns: int
    key: Collection[str]
    x: int
    y: int

    @property
    def height(self) -> int:
        return HEADING_HEIGHT + LINE_HEIGHT * (len(self.columns) + bool(self.hidden_columns)) + 10

    def anchor_y(self, column: str | None = None) -> int:
        """Return the y at which a line meets a column, or meets the heading if the column is not shown."""
        if column not in self.columns:
            return self.y + HEADING_HEIGHT // 2
        return self.y + HEADING_HEIGHT + LINE_HEIGHT * list(self.columns).index(column) + 15


@dataclass(frozen=True)
class Line:
    path: str
    kind: str  # "refers" or "gives"
    title: str


@dataclass(frozen=True)
class Diagram:
    boxes: list[Box]
    lines: list[Line]
    width: int
    height: int
    sizes: tuple[int, int, int] = (BOX_WIDTH, HEADING_HEIGHT, LINE_HEIGHT)


def draw(project: Project, models: Mapping[str, Query]) -> Diagram:
    """Place a box for each part of the project's model, and connect the boxes with lines."""
    boxes: dict[str, Box] = {}

    def place(
        name: str, kind: str, columns: Mapping[str, str], key: Collection[str], x: int, top: int
    ) -> None:
        """Add a box at `x`, below the boxes already there and no higher than `top`."""
        y = max([top, *(box.y + box.height + _VERTICAL_GAP for box in boxes.values() if box.x == x)])
        shown = dict(list(columns.items())[:_MAX_COLUMNS])
        boxes[name] = Box(name, kind, shown, len(columns) - len(shown), key, x, y)

    for name, shape in project.shapes.items():
        kind = f"source, {project.sources[name].delivery}" if name in project.sources else "entity"
        place(name, kind, {c: column.type for c, column in shape.columns.items()}, shape.key, _LEFT, 2)
    marts = [
        (d.origin, f"mart.{d.relation}", "dimension", d.columns, [d.sk])
        for d in project.dimension_tables.values()
    ]
    marts += [
        (f.origin, f"mart.{f.relation}", "fact", f.columns, list(f.key)) for f in project.fact_tables.values()
    ]
    for documents in project.document_sets.values():
        fields = {name: path.type for name, _, path in documents.fields()}
        marts.append((documents.root.origin, documents.label, "documents", fields, list(documents.root.key)))
    from_sources = [mart for mart in marts if not project.is_model(mart[0])]
    for origin, relation, kind, columns, key in sorted(from_sources, key=lambda mart: boxes[mart[0]].y):
        place(relation, kind, columns, key, _RIGHT, boxes[origin].y)
    if project.facts:
        place("mart.dim_date", "calendar", {"date_sk": "integer", "date": "date"}, ["date_sk"], _RIGHT, 2)
    for label, model in models.items():
        place(label, "model", model.columns, project.models[model.name].key_columns, _RIGHT, 2)
    for origin, relation, kind, columns, key in marts:
        if project.is_model(origin):
            place(relation, kind, columns, key, _RIGHT, 2)
    gives = [(name_origin(project, origin), relation) for origin, relation, *_ in marts]
    gives += [(read, label) for label, model in models.items() for read in name_inputs(model)]
    lines = [
        _connect_across(start, end) if start.x != end.x else _connect_around(start, None, end, "gives")
        for start, end in ((boxes[first], boxes[second]) for first, second in gives)
    ]
    lines += [
        _connect_around(boxes[start], column, boxes[end], kind)
        for start, column, end, kind in _list_links(project)
    ]
    height = max((box.y + box.height for box in boxes.values()), default=0) + 2
    return Diagram(
        list(boxes.values()), lines, (_RIGHT if marts or models else _LEFT) + BOX_WIDTH + _MARGIN, height
    )


def _list_links(project: Project) -> Iterator[tuple[str, str | None, str, str]]:
    """Yield (start box, start column, end box, kind) for each link between two boxes on the same side."""
    for name, source in project.sources.items():
        for link in project.shapes[name].references.values():
            yield name, link.columns[0], link.target, "refers"
        if source.entity:
            yield name, None, source.entity, "gives"
    for lookup in project.lookups.values():
        yield name_origin(project, lookup.origin), lookup.key[0], name_origin(project, lookup.to), "refers"
    for fact in project.fact_tables.values():
        targets = {sk: pointer.dimension for sk, pointer in fact.dimension_keys.items()}
        for sk, dimension in (targets | dict.fromkeys(fact.dates, "date")).items():
            yield f"mart.{fact.relation}", sk, f"mart.dim_{dimension}", "refers"


def _connect_across(start: Box, end: Box) -> Line:
    """Return a curve from a box on the left to a box on the right that is derived from it."""
    x, middle, start_y, end_y = (
        start.x + BOX_WIDTH,
        start.x + BOX_WIDTH + _HORIZONTAL_GAP // 2,
        start.anchor_y(),
        end.anchor_y(),
    )
    return Line(
        f"M{x} {start_y}C{middle} {start_y} {middle} {end_y} {end.x} {end_y}",
        "gives",
        f"{start.name} gives {end.name}",
    )


def _connect_around(start: Box, column: str | None, end: Box, kind: str) -> Line:
    """Return a line along the outer edge of two boxes on the same side. Longer lines run further out."""
    start_y, end_y = start.anchor_y(column), end.anchor_y()
    x, direction = (start.x, -1) if start.x == _LEFT else (start.x + BOX_WIDTH, 1)
    lane_x = x + direction * round(22 + (_MARGIN - 26) * abs(start_y - end_y) / (abs(start_y - end_y) + 500))
    bend = min(10, abs(start_y - end_y) // 2) * (1 if end_y > start_y else -1)
    corner_x = lane_x - direction * abs(bend)
    path = (
        f"M{x} {start_y}H{corner_x}Q{lane_x} {start_y} {lane_x} {start_y + bend}"
        f"V{end_y - bend}Q{lane_x} {end_y} {corner_x} {end_y}H{x}"
    )
    return Line(
        path,
        kind,
        f"{start.name}{f'.{column}' if column else ''} {'refers to' if column else kind} {end.name}",
    )
