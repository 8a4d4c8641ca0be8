"""The check on a marked workbook (see staging/marked.py) that its sender corrected and delivered again.

A marked workbook is built from the raw batch, which can differ from the original delivery. So it is not
always safe to load.
"""

import re
import zipfile
import zlib
from contextlib import suppress
from typing import IO

from entrepot.errors import UnreadableDelivery
from entrepot.project import Source

_SHEET = re.compile(rb'<(?:\w+:)?sheet [^>]*?\bname="([^"]*)"')
_MARKED = [b"Delivery", b"Faults"]
_PLAIN_TABLE = {"sheet": "Delivery", "skip_rows": 0, "header_rows": 1, "footer_rows": None, "unnamed": ()}
_MAX_INDEX_BYTES = 2**16  # bytes
_NOT_A_WORKBOOK = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
)  # raised for a damaged workbook too


def adapt_to_marked_workbook(stream: IO[bytes], source: Source) -> Source:
    """Return the settings to read a workbook with. A marked one is a plain table, whatever it stands for."""
    if reason := check_marked_workbook(stream, source):
        raise UnreadableDelivery(reason)
    return source.model_copy(update=_PLAIN_TABLE) if _list_sheets(stream) == _MARKED else source


def check_marked_workbook(stream: IO[bytes], source: Source) -> str | None:
    """Return the reason if the file is a marked workbook that would load wrongly, and otherwise None."""
    sheets = _list_sheets(stream)
    if sheets == [b"Faulty rows", b"Faults"]:
        reason = "has only the faulty rows of a long delivery"
    elif sheets != _MARKED:
        return None
    elif any(column.pseudonymise for column in source.columns.values()):
        reason = "holds pseudonyms, and they would be taken for other people"
    elif source.record_type:
        reason = "has only one of the delivery's record types"
    elif source.partial_updates is True:
        reason = "cannot tell a field that was left out from one that was cleared"
    else:
        return None
    return f"This is a marked file, which {reason}. Correct the original file, and deliver that."


def _list_sheets(stream: IO[bytes]) -> list[bytes]:
    sheets = []
    with (
        suppress(*_NOT_A_WORKBOOK),
        zipfile.ZipFile(stream) as package,
        package.open("xl/workbook.xml") as index,
    ):
        sheets = _SHEET.findall(index.read(_MAX_INDEX_BYTES))
    stream.seek(0)
    return sheets
