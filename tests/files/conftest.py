"""Deliveries as the flow would get them, with no warehouse."""

from dataclasses import dataclass, field

import pyarrow.compute as pc
import pytest

from entrepot.errors import UnreadableDelivery
from entrepot.extract import files
from entrepot.extract.delivery import NO_RECORD, PROBLEM, TEXT, ExtractedFile, Request
from entrepot.extract.files import folders
from entrepot.extract.files.reading import FileReader
from entrepot.project import Project
from entrepot.workspace import Progress, Workspace


def project_of(columns, **settings):
    columns = dict.fromkeys(columns.split(), "text") if isinstance(columns, str) else columns
    source = {"files": "inbox/*", "delivery": "snapshot", "key": next(iter(columns)), "columns": columns}
    return Project.model_validate({"sources": {"things": source | settings}})


class Table:
    """All of a delivery's chunks, put together as the raw store would."""

    def __init__(self, chunks, kinds=dict):
        chunks = list(chunks)
        self.chunks, self.kinds = len(chunks), kinds()
        self.lines, self.problems, self.texts, self.left_out = [], {}, {}, {}
        places, records = {}, []
        for chunk in chunks:
            if PROBLEM in chunk.marks and chunk.values.num_columns:
                left_out = chunk.filter(is_out := pc.starts_with(chunk.marks[PROBLEM], NO_RECORD))
                for line, why in zip(left_out.lines, left_out.marks[PROBLEM], strict=True):
                    self.left_out[line.as_py()] = why.as_py().removeprefix(f"{NO_RECORD} ")
                chunk = chunk.filter(pc.invert(is_out.fill_null(False)))
            names, lines = chunk.values.schema.names, chunk.lines.to_pylist()
            keys = [(name, names[:n].count(name)) for n, name in enumerate(names)]
            places |= dict.fromkeys(keys)
            columns = [column.to_pylist() for column in chunk.values.columns]
            records += [{k: c[row] for k, c in zip(keys, columns, strict=True)} for row in range(len(lines))]
            self.lines += lines
            for mark, found in ((PROBLEM, self.problems), (TEXT, self.texts)):
                said = chunk.marks[mark].to_pylist() if mark in chunk.marks else [None] * len(lines)
                found |= {line: text for line, text in zip(lines, said, strict=True) if text}
        self.names = [name for name, _ in places]
        self.rows = [tuple(map(record.get, places)) for record in records]

    def __getitem__(self, name):
        return [row[self.names.index(name)] for row in self.rows]


@pytest.fixture
def read(tmp_path):
    def read(content, columns="id v", name="things.csv", **settings):
        path = tmp_path / "delivered"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = project_of(columns, **settings).sources["things"]
        reading = FileReader(lambda: path.open("rb"), name, source, tmp_path)
        return Table(reading, reading.columns)

    return read


@pytest.fixture
def refusal(read):
    def refusal(*arguments, **settings):
        with pytest.raises(UnreadableDelivery) as raised:
            read(*arguments, **settings)
        return str(raised.value)

    return refusal


@dataclass
class Inbox(Progress):
    folder: object
    notes: list = field(default_factory=list)
    taken: dict = field(default_factory=dict)

    def note(self, message, **facts):
        self.notes.append(message)

    def put(self, *names, content="id,v\n1,a\n"):
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(content, encoding="utf-8")
        return self.folder / names[-1]

    def workspace(self, pattern, **settings):
        return Workspace(project_of("id v", files=pattern, **settings), self.folder, self)

    def deliveries(self, pattern, **settings):
        workspace = self.workspace(pattern, **settings)
        return files.deliveries(
            Request(workspace, workspace.project.sources["things"], self.folder, self.taken)
        )

    def names(self, pattern, **settings):
        return [delivery.name for delivery in self.deliveries(pattern, **settings)]

    def take(self, pattern, **settings):
        """Read what is new, and remember it as the ledger would."""
        tables = {}
        for delivery in self.deliveries(pattern, **settings):
            tables[delivery.name] = Table(delivery.rows).rows
            self.taken[delivery.name] = ExtractedFile(delivery.digest(), delivery.stamp)
        return tables


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "QUIET", 0)
    (tmp_path / "project [1]").mkdir()
    return Inbox(tmp_path / "project [1]")
