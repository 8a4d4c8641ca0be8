"""An open warehouse, for reading or for writing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from entrepot.engines import Engine
from entrepot.errors import ProjectError, UsageError, WarehouseError
from entrepot.flow.heartbeat import beating
from entrepot.flow.people import erasing
from entrepot.flow.upkeep.upgrading import upgrade
from entrepot.ledger import Batch, Ledger
from entrepot.ledger.ledger import FORMAT
from entrepot.privacy.encryption import raw_key
from entrepot.project import Project
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    from entrepot.staging.raw import RawFile


RESTORING = ("restoring", "")  # the ledger's note while it has a backup's tables, but not yet its raw batches


class NothingLoaded(UsageError):
    def __init__(self) -> None:
        super().__init__("Nothing has been loaded yet. Start with `entrepot run`.")


@dataclass
class Session:
    workspace: Workspace
    engine: Engine
    ledger: Ledger
    rehearsal: Path | None = None  # in a dry run, where its raw batches go

    @property
    def project(self) -> Project:
        return self.workspace.project

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.engine.transaction():
                yield
        except BaseException:
            self.ledger = Ledger(self.engine)  # what it remembered is no longer so
            raise

    def raw_path(self, batch: Batch) -> Path:
        if batch.raw is None:
            raise UsageError(f"There is no raw copy of {batch.label}: it was unreadable, or has expired.")
        if self.rehearsal and (self.rehearsal / batch.raw).exists():
            return self.rehearsal / batch.raw
        path = self.workspace.home("raw", batch.source, batch.raw)
        arriving = self.workspace.home("incoming", batch.raw.partition("-")[2])
        return arriving if not path.exists() and arriving.exists() else path

    def raw(self, batch: Batch) -> RawFile:
        from entrepot.staging.raw import RawFile

        return RawFile.open(self.raw_path(batch), raw_key(self.project))


@contextmanager
def reading(workspace: Workspace) -> Iterator[Session]:
    with workspace.connect() as engine:
        ledger = Ledger(engine)
        if not ledger.exists():
            raise NothingLoaded
        _insist_on_whole(ledger)
        session = Session(workspace, engine, ledger)
        _insist_on_own(session)
        if ledger.format == FORMAT and not erasing.is_pending(session):
            yield session
            return
    with writing(workspace):  # which upgrades the format, and finishes the erasure
        pass
    with workspace.connect() as engine:
        yield Session(workspace, engine, Ledger(engine))


@contextmanager
def writing(workspace: Workspace, *, adapt: bool = True) -> Iterator[Session]:
    """Be the only writer. What a crash interrupted is finished first, and with `adapt` the vault is brought
    in line with the project file."""
    from entrepot.flow.intake import receiving
    from entrepot.flow.upkeep import migration

    with workspace.lock(), beating(workspace), workspace.connect("write") as engine:
        session = _prepared(Session(workspace, engine, Ledger(engine)))
        receiving.shelve(session)
        _notice_a_step_back(session)
        if adapt:
            migration.apply(session)
        yield session


@contextmanager
def rehearsing(workspace: Workspace) -> Iterator[Session]:
    """Like `writing`, but nothing lasts."""
    with workspace.scratch() as scratch, workspace.connect("rehearse") as engine:
        yield _prepared(Session(workspace, engine, Ledger(engine), scratch))


def _notice_a_step_back(session: Session) -> None:
    """When an older copy of the warehouse is put back, what follows it outside is ahead of it."""
    ledger, mark = session.ledger, session.workspace.home("followed")
    with suppress(FileNotFoundError, ValueError):
        if ledger.loads(loaded_at=datetime.fromisoformat(mark.read_text())):
            return
        with session.transaction():
            for source in ledger.all("layout"):
                ledger.rewritten(source)
        mark.unlink()


def _insist_on_whole(ledger: Ledger) -> None:
    if ledger.get(*RESTORING):
        raise WarehouseError("A restore was cut short. Give the same `entrepot restore` again.")


def _insist_on_own(session: Session) -> None:
    """Another project's sources would be taken for ones that were removed from this project file."""
    stored, ours = session.ledger.all("layout"), session.project.sources
    if not ours or any(name in ours or session.workspace.home("raw", name).exists() for name in stored):
        return
    if session.ledger.last_load(stored):
        raise ProjectError(
            f"This warehouse is another project's, with the sources {', '.join(sorted(stored))}. Give this "
            'one its own `warehouse`, or on a server set a prefix, such as prefix = "dw_". '
            "Nothing was changed."
        )


def _prepared(session: Session) -> Session:
    if not session.ledger.exists():
        with session.transaction():
            session.ledger.create()
    _insist_on_whole(session.ledger)
    _insist_on_own(session)
    if session.ledger.format < FORMAT:
        with session.transaction():
            upgrade(session.ledger)
    return session
