"""`backup` and `restore`: one archive with every table as Parquet, the raw batches, and the project file.

It holds no engine's own files, so a backup of one engine can be restored on another.
"""

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from entrepot import documents, marts
from entrepot.documents.notes import LEFT, PLACES
from entrepot.engines import Engine
from entrepot.engines.engine import Relations
from entrepot.errors import ProjectError, UsageError, WarehouseError
from entrepot.flow.following import IN_WAREHOUSE, follow
from entrepot.flow.people import erasing, rights
from entrepot.flow.report import Report
from entrepot.flow.session import RESTORING, Session, writing
from entrepot.flow.upkeep import applied, migration
from entrepot.flow.upkeep.upgrading import upgrade
from entrepot.ledger import Ledger
from entrepot.ledger.ledger import FORMAT
from entrepot.marts.exports import RECORDED
from entrepot.marts.freshness import OWNED
from entrepot.privacy import encryption
from entrepot.privacy.journal import Journal
from entrepot.privacy.log import record
from entrepot.privacy.restriction import RESTRICTED
from entrepot.privacy.search import EMPTIED
from entrepot.project import FILE_NAME, Project, read_project
from entrepot.sql import file_name, text
from entrepot.vault.schema import dropping_order
from entrepot.workspace import Workspace

_AUDIT = ("state", "batches", "loads", "errors", EMPTIED, RESTRICTED)
_COPIES = (RECORDED, "release", PLACES, LEFT)  # notes on what lies outside, which a restore does not undo
_MANIFEST = "manifest.json"
_KINDS = {"VARCHAR": "text", "BIGINT": "integer", "INTEGER": "int32", "DOUBLE": "float", "UUID": "hash"}
_KINDS |= {"TIMESTAMP WITH TIME ZONE": "timestamp"}


def backup(workspace: Workspace, path: Path) -> Path:
    if path.is_dir():
        path /= f"entrepot-{workspace.now():%Y-%m-%dT%H%M%S}.backup"
    if path.exists():
        raise UsageError(f"{path} exists, and a backup never overwrites. Give a new name, or a folder.")
    with writing(workspace, adapt=False) as session, workspace.scratch() as scratch:
        if awaited := migration.losses(session):
            session.workspace = applied.before_the_edit(workspace)
            if migration.losses(session):
                raise UsageError(
                    "An edit of the project file awaits `migrate --yes`, and the file as it was is not at "
                    "hand. Take the edit back while you make the backup."
                )
        migration.apply(session)
        if awaited:
            workspace.progress.note(
                "An edit awaits `migrate --yes`, so the backup has the project file as it was before."
            )
        follow(session, report := Report())
        for name in IN_WAREHOUSE.keys() & report.failures:  # a restore derives them from this project file
            raise WarehouseError(
                f"No backup was made, as the {name} cannot be derived. {report.failures[name]}"
            )
        record(workspace, "backup")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        sealing = bool(workspace.project.privacy.encryption_key)
        try:
            _pack(session, scratch, scratch / "plain" if sealing else partial)
            with partial.open("ab" if not sealing else "wb") as written:
                if sealing:
                    with (scratch / "plain").open("rb") as plain:
                        encryption.encrypt(workspace.project, plain, written)
                written.flush()
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def _pack(session: Session, scratch: Path, archive_path: Path) -> None:
    engine, ledger, workspace = session.engine, session.ledger, session.workspace
    tables = [relation for relation, kind in _ours(ledger).items() if kind == "table"]
    digests = {}
    with tarfile.open(archive_path, "w") as archive:

        def add(file: Path, name: str) -> None:
            digests[name] = _digest(file)
            archive.add(file, name)

        add(workspace.folder / workspace.file_name, FILE_NAME)
        for number, table in enumerate(tables):
            workspace.progress.step(f"Copying {'.'.join(table)}", number, len(tables))
            with session.transaction():
                rows = engine.fetch("copy", f"SELECT * FROM {engine.dialect.table(*table)}")
                engine.local.execute(f"COPY (FROM {rows}) TO {text(str(scratch / 'table'))} (FORMAT parquet)")
            add(scratch / "table", f"tables/{number}.parquet")
        for batch in ledger.batches("raw IS NOT NULL"):
            add(session.raw(batch).path, f"raw/{batch.source}/{batch.raw}")
        manifest = {
            "format": FORMAT,
            "made_at": workspace.now().isoformat(),
            "tables": tables,
            "files": digests,
            "journal": ledger.get(erasing.PRIVACY, "journal"),
        }
        (scratch / _MANIFEST).write_text(json.dumps(manifest))
        archive.add(scratch / _MANIFEST, _MANIFEST)


def _ours(ledger: Ledger) -> Relations:
    """Users may keep tables of their own beside Entrepot's. A restore leaves those alone."""
    made = {
        *(f"audit.{name}" for name in _AUDIT),
        *(f"vault.{name}" for layout in ledger.all("layout").values() for name in layout["tables"]),
        *(follower for follower in ledger.all("follower") if follower.startswith("vault.pit_")),
        *(ledger.get("views", "") or {}).get("digests", ()),
        *ledger.all(OWNED),
        *ledger.all(documents.TABLES),
    }
    return {place: kind for place, kind in ledger.engine.relations().items() if ".".join(place) in made}


def restore(
    workspace: Workspace, path: Path, *, overwrite: bool = False, without_journal: bool = False
) -> Report:
    with workspace.lock(), workspace.scratch() as scratch:
        manifest = _unpack(workspace, path, scratch)
        if from_nothing := not workspace.project.sources:
            workspace.project = _adopted(workspace.project, read_project(scratch / FILE_NAME))
        made_at = datetime.fromisoformat(manifest["made_at"]).astimezone(workspace.project.zone)
        named, journal = f"the backup of {made_at.isoformat(' ', 'seconds')}", Journal(workspace)
        seal = manifest["journal"]
        journal_lost = bool(seal or workspace.project.kinds) and not journal.is_sound(seal)
        if journal_lost and not without_journal:
            raise UsageError(
                f"The journal of erasures in {journal.folder} is missing or older than this "
                "backup, so people who were erased could come back. Put the current journal there. "
                "If it is lost for good, accept that with --without-journal. Nothing was changed."
            )
        with workspace.connect("write") as engine:
            ledger = Ledger(engine)
            if ledger.exists() and ledger.last_batch() and not (overwrite or ledger.get(*RESTORING)):
                raise UsageError(
                    f"The warehouse holds data, which would give way to {named}. "
                    "Confirm that with --yes. Nothing was changed."
                )
            if from_nothing:
                shutil.copyfile(scratch / FILE_NAME, workspace.folder / workspace.file_name)
            _pour(workspace, engine, scratch, manifest)
            for file in (scratch / "raw").glob("*/*"):
                file.replace(workspace.make("raw", file.parent.name) / file.name)
            with engine.transaction():
                Ledger(engine).put(*RESTORING, None)
        record(workspace, "restore")
    if journal_lost:
        rights.give_up_journal(workspace)
    report = Report(alterations=[f"Restored {named}."])
    with writing(workspace) as session:  # which applies the erasures since, and today's project file
        follow(session, report)
        marts.export_again(session.ledger, workspace)
    return report


def _adopted(given: Project, then: Project) -> Project:
    """The backup's project file replaces one with no sources, so it must not lead to another warehouse."""
    for setting in ("warehouse", "prefix", "catalog"):
        if setting in given.model_fields_set and getattr(given, setting) != getattr(then, setting):
            raise UsageError(
                "The project file has no sources, so the backup's would replace it, and that has another "
                f"`{setting}`. Write the whole project file, with the `{setting}` you want. "
                "Nothing was changed."
            )
    return then


def _unpack(workspace: Workspace, path: Path, scratch: Path) -> dict[str, Any]:
    damaged = UsageError(f"{path} is not a whole backup of Entrepot's. Try another. Nothing was changed.")
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Name one that `entrepot backup` wrote.")
    with path.open("rb") as given, tempfile.TemporaryFile(dir=scratch) as plain:
        sealed = given.read(len(encryption.MAGIC)) == encryption.MAGIC
        given.seek(0)
        if sealed:
            encryption.decrypt(workspace.project, given, plain)
            plain.seek(0)
        try:
            with tarfile.open(fileobj=plain if sealed else given) as archive:
                archive.extractall(scratch, filter="data")
            manifest: dict[str, Any] = json.loads((scratch / _MANIFEST).read_text())
            if manifest["format"] > FORMAT:
                raise WarehouseError(
                    f"{path} was made by a newer Entrepot. Upgrade Entrepot. Nothing was changed."
                )
            if any(_digest(scratch / name) != digest for name, digest in manifest["files"].items()):
                raise damaged
        except (tarfile.TarError, FileNotFoundError, ValueError, KeyError):
            raise damaged from None
    return manifest


def _pour(workspace: Workspace, engine: Engine, scratch: Path, manifest: dict[str, Any]) -> None:
    """Make the empty warehouse of the backup's project, with this engine's types and indexes, and fill it."""
    project = applied.stored_like(workspace.project, read_project(scratch / FILE_NAME))
    then = replace(workspace, project=project)
    with engine.transaction():
        copies = {}
        if (old := Ledger(engine)).exists():
            copies = {(kind, name): note for kind in _COPIES for name, note in old.all(kind).items()}
            upgrade(old)
            for relation in dropping_order(_ours(old)):
                engine.drop(*relation)
        session = Session(then, engine, Ledger(engine))
        session.ledger.create()
        migration.build(session, migration.plan(session))
        for update in IN_WAREHOUSE.values():
            update(session.ledger, then.project)
        for number, (schema, name) in enumerate(manifest["tables"]):
            present = engine.relations().get((schema, name))
            if present == "view":  # a table in an earlier format
                continue
            workspace.progress.step(f"Restoring {schema}.{name}", number, len(manifest["tables"]))
            select = f"SELECT * FROM read_parquet({file_name(scratch / 'tables' / f'{number}.parquet')})"
            columns = {row[0]: row[1] for row in engine.local.execute(f"DESCRIBE {select}").fetchall()}
            if present:
                engine.execute(f"DELETE FROM {engine.dialect.table(schema, name)}")
            else:
                engine.create_table(
                    schema, name, {c: _KINDS.get(kind, kind.lower()) for c, kind in columns.items()}
                )
            engine.append(
                engine.dialect.table(schema, name),
                list(columns),
                f"SELECT * FROM {engine.receive('copy', select)}",
            )
        ledger = Ledger(engine)
        if losses := migration.losses(Session(workspace, engine, ledger)):
            advice = (
                "Take that edit back, or move the project file away to get the backup's. Nothing was changed."
            )
            raise ProjectError(
                "\n".join(["The project file has been edited since the backup.", *losses, advice])
            )
        for (kind, name), note in copies.items():
            ledger.put(kind, name, note)
        ledger.put(*RESTORING, True)
        ledger.put("views", "", {**ledger.get("views", ""), "model": None})
        for source in ledger.all("layout"):
            ledger.rewritten(source)  # what follows the vault from outside is now ahead of it


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
