"""Commands for people's rights, and the register."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from entrepot.cli.app import app, fail, options, say, warehouse
from entrepot.cli.output import Format, FormatOption, as_json, grid, show
from entrepot.cli.progress import printable
from entrepot.words import count

if TYPE_CHECKING:
    from entrepot.privacy.access import Dossier, Record
    from entrepot.privacy.receipt import Receipt

_MOST_LISTED = 20
_REGISTERS = (".md", ".html", ".htm", ".json")

People = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="One whose keys are people, or whose rows a column ties to them."),
]
Keys = Annotated[
    list[str],
    typer.Argument(
        metavar="KEY",
        help="Commas part a composite key. With -, keys are read from standard input, one a line, "
        "which keeps them out of the shell's history.",
    ),
]
TextOrJson = Annotated[
    Literal["text", "table", "json"], typer.Option("--format", help="Text for people, or JSON for programs.")
]


def _keys(given: list[str]) -> list[str]:
    return [line.strip() for line in sys.stdin if line.strip()] if given == ["-"] else given


def _people(number: int) -> str:
    return count(number, "person", "people")


@app.command()
def erase(
    source: People,
    keys: Keys,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask. It cannot be undone.")] = False,
    format: TextOrJson = "text",
) -> None:
    """Remove people from every copy, for good. Without --yes, shows what it would touch."""
    asks = not yes and sys.stdin.isatty() and keys != ["-"]

    def confirm(plan: Receipt) -> bool:
        if asks:
            say("\n".join(_plan(plan)))
            options.progress.close()
        return typer.confirm("Erase? It cannot be undone.", err=True) if asks else yes

    receipt = warehouse().erase(source, *_keys(keys), confirm=confirm)
    options.progress.close()
    if receipt.done_at or not asks:
        lines = [*_plan(receipt), *_out_of_reach(receipt)]
        print(as_json(asdict(receipt)) if format == "json" else printable("\n".join(lines)))
    if not receipt.done_at:
        fail("Nothing was erased." + ("" if asks else " To erase, repeat the command with --yes."), 2)


def _plan(receipt: Receipt) -> list[str]:
    done, lines = receipt.done_at, []
    if receipt.erased:
        whom = f"{_people(receipt.erased)} of {receipt.source}"
        lines.append(f"Erased {whom}, at {done.isoformat(' ', 'seconds')}." if done else f"To erase: {whom}.")
        rows = [(touch.place, touch.removed, touch.emptied) for touch in receipt.touched]
        nothing = "  Nothing is held on them: check the key. It is kept out of later deliveries all the same."
        lines.append(grid(["where", "rows removed", "rows emptied"], rows, "  ") if rows else nothing)
        if rows and (places := receipt.unmatched):
            listed = ", ".join(map(str, places[:_MOST_LISTED])) + ", ..." * (len(places) > _MOST_LISTED)
            lines.append(f"No row has {count(len(places), 'key')} of those given: check number {listed}.")
    for hold in receipt.holds:
        lines.append(
            f"Under a legal hold ({hold.reason}): {_people(hold.people)}, restricted instead, "
            f"and erased when it ends, by {hold.until:%Y-%m-%d} as things stand."
        )
    if receipt.derived:
        lines.append(f"{'Brought' if done else 'To bring'} in line: {', '.join(receipt.derived)}.")
    return lines


def _out_of_reach(receipt: Receipt) -> list[str]:
    beyond = [f"  - {sentence}" for sentence in receipt.beyond]
    if receipt.files:
        beyond[:0] = [
            "  - These files still hold them. Delete each, or take them out of it:",
            *(f"      {name}" for name in receipt.files),
        ]
    return ["", "Out of Entrepot's reach:", *beyond] if receipt.erased else []


@app.command()
def readmit(source: People, keys: Keys) -> None:
    """Let new deliveries carry erased people again. What was erased stays so."""
    readmitted = warehouse().readmit(source, *_keys(keys))
    options.progress.close()
    print(f"Readmitted {_people(readmitted)}." if readmitted else "None of them was kept out.")


@app.command()
def restrict(
    source: People,
    keys: Keys,
    lift: Annotated[bool, typer.Option("--lift", help="End the restriction.")] = False,
) -> None:
    """Keep people out of marts, documents and releases, without erasing them."""
    changed = warehouse().restrict(source, *_keys(keys), lift=lift)
    options.progress.close()
    if lift:
        print(f"Lifted the restriction of {_people(changed)}." if changed else "None of them was restricted.")
    else:
        print(f"Restricted {_people(changed)}." if changed else "They are restricted or erased already.")


@app.command()
def subject(
    source: People,
    key: Annotated[str, typer.Argument(metavar="KEY", help="With -, it is read from standard input.")],
    format: TextOrJson = "text",
) -> None:
    """Show all that is held on a person, with its origin."""
    found = warehouse().subject(source, sys.stdin.readline().strip() if key == "-" else key)
    options.progress.close()
    print(as_json(asdict(found)) if format == "json" else printable("\n".join(_dossier(found))))


_TITLES = {
    "current": "as it stands",
    "past": "as it was",
    "corrected": "as believed until a correction",
    "delivered": "as delivered",
    "unreadable": "in lines that could not be read (they may tell of others too)",
}


def _dossier(found: Dossier) -> list[str]:
    lines = [*found.standing] if found.records else [*found.standing, "Nothing is held on this person."]
    for source in dict.fromkeys(record.source for record in found.records):
        for state, title in _TITLES.items():
            if records := [r for r in found.records if (r.source, r.state) == (source, state)]:
                columns = list(dict.fromkeys(column for record in records for column in record.values))
                times = ["from", "to"][: {"past": 2, "current": 1, "corrected": 1}.get(state, 0)]
                rows = [
                    [
                        *map(r.values.get, columns),
                        *[r.inscribed_from, r.inscribed_to][: len(times)],
                        _origin(r),
                    ]
                    for r in records
                ]
                lines += ["", f"{source}, {title}", grid([*columns, *times, "origin"], rows, "  ")]
    for activity in found.processing:
        lines += ["", f"How {activity.source} is processed"]
        lines += [f"  {label}: {told}" for label, told in activity.facts().items()]
    return lines[1:] if not lines[0] else lines


def _origin(record: Record) -> str:
    told = [f"{o.delivery}{f', line {o.line}' if o.line else ''}" for o in record.origins]
    return "; ".join(told if len(told) < 3 else [told[0], f"{len(told) - 2:,} more", told[-1]])


@app.command()
def requests(format: FormatOption = Format.table) -> None:
    """Show the log of people's requests, and of commands that showed personal values."""
    show(warehouse().requests(), format)


@app.command()
def journal(
    lost: Annotated[
        bool, typer.Option("--lost", help="Give up a lost journal. Those it listed can then come back.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Show where the journal of erasures is, and how many people it lists."""
    import pyarrow as pa

    show(pa.Table.from_pylist([warehouse().journal(lost=lost)]), format)
    if lost:
        say("Repeat the erasures and restrictions that the lost journal held, before the next run.")


@app.command()
def register(
    format: Annotated[
        Literal["markdown", "html", "json"] | None,
        typer.Option("--format", help="By default, what the output's extension says, or Markdown."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
) -> None:
    """Write the record of processing activities (Article 30), with its gaps."""
    from entrepot.privacy.pages import as_html, as_markdown

    if output and output.is_file() and output.suffix.lower() not in _REGISTERS:
        fail(f"{output} is no register, and would be overwritten. Name a .md, .html or .json file.", 2)
    found = warehouse().register()
    chosen = format or (output.suffix.lower().lstrip(".") if output else "")
    written = (
        as_json(asdict(found)) + "\n"
        if chosen == "json"
        else (as_html if chosen in ("html", "htm") else as_markdown)(found)
    )
    if output:
        output.write_text(written, encoding="utf-8")
        say(f"Wrote {output}, with {count(len(found.gaps), 'gap')} in the declarations.")
    else:
        print(written, end="")
