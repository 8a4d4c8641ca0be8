"""The program that parses a workbook for `workbook_process.py`, within a limit on its memory.

It is run as a script, and imports nothing of Entrepot's, so that it starts quickly.
"""

import copyreg
import io
import pickle
import sys
from collections import UserString
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

_BLOCK_BYTES = 1 << 18


class _Server:
    """Each method answers one request."""

    def __init__(self) -> None:
        self.rows: dict[int, Iterator[bytes]] = {}

    def open_workbook(self, content: bytes) -> dict[str, bool]:
        """Return whether each worksheet is visible, by name."""
        self.workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {
            sheet.name: sheet.visible == SheetVisibleEnum.Visible
            for sheet in self.workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }

    def open_sheet(self, name: str, handle: int) -> int:
        """Parse a sheet, and return the number of empty columns on its left."""
        sheet = self.workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.start else iter(())
        self.rows[handle] = (
            pickle.dumps((number, cells))
            for number, cells in enumerate(rows, start=1)
            if cells.count(None) < len(cells)
        )
        return sheet.start[1] if sheet.start else 0

    def read_rows(self, handle: int) -> list[bytes]:
        """Return the next rows that have a cell, each pickled with its number."""
        block, size = [], 0
        for row in self.rows[handle]:
            block.append(row)
            if (size := size + len(row)) > _BLOCK_BYTES:
                break
        return block

    def close_sheet(self, handle: int) -> None:
        self.rows.pop(handle, None)


def _serve(memory: int) -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system has such limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would be a copy of the data
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    copyreg.pickle(CellError, lambda error: (UserString, (error.value,)))  # type: ignore[arg-type, return-value]
    server = _Server()
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer: tuple[str | None, Any] = None, getattr(server, method)(*arguments)
        except BaseException as error:  # a Rust panic does not derive from Exception
            answer = type(error).__name__, str(error)
        del arguments
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
