"""The command that shows a document."""

from typing import Annotated

import typer

from entrepot.cli.app import app, open_warehouse


@app.command()
def document(
    name: Annotated[str, typer.Argument(help="As in the project file.")],
    key: Annotated[list[str], typer.Argument(help="One value for each part of the key.")],
) -> None:
    """Print one document, as JSON."""
    print(open_warehouse().document_text(name, key))
