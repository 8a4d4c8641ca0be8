"""The receipt of an erasure: what it changes, and what is out of its reach. It holds no key and no value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from entrepot.extract.files import inbox_path
from entrepot.ledger import Ledger, state
from entrepot.outputs.output import Output
from entrepot.privacy.erasure_plan import ErasurePlan, Touch
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.workspace import Workspace


@dataclass(frozen=True)
class Hold:
    """The people who cannot be erased yet for one legal reason."""

    reason: str
    people: int
    until: datetime  # when the last of their holds ends


@dataclass(frozen=True)
class Receipt:
    """The result of an erasure, or its preview."""

    source: str
    erased: int  # people
    restricted: int  # people whom a legal hold keeps
    holds: list[Hold]
    touched: list[Touch]
    derived: list[str]  # the marts, documents and exports that are rebuilt
    files: list[str]  # delivered files that still hold their data, such as in the inbox
    beyond: list[str]  # sentences on all else that is out of reach
    unmatched: list[int] = field(default_factory=list)  # the positions, from 1, of the keys that no row has
    done_at: datetime | None = None  # None for a preview


def draft_receipt(
    session: Session,
    outputs: Sequence[Output],
    kind: SubjectType,
    plan: ErasurePlan,
    erased: int,
    held: int,
    holds: list[Hold],
) -> Receipt:
    """Return the preview of a plan. `erased` and `held` are numbers of people."""
    workspace, ledger = session.workspace, session.ledger
    project, touched = workspace.project, plan.count_touched_rows()
    files, systems = [], {source.name for source in project.shapes[kind.source.hub].sources}
    for file in (edits.file for edits in plan.file_edits if edits and edits.file.source):
        assert file.source
        systems.add(file.source.name)
        if file.source.files:
            path = inbox_path(workspace, file.source, file.delivery)
            if "://" in file.source.files:
                files.append(f"{file.delivery} (on the server of {file.source.name}, if it is still there)")
            elif path is None or path.exists():
                files.append(_format_path(workspace, path) if path else file.delivery)
    without_raw = [
        batch.delivery
        for batch in ledger.batches(
            "raw IS NULL AND digest IS NOT NULL", source=tuple(project.erasure_scopes)
        )
        if (path := inbox_path(workspace, project.sources[batch.source], batch.delivery)) and path.exists()
    ]
    beyond = [
        f"The systems that {', '.join(sorted(systems))} come from. Erase them there; until then, deliveries "
        "that carry them are cleaned as they arrive.",
        "Backups made before now. Each is cleaned when it is restored, as long as the journal is kept.",
        "What people have queried, downloaded or copied elsewhere, and free blocks of the disk itself.",
    ]
    beyond += dict.fromkeys(words for output in outputs for words in output.describe_out_of_reach(ledger))
    if without_raw:
        beyond.append(
            f"Files of which no raw copy is left to look in: {', '.join(dict.fromkeys(without_raw))}."
        )
    if released := sorted(path for paths in ledger.all(state.RELEASES).values() for path in paths):
        beyond.append(f"Anonymised releases, which are not written again: {', '.join(released)}.")
    derived = (
        _list_derived(ledger, outputs) if held or any(t.place.startswith("vault") for t in touched) else []
    )
    return Receipt(kind.name, erased, held, holds, touched, derived, list(dict.fromkeys(files)), beyond)


def _list_derived(ledger: Ledger, outputs: Sequence[Output]) -> list[str]:
    """Return the outputs' tables by name, and then what they keep outside the warehouse."""
    found = [(not output.in_warehouse, name) for output in outputs for name in output.list_contents(ledger)]
    return [name for _, name in sorted(found)]


def _format_path(workspace: Workspace, path: Path) -> str:
    """Return a path relative to the project's folder, if it is inside it."""
    return (path.relative_to(workspace.folder) if path.is_relative_to(workspace.folder) else path).as_posix()
