"""Writes the answer to a request for access as a file for the person: JSON, or plain text."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from pathlib import Path

from entrepot.atomic import write_atomically
from entrepot.errors import UsageError
from entrepot.privacy.access import Dossier

SHARED = "also someone else's, and kept until they are erased too"
STATE_TITLES = {
    "current": "as it stands",
    "past": "as it was",
    "corrected": "as believed until a correction",
    "delivered": "as delivered",
    "unreadable": "in lines that could not be read (they may tell of others too)",
}


def require_answer_path(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".txt") or not path.parent.is_dir() or path.is_dir():
        raise UsageError("Name a file that ends in .json or .txt, in a folder that exists.")


def write_answer(dossier: Dossier, path: Path) -> None:
    """Write a file that only its owner can read, in the format that its extension says."""
    content = render_json(dossier) if path.suffix.lower() == ".json" else "\n".join(_render_text(dossier))
    write_atomically(path.resolve(), f"{content.strip()}\n".encode())


def render_json(dossier: Dossier) -> str:
    return json.dumps(asdict(dossier), indent=2, ensure_ascii=False, default=_format_value)


def _format_value(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _render_text(dossier: Dossier) -> Iterator[str]:
    yield from dossier.standing
    if not dossier.records:
        yield "Nothing is held on this person."
    for record in dossier.records:
        times = (("from", record.inscribed_from), ("to", record.inscribed_to))
        period = "".join(f" {word} {time:%Y-%m-%d %H:%M}" for word, time in times if time)
        yield f"\n{record.source}, {STATE_TITLES[record.state]}{period}"
        yield from (f"  {name}: {_format_value(v)}" for name, v in record.values.items() if v is not None)
        if record.shared:
            yield f"  ({', '.join(record.shared)}: {SHARED})"
        yield from (f"  (from {o.delivery}{f', line {o.line}' if o.line else ''})" for o in record.origins)
    for activity in dossier.processing:
        yield f"\nHow {activity.source} is processed"
        yield from (f"  {label}: {value}" for label, value in activity.facts().items())
