"""A `files` pattern: where it starts to vary, which names match it, and what they say."""

from __future__ import annotations

import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from entrepot.errors import ProjectError
from entrepot.secrets import expand, hide

_URL = re.compile(r"(\w+)://(?:([^:/]*)(?::([^/]*))?@)?([^/@]*)(/.*)")
_VARYING = re.compile(r"(\*+|\{date\}|\{part\}|\{seq\})")
DATE = r"(?a:\d{4}[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]\d{4}|\d{8})(?:T[0-9]{6})?"
_FIELDS = {
    "date": DATE,
    "part": r"[^/]+?",
    "seq": r"[0-9]{1,18}",
}


class Server(NamedTuple):
    scheme: str
    host: str  # with its port; or a bucket
    user: str | None
    password: str | None


@dataclass(frozen=True)
class Pattern:
    server: Server | None
    base: str  # the folder in which it starts to vary, with a final /
    steps: tuple[str, ...]  # folders below it, then the file's name

    @classmethod
    def of(cls, setting: str, folder: Path) -> Pattern:
        server, path = _parse_location(setting)
        parts = path.split("/")
        fixed = next((n for n, part in enumerate(parts) if _VARYING.search(part)), len(parts) - 1)
        base = "".join(f"{part}/" for part in parts[:fixed])
        if server is None:
            base = Path(os.path.normpath(folder / Path(base).expanduser())).as_posix().rstrip("/") + "/"
        steps = [part for part in parts[fixed:] if part]
        return cls(server, base, (*steps, "*") if steps[-1:] in ([], ["**"]) else tuple(steps))

    def match(self, name: str) -> dict[str, str] | None:
        """What a path below `base` gives for each placeholder, if it matches."""
        found = self._regex.fullmatch(name)
        return found.groupdict() if found else None

    def covers(self, server: Server | None, path: str) -> bool:
        is_under_base = server == self.server and path.startswith(self.base)
        return is_under_base and self.match(path.removeprefix(self.base)) is not None

    def may_match_in(self, folder: str) -> bool:
        """Whether a folder below `base` can hold a match."""
        for name, step in zip(folder.split("/"), self.steps, strict=False):
            if step == "**":
                return True
            if not re.fullmatch(_step_to_regex(step, set()), name):
                return False
        return folder.count("/") + 1 < len(self.steps)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        named: set[str] = set()
        folders = ["(?:[^/]+/)*" if s == "**" else _step_to_regex(s, named) + "/" for s in self.steps[:-1]]
        return re.compile(f"{''.join(folders)}(?i:{_step_to_regex(self.steps[-1], named)})")


def named_time(written: str, order: object = None) -> datetime | None:
    """What a {date} says. One that ends in its year needs the `order` of day and month."""
    day, _, clock = written.upper().partition("T")
    digits = re.sub(r"\D", "", day)
    first, second, year = digits[:2], digits[2:4], digits[4:]
    candidates = [digits] if day[:4].isdigit() else []
    if day[-4:].isdigit() and year.startswith(("19", "20")):  # neither is a month, so ISO cannot fit too
        candidates += {"dmy": [year + second + first], "mdy": [year + first + second]}.get(str(order), [])
    for candidate in candidates:
        with suppress(ValueError):
            return datetime.fromisoformat(f"{candidate}T{clock or '00'}")
    return None


def readable(name: str) -> str:
    """One spelling of a file's name, whatever the file system and the locale made of it."""
    if name.isascii():
        return name
    exact = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", exact)


def _parse_location(setting: str) -> tuple[Server | None, str]:
    # An address is split before the environment is read, since a password may hold any character.
    if url := _URL.fullmatch(setting):
        user, password = (expand(unquote(part), secret=False) if part else None for part in url.group(2, 3))
        host, path = expand(url[4], secret=False), expand(url[5], secret=False)
    elif url := _URL.fullmatch(path := expand(setting, secret=False)):
        user, password = (unquote(part) if part else None for part in url.group(2, 3))
        host, path = url.group(4, 5)
    elif "://" not in path:
        return None, path.replace(os.sep, "/")
    if not url or url[1] not in ("s3", "sftp"):
        raise ProjectError("Write the address in files as s3://BUCKET/PATTERN or sftp://USER@HOST/PATTERN.")
    hide(password or "")
    return Server(url[1], host, user, password), path


def _step_to_regex(step: str, named: set[str]) -> str:
    regex = ""
    pieces = [piece for piece in _VARYING.split(readable(step)) if piece]
    for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False):
        field = piece[1:-1]
        if piece.startswith("*"):
            regex += "[^/]*?"
        elif not _VARYING.fullmatch(piece):
            regex += re.escape(piece)
        elif field in named:
            regex += f"(?P={field})"
        else:
            named.add(field)
            # A wildcard must not take some of a number's digits.
            regex += "(?<![0-9])" if before.startswith("*") and field != "part" else ""
            regex += f"(?P<{field}>{_FIELDS[field]})"
            regex += "(?![0-9])" if after.startswith("*") and field != "part" else ""
    return regex
