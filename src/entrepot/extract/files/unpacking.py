"""Unpacking of gzip and zip files, which are recognised by their content rather than their name."""

import gzip
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import limits

ZIP = (b"PK\x03\x04", b"PK\x05\x06")
XLS = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1"
_MAX_LAYERS = 3


class Content(NamedTuple):
    """An unpacked file."""

    stream: BinaryIO
    name: str  # its extension hints at the format


@contextmanager
def open_unpacked(file: BinaryIO, name: str, member: str | None, scratch: Path | None) -> Iterator[Content]:
    """Open the innermost file. Corruption found while it is read raises `UnreadableDelivery`."""
    stream = file
    try:
        with ExitStack() as cleanup:
            for _ in range(_MAX_LAYERS + 1):
                magic = peek(stream, 4)
                if stream is not file and magic in (*ZIP, XLS, PARQUET):  # these need random access
                    copy = cast(BinaryIO, cleanup.enter_context(tempfile.TemporaryFile(dir=scratch)))
                    shutil.copyfileobj(stream, copy, limits.MIB)
                    stream = copy
                if magic.startswith(b"\x1f\x8b"):
                    stream = cast(BinaryIO, cleanup.enter_context(_LimitedGzip(stream, file)))
                    name = name.lower().removesuffix(".gz")
                elif magic in ZIP and not _is_document(archive := _open_zip(stream)):
                    chosen = _choose_member(archive, member)
                    limits.check_compression_ratio(os.fstat(file.fileno()).st_size, chosen.file_size)
                    stream, name = (
                        cast(BinaryIO, cleanup.enter_context(archive.open(chosen))),
                        chosen.filename,
                    )
                else:
                    stream.seek(0)
                    yield Content(stream, name)
                    return
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error):
        raise UnreadableDelivery("The file is cut off or damaged. Have it sent again.") from None
    raise UnreadableDelivery(f"It is packed more than the limit of {_MAX_LAYERS} times. Deliver it unpacked.")


def peek(stream: BinaryIO, size: int) -> bytes:
    """Return the first bytes of a stream that is at its start, and rewind it."""
    head = stream.read(size)
    stream.seek(0)
    return head


def _open_zip(stream: BinaryIO) -> zipfile.ZipFile:
    """Open and validate a zip. The many errors that a damaged directory can raise become `BadZipFile`."""
    try:
        archive = zipfile.ZipFile(stream)
        for item in archive.infolist():
            if item.flag_bits & 1 or item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UnreadableDelivery(
                    "The zip has a password, or a compression other than deflate. Deliver it unpacked."
                )
            archive.open(item).close()
    except (OSError, ValueError, NotImplementedError) as error:
        raise zipfile.BadZipFile from error
    return archive


def _is_document(archive: zipfile.ZipFile) -> bool:
    """True if the zip is an Office or OpenDocument file, such as an xlsx, rather than an archive."""
    return bool({"[content_types].xml", "mimetype"} & set(map(str.lower, archive.namelist())))


def _choose_member(archive: zipfile.ZipFile, member: str | None) -> zipfile.ZipInfo:
    files = [
        item
        for item in archive.infolist()
        if not item.is_dir() and not any(s.startswith((".", "__MACOSX")) for s in item.filename.split("/"))
    ]
    if not files:
        raise UnreadableDelivery("The zip is empty. Have it sent again.")
    matching = [
        item for item in files if fnmatchcase(f"/{item.filename}".lower(), f"*/{member or '*'}".lower())
    ]
    if len(matching) != 1:
        shown = ", ".join(item.filename for item in files[:10]) + (", ..." if len(files) > 10 else "")
        raise UnreadableDelivery(f'The zip holds {shown}. Name just one of them with member = "...".')
    return matching[0]


class _LimitedGzip(gzip.GzipFile):
    """A gzip reader that checks the size limits as it reads, since the final size is not known up front."""

    def __init__(self, stream: BinaryIO, outermost: BinaryIO) -> None:
        super().__init__(fileobj=stream, mode="rb")
        self._outermost = outermost

    def read(self, size: Any = -1) -> bytes:
        data = super().read(size)
        limits.check_compression_ratio(self._outermost.tell(), self.tell())
        return data
