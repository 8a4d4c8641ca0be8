"""The journal: who is erased or restricted, as keyed hashes. It lives outside the warehouse, with its secret,
so that no restore can take it back in time. Every command reads it, so this module stays light.

While it lists nobody, `.entrepot/` keeps a spare of the secret, which shows that a lost journal was blank.
"""

import hashlib
import hmac
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from entrepot.atomic import write_atomically
from entrepot.errors import ProjectError, WarehouseError
from entrepot.ledger.state import JournalSeal
from entrepot.project.people import SubjectType
from entrepot.secrets import expand_variables
from entrepot.workspace import Workspace

Action = Literal["erase", "expire", "readmit", "hold", "restrict", "lift"]
Entry = dict[str, Any]
_REQUIRED_FIELDS = {"action", "at", "of", "spelling", "people"}


@dataclass
class SubjectStatus:
    """What holds for one person now."""

    erased: bool = False  # every statement is suppressed
    erased_until: datetime | None = None  # those up to this time are, even so
    last_delivery_at: datetime | None = None  # of all that had been delivered when they were erased
    restricted: bool = False
    hold: Entry | None = None  # their erasure waits for a legal hold to end
    requested_at: datetime | None = None  # of the last erasure, hold or restriction
    parts: tuple[str, ...] = ()  # the tokens of the parts of a composite key


class Journal:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        given = Path(expand_variables(workspace.project.privacy.journal, secret=False))
        self.folder = workspace.folder / given.expanduser()
        self.file = self.folder / "journal.jsonl"
        self._spare_file = workspace.home("spare-secret")

    @property
    def _is_in_project_folder(self) -> bool:
        """One that is kept elsewhere is meant to be apart, and may be missing because its disk is."""
        return self.folder.parent == self.workspace.folder and not self.folder.is_symlink()

    def _read_spare_secret(self) -> bytes:
        return (
            self._spare_file.read_bytes() if self._is_in_project_folder and self._spare_file.exists() else b""
        )

    @cached_property
    def content(self) -> bytes:
        """Empty where there is no journal."""
        if self.file.exists():
            return self.file.read_bytes()
        return _build_header(spare) if (spare := self._read_spare_secret()) else b""

    @cached_property
    def secret(self) -> bytes:
        self._commit_secret()
        file = self.folder / "secret"
        secret = file.read_bytes().strip() if file.exists() else self._read_spare_secret()
        if not self.content.startswith(_build_header(secret)):
            raise WarehouseError(
                f"{file} is missing, or is not the secret of the journal beside it. Without both, erased "
                "people would come back unnoticed. Put back the whole folder from your copy of it."
            )
        return secret

    def derive_key(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, purpose.encode(), "sha256")

    def start(self) -> None:
        """Make the journal and its secret, unless they are there."""
        if not self.content and (self.folder / "secret").exists():
            raise WarehouseError(
                f"{self.file} is missing, though its secret is there. Without it, erased people would come "
                "back unnoticed. Put it back from your copy, or give it up: `entrepot journal --lost`."
            )
        secret = self.secret if self.content else os.urandom(32).hex().encode()
        if not (self.file.exists() and (self.folder / "secret").exists()):
            if self.content:
                self.workspace.progress.note(f"{self.folder} was lost. It listed nobody, and is made again.")
            self.make_folder()
            write_atomically(self.folder / "secret.new", secret + b"\n")
            self._write(self.content or _build_header(secret))
        self._write_spare_secret(secret if self.is_blank and self._is_in_project_folder else b"")

    def _write_spare_secret(self, secret: bytes) -> None:
        if secret != (self._spare_file.read_bytes() if self._spare_file.exists() else b""):
            write_atomically(self._spare_file, secret)

    def make_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.folder / ".gitignore").exists():
            write_atomically(self.folder / ".gitignore", b"*\n")

    def _commit_secret(self) -> None:
        """The secret takes its name after the journal has, so that one with no journal means a loss."""
        if self.content and (self.folder / "secret.new").exists():
            (self.folder / "secret.new").replace(self.folder / "secret")

    def add(self, action: Action, kind: SubjectType, people: dict[str, list[str]], **facts: object) -> None:
        """Durable once it returns. `people` has each one's token, with those of the parts of their key."""
        entry = {"action": action, "at": self.workspace.now().isoformat(), "of": kind.names, **facts}
        entry |= {"spelling": kind.key_normalisation, "people": people}
        self._write_spare_secret(b"")
        self._write(self.content + json.dumps(entry, default=datetime.isoformat).encode() + b"\n")

    def _write(self, content: bytes) -> None:
        write_atomically(self.file, content)
        self.content = content
        self._commit_secret()
        self.__dict__.pop("statuses", None)

    @property
    def is_blank(self) -> bool:
        return self.content.count(b"\n") <= 1

    def seal(self, size: int | None = None) -> JournalSeal:
        content = self.content[:size]
        entries = content.count(b"\n") - 1
        return {"entries": entries, "size": len(content), "digest": hashlib.sha256(content).hexdigest()}

    def blank_seal(self) -> JournalSeal:
        """That of a warehouse which knows this journal, and has applied none of it."""
        return self.seal(self.content.index(b"\n") + 1)

    def require_entries(self, seal: JournalSeal) -> None:
        """Refuse a journal that lacks what a warehouse has seen in it."""
        if self.seal(seal["size"]) != seal:
            state = "is older than this warehouse, or another project's" if self.content else "is missing"
            reassurance = (
                " This warehouse has seen no erasure: unless it is an older copy, or has pseudonyms, "
                "that costs nothing."
            )
            raise WarehouseError(
                f"The journal of erasures, {self.file}, {state}. Without it, erased people would come back "
                "unnoticed and pseudonyms would change. Put its folder back (it moves with the project), "
                "or set `journal` under [privacy] to where it is. If the warehouse is another project's, "
                'give this one its own, or on a server set a prefix, such as prefix = "dw_". '
                "If the journal is lost for good: "
                f"`entrepot journal --lost`.{'' if seal['entries'] else reassurance}"
            )

    def is_sound(self, seal: JournalSeal | None) -> bool:
        """It is there with its secret, and has all that a warehouse with this seal has seen."""
        try:
            self.require_entries(seal or self.seal())
            return bool(self.secret and self.parse_entries() is not None)
        except WarehouseError:
            return False

    def start_afresh(self) -> None:
        """Keep what can be kept: the secret, on which pseudonyms depend, and a journal that it fits."""
        if self.is_sound(None):
            return
        file, lost_name = self.folder / "secret", f"journal-{self.workspace.now():%Y%m%dT%H%M%S}.lost"
        self._write_spare_secret(b"")
        if self.file.exists():
            self.file.replace(self.folder / lost_name)
        self.content = b""
        if file.exists():
            self._write(_build_header(file.read_bytes().strip()))
        else:
            self.start()

    def parse_entries(self) -> list[Entry]:
        with suppress(ValueError):
            entries = [json.loads(line) for line in self.content.splitlines()[1:]]
            if all(isinstance(entry, dict) and entry.keys() >= _REQUIRED_FIELDS for entry in entries):
                return entries
        raise WarehouseError(f"{self.file} is damaged. Put it back from your copy of it.")

    @cached_property
    def statuses(self) -> dict[tuple[str, str], SubjectStatus]:
        """By kind of person and token."""
        found: dict[tuple[str, str], SubjectStatus] = {}
        for entry in self.parse_entries():
            if kind := self._resolve_subject_type(entry):
                for token, parts in entry["people"].items():
                    _apply_entry(found.setdefault((kind.name, token), SubjectStatus()), entry, tuple(parts))
        return found

    def summary(self) -> dict[str, object]:
        people = self.statuses.values()
        return {
            "folder": str(self.folder),
            "erased": sum(status.erased for status in people),
            "may_return": sum(bool(status.erased_until) and not status.erased for status in people),
            "restricted": sum(status.restricted for status in people),
            "under_legal_hold": sum(bool(status.hold) for status in people),
        }

    def _resolve_subject_type(self, entry: Entry) -> SubjectType | None:
        project, old = self.workspace.project, entry["of"][0]
        renamed = [project.privacy.renamed[name] for name in entry["of"] if name in project.privacy.renamed]
        kind = next(
            (k for n in renamed or entry["of"] for k in project.subject_types.values() if n in k.names), None
        )
        if not renamed and kind is None:
            raise ProjectError(
                f"The journal of erasures lists people of {old}, which no longer declares any. So that they "
                f'stay gone, write under [privacy]: renamed = {{ "{old}" = "its new name" }}, '
                'or "" if it is gone.'
            )
        if not renamed and kind and kind.key_normalisation != entry["spelling"]:
            raise ProjectError(
                f"The key of {old} is no longer read as it was when people were erased, so they might not be "
                "recognised. Take the edit back; or, if their keys read the same as before, write under "
                f'[privacy]: renamed = {{ "{old}" = "{old}" }}.'
            )
        return kind


def _apply_entry(status: SubjectStatus, entry: Entry, parts: tuple[str, ...]) -> None:
    status.parts = parts or status.parts
    time = datetime.fromisoformat(entry["before"]) if "before" in entry else None
    if entry["action"] in ("erase", "hold", "restrict"):
        status.requested_at = datetime.fromisoformat(entry["at"])
    match entry["action"]:
        case "erase":
            status.erased, status.last_delivery_at, status.hold, status.restricted = True, time, None, False
        case "expire":
            status.erased_until = max(filter(None, (time, status.erased_until)))
        case "readmit":
            status.erased_until = max(
                filter(None, (status.last_delivery_at, status.erased_until)), default=None
            )
            status.erased, status.hold = False, None
        case "hold":
            status.hold = entry
        case action:
            status.restricted = action == "restrict"


def _build_header(secret: bytes) -> bytes:
    return b'{"format": 1, "secret_check": "%s"}\n' % hmac.digest(secret, b"check", "sha256").hex().encode()
