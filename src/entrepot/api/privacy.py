"""Operations for data subjects' rights, and the register of processing activities."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from entrepot.api.operations import Operations

if TYPE_CHECKING:
    import pyarrow as pa

    from entrepot.privacy.access import Dossier
    from entrepot.privacy.keys import Key
    from entrepot.privacy.receipt import Receipt
    from entrepot.privacy.register import Register


class Privacy(Operations):
    """Operations on people.

    `source` is a source whose keys are people, or "source.column" of an export. A composite key is a tuple.
    """

    def erase(self, source: str, *keys: Key, confirm: bool | Callable[[Receipt], bool] = True) -> Receipt:
        """Erase people permanently from every copy, and return the receipt.

        With `confirm=False`, only return a preview of what would be erased. If `confirm` is a function, it
        receives that preview and returns whether to go ahead.
        """
        from entrepot.commands.privacy import erase

        return erase(
            self.workspace, source, keys, confirm=confirm if callable(confirm) else lambda _: confirm
        )

    def readmit(self, source: str, *keys: Key) -> int:
        """Accept erased people in new deliveries again. Return how many of them were being kept out."""
        from entrepot.commands.privacy import change_status

        return change_status(self.workspace, "readmit", source, keys)

    def restrict(self, source: str, *keys: Key, lift: bool = False) -> int:
        """Keep people out of marts, documents and releases or, with `lift`, let them back in.

        Return the number of people whose status changed.
        """
        from entrepot.commands.privacy import change_status

        return change_status(self.workspace, "lift" if lift else "restrict", source, keys)

    def subject(self, source: str, key: Key) -> Dossier:
        """Return all the data that is stored about a person, with its origin."""
        from entrepot.commands.privacy import show_subject

        return show_subject(self.workspace, source, key)

    def requests(self) -> pa.Table:
        """Return the log of requests, and of commands that showed personal values."""
        import pyarrow as pa

        from entrepot.privacy.log import read_requests

        texts = dict.fromkeys(["user", "action", "about", "outcome"], pa.string())
        schema = pa.schema({"at": pa.timestamp("us", self.project.zone.key), **texts})
        return pa.Table.from_pylist(read_requests(self.workspace), schema)

    def register(self) -> Register:
        """Return the record of processing activities (GDPR Article 30), with its gaps."""
        from entrepot.commands.privacy import count_people
        from entrepot.privacy.register import build_register

        return build_register(self.workspace, count_people(self.workspace))

    def journal(self, *, lost: bool = False) -> dict[str, object]:
        """Return the location of the journal of erasures, and how many people it lists.

        With `lost`, first accept that the journal is lost and start a new one.
        """
        from entrepot.commands.privacy import give_up_journal, summarise_journal

        if lost:
            give_up_journal(self.workspace)
        return summarise_journal(self.workspace)
