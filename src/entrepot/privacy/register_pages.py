"""Renders the register as a page, in Markdown or HTML."""

import re
from collections.abc import Iterator
from html import escape
from typing import Any, Literal

from entrepot.privacy.register import Register

Block = tuple[Literal["h1", "h2", "h3", "p", "ul", "table"], Any]
_TITLE = "Record of processing activities (Article 30)"
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "table{border-collapse:collapse;width:100%}"
    "th,td{border:1px solid #999;padding:.3rem .6rem;text-align:left;vertical-align:top}"
)


def _build_blocks(register: Register) -> Iterator[Block]:
    """Yield the page's content as pairs of an HTML tag and what it holds, for either format."""
    yield "h1", _TITLE
    yield "p", f"Written on {register.written_at:%Y-%m-%d}. {register.notice}"
    officer = [f"Data protection officer: {register.officer}"] if register.officer else []
    yield "ul", [f"Controller: {register.controller or 'not declared'}", *officer]
    yield "h2", "Activities"
    for activity in register.activities:
        yield "h3", activity.source
        if activity.description:
            yield "p", activity.description
        yield "ul", [f"{label}: {value}" for label, value in activity.facts().items()]
        rows = [
            [
                d.column,
                d.nature + ", pseudonymised" * d.pseudonymised,
                ", ".join(d.belongs_to),
                d.description or "",
                ", ".join(d.copies),
            ]
            for d in activity.data
        ]
        if rows:
            yield "table", [["Column", "Nature", "Whose", "Meaning", "Copied to"], *rows]
    if register.purposes:
        yield "h2", "Purposes and objections (Article 21)"
        yield "ul", [purpose.describe() for purpose in register.purposes]
    yield "h2", "Security measures"
    yield "ul", register.measures
    yield "h2", "Gaps in the declarations"
    yield "ul", register.gaps or ["None was found."]
    yield "h2", "Signs that an impact assessment is due (Article 35)"
    yield "ul", register.assessment or ["None was found."]
    yield (
        "p",
        "Two signs together usually call for one. The project file cannot show them all: think also of "
        "vulnerable people, automated decisions, new technology, and your supervisory authority's own list.",
    )


def render_html(register: Register) -> str:
    parts = []
    for tag, content in _build_blocks(register):
        if tag == "ul":
            inner = "".join(f"<li>{escape(item)}</li>" for item in content)
        elif tag == "table":
            cells = ["th", *["td"] * len(content)]
            inner = "".join(
                "<tr>" + "".join(f"<{cell}>{escape(text)}</{cell}>" for text in row) + "</tr>"
                for cell, row in zip(cells, content, strict=False)
            )
        else:
            inner = escape(content)
        parts.append(f"<{tag}>{inner}</{tag}>\n")
    head = f'<meta charset="utf-8"><title>{_TITLE}</title><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{"".join(parts)}</body></html>\n'


def render_markdown(register: Register) -> str:
    parts = []
    for tag, content in _build_blocks(register):
        if tag == "ul":
            parts.append("\n".join(f"- {_escape_markdown(item)}" for item in content))
        elif tag == "table":
            head, *rows = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in content)
            parts.append("\n".join([head, "|---" * len(content[0]) + "|", *rows]))
        else:
            parts.append(("" if tag == "p" else "#" * int(tag[1]) + " ") + _escape_markdown(content))
    return "\n\n".join(parts) + "\n"


def _escape_markdown(text: str) -> str:
    """Escape a text so that Markdown shows it as it is. An underscore within a word needs no escape."""
    return re.sub(r"[\\`*<>|&~]|\](?=[(\[:])|(?<![^\W_])_|^[#+-]", r"\\\g<0>", " ".join(text.split()))
