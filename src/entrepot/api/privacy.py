"""Operations for data subjects' rights, and the register of processing activities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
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
    With `by`, such as "email", people are given by their values in that column instead of by their keys.
    A key that nobody has is refused, as it may be mistyped, unless `allow_unknown` is set.
    """

    def erase(
        self,
        source: str,
        *keys: Key,
        confirm: bool | Callable[[Receipt], bool] = True,
        by: str | None = None,
        reference: str | None = None,
        allow_unknown: bool = False,
    ) -> Receipt:
        """Erase people permanently from every copy, and return the receipt, which is kept under `reference`.

        With `confirm=False`, only return a preview of what would be erased. If `confirm` is a function, it
        receives that preview and returns whether to go ahead.
        """
        from entrepot.commands.privacy import erase

        return erase(
            self.workspace,
            source,
            _identify(keys, by),
            confirm=confirm if callable(confirm) else lambda _: confirm,
            reference=reference,
            allow_unknown=allow_unknown,
        )

    def receipts(self, reference: str | None = None) -> list[Receipt]:
        """Return the receipts of all erasures, or of those with one reference, oldest first."""
        from entrepot.commands.privacy import list_receipts

        return list_receipts(self.workspace, reference)

    def copies(self, *, forget: str | PathLike[str] | None = None) -> pa.Table:
        """List the files that Entrepot wrote with delivered values, and the warehouses that it has left.

        With `forget`, first drop the record of one, which was cleaned or dropped by hand.
        """
        import pyarrow as pa

        from entrepot.privacy.log import log_request
        from entrepot.privacy.written_files import WrittenFiles

        files, time = WrittenFiles(self.workspace), pa.timestamp("s", self.project.zone.key)
        if forget is not None:
            files.forget(str(forget))
            log_request(self.workspace, "forget a copy")
        types = {"path": pa.string(), "kind": pa.string(), "written_at": time, "left_by_erasure": pa.string()}
        return pa.Table.from_pylist(files.summarise(), pa.schema(types))

    def readmit(self, source: str, *keys: Key) -> int:
        """Accept erased people in new deliveries again. Return how many of them were being kept out."""
        from entrepot.commands.privacy import change_status

        return change_status(self.workspace, "readmit", source, keys)

    def restrict(
        self, source: str, *keys: Key, lift: bool = False, by: str | None = None, allow_unknown: bool = False
    ) -> int:
        """Keep people out of marts, documents and releases or, with `lift`, let them back in.

        Return the number of people whose status changed.
        """
        from entrepot.commands.privacy import change_status

        people = _identify(keys, by)
        return change_status(
            self.workspace, "lift" if lift else "restrict", source, people, allow_unknown=allow_unknown
        )

    def subject(
        self, source: str, key: Key, *, by: str | None = None, output: str | PathLike[str] | None = None
    ) -> Dossier:
        """Return all the data that is stored about a person, with its origin.

        With `output`, a .json or .txt file, also write it there.
        """
        from entrepot.commands.privacy import show_subject

        return show_subject(self.workspace, source, _identify([key], by)[0], Path(output) if output else None)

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


def _identify(given: Sequence[Key], by: str | None) -> Sequence[Key]:
    """Return the keys as given or, with `by`, as values of that column."""
    from entrepot.privacy.keys import ByValue

    return given if by is None else [ByValue(by, value) for value in given]
