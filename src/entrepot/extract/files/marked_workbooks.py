"""The check on a marked workbook (see staging/marked.py) that its sender corrected and delivered again.

A marked workbook is built from the raw batch, which can differ from the original delivery. So it is not
always safe to load.
"""

import re
import zipfile
import zlib
from contextlib import suppress
from typing import IO

from entrepot.project import Source

_SHEET = re.compile(rb'<(?:\w+:)?sheet [^>]*?\bname="([^"]*)"')
_MAX_INDEX_BYTES = 2**16  # bytes
_NOT_A_WORKBOOK = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
)  # raised for a damaged workbook too


def check_marked_workbook(stream: IO[bytes], source: Source) -> str | None:
    """Return the reason if the file is a marked workbook that would load wrongly, and otherwise None."""
    sheets = []
    with (
        suppress(*_NOT_A_WORKBOOK),
        zipfile.ZipFile(stream) as package,
        package.open("xl/workbook.xml") as index,
    ):
        sheets = _SHEET.findall(index.read(_MAX_INDEX_BYTES))
    stream.seek(0)
    if sheets == [b"Faulty rows", b"Faults"]:
        reason = "has only the faulty rows of a long delivery"
    elif sheets != [b"Delivery", b"Faults"]:
        return None
    elif any(column.pseudonymise for column in source.columns.values()):
        reason = "holds pseudonyms, and they would be taken for other people"
    elif source.skip_rows or source.footer_rows or source.header_rows != 1:
        reason = f"is not laid out as skip_rows, header_rows and footer_rows of {source.name} say"
    else:
        return None
    return f"This is a marked file, which {reason}. Correct the original file, and deliver that."
