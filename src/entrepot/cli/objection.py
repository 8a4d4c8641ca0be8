"""The command for a person's objection to a purpose."""

from typing import Annotated

import typer

from entrepot.cli.app import app, open_warehouse, options
from entrepot.cli.privacy import Keys, PeopleSource, read_keys
from entrepot.cli.progress import escape_controls


@app.command("object")
def object_to_purpose(
    source: PeopleSource,
    keys: Keys,
    purpose: Annotated[str, typer.Option("--purpose", help="One of the purposes that the sources declare.")],
    lift: Annotated[bool, typer.Option("--lift", help="End the objection.")] = False,
) -> None:
    """Keep people out of the data marts, documents and releases that serve one purpose."""
    objection = open_warehouse().object(source, *read_keys(keys), purpose=purpose, lift=lift)
    options.progress.close()
    print(escape_controls("\n".join(objection.describe())))
