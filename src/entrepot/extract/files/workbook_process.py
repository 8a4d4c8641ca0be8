"""Access to the cells of a workbook, which is parsed in a process of its own.

The parser holds every cell between a sheet's corners, and a copy of a shared text for each cell that has it.
So a file of a few kilobytes can ask for gigabytes. That must end the parser, and not the run.
"""

import os
import pickle
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from entrepot.errors import SourceError, UnreadableDelivery
from entrepot.extract.files import limits

_SERVER = Path(__file__).with_name("sheet_server.py")


class SheetRow(NamedTuple):
    """A row that is not blank. An error cell, such as #N/A, is a `UserString`."""

    line: int
    cells: list[Any]
    size: int  # in bytes, roughly


class Workbook:
    """An open xlsx, xls or ods workbook."""

    def __init__(self, process: subprocess.Popen[bytes], content: bytes, package: zipfile.ZipFile | None):
        self._process, self._parsing = process, "The workbook"
        self._opened: list[str] = []  # the sheets' names, by handle
        self.package = package
        self.sheets: dict[str, bool] = self._ask("open_workbook", content)
        """Whether each worksheet is visible, by name."""

    def read_sheet(self, name: str, *, from_column_a: bool = False) -> Iterator[SheetRow]:
        """Yield a sheet's rows, from its first column that has a cell. It is held until they are all read."""
        self._parsing = f'The sheet "{name}"'
        self._opened.append(name)
        handle = len(self._opened) - 1
        margin = [None] * self._ask("open_sheet", name, handle)
        while block := self._ask("read_rows", handle):
            for pickled in block:
                line, cells = pickle.loads(pickled)
                if any(map(_is_filled, cells)):
                    yield SheetRow(line, margin + cells if from_column_a else cells, len(pickled))
        self._ask("close_sheet", handle)

    def close_sheet(self, name: str) -> None:
        """Free the memory of a sheet whose rows are not wanted."""
        self._ask("close_sheet", self._opened.index(name))

    def _ask(self, method: str, *arguments: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            error, answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            if process.wait() != -signal.SIGABRT:  # which is how Rust ends when it is refused memory
                raise SourceError(
                    f"The process that reads workbooks ended with code {process.returncode}. Run again."
                ) from None
            error, answer = "MemoryError", ""
        if error is None:
            return answer
        if error == "PasswordError":
            raise UnreadableDelivery("The workbook has a password. Have it saved without one.")
        if error == "MemoryError" or any(word in answer.lower() for word in ("limit", "memory", "allocat")):
            raise UnreadableDelivery(
                f"{self._parsing} needs more memory than the limit for a file of its size. Delete any stray "
                "cell far from the table. If many cells repeat a long text, have it sent as CSV."
            )
        raise UnreadableDelivery(
            "It is damaged, or not an xlsx, xls or ods workbook. Have it saved and sent again."
        )


@contextmanager
def open_workbook(stream: IO[bytes]) -> Iterator[Workbook]:
    """Open a workbook for the length of the block. Raise `UnreadableDelivery` if it cannot be read."""
    package = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    size = _check_size(package) if package else stream.seek(0, os.SEEK_END)
    stream.seek(0)
    memory = limits.SHEET_MEMORY + limits.SHEET_MEMORY_PER_BYTE * size
    process = subprocess.Popen(
        [sys.executable, "-P", "-S", _SERVER, str(memory)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
    )
    try:
        yield Workbook(process, stream.read(), package)
    finally:
        process.kill()
        with suppress(OSError):
            process.communicate()


def _is_filled(cell: Any) -> bool:
    return cell is not None and (type(cell) is not str or bool(cell.strip()))


def _check_size(package: zipfile.ZipFile) -> int:
    """Return the unpacked size of a workbook, if it is within the limits."""
    parts = package.infolist()
    unpacked = sum(part.file_size for part in parts)
    if unpacked > limits.WORKBOOK:
        raise UnreadableDelivery(
            f"The workbook unpacks to more than the limit of {limits.WORKBOOK // limits.MIB:,} MiB. "
            "Have it sent as CSV."
        )
    limits.check_compression_ratio(sum(part.compress_size for part in parts), unpacked)
    return unpacked
