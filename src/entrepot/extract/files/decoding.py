"""Detection of a file's encoding, and conversion to UTF-8 one block at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import limits

BLOCK = limits.MIB
# The sample for detection: a byte-order mark, or else a run that starts at the first non-ASCII byte and does
# not end inside a character.
_SAMPLE = re.compile(rb"\A\xff\xfe|\A\xfe\xff|[\x80-\xff](?:.{0,65536}[\x00-\x7f]|.*)", re.S)
# Almost any bytes decode as cp1252. These sequences suggest UTF-8, or words in a non-Latin script.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xef\xbb\xbf|[\xc0-\xff]{5}")


def read_as_utf8(
    stream: BinaryIO, encoding: str | None = None, found: list[str] | None = None
) -> Iterator[bytes]:
    """Yield the stream as UTF-8, in blocks of whole characters and with no byte-order mark.

    A byte that does not decode raises `UnreadableDelivery`. It is never replaced. An encoding that is
    detected is appended to `found`.
    """
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    detected, is_first = None, True
    while True:
        block = stream.read(BLOCK)
        is_last = not block
        if decoder is None and not block.isascii():  # ASCII is the same in all candidate encodings
            block += stream.read(1 << 17)  # so that the sample is complete
            detected = _detect_encoding(block)
            decoder = codecs.getincrementaldecoder(detected)()
            if found is not None:
                found.append(detected)
        if detected == "cp1252" and (foreign := _NOT_WESTERN.search(block)):
            raise _encoding_error(stream, len(block) - foreign.start(), "in cp1252 like others")
        if decoder:
            pending = decoder.getstate()[0]
            try:
                text = decoder.decode(block, is_last)
                if detected != "utf-8" or pending or decoder.getstate()[0]:
                    block = text.encode()
            except UnicodeError as error:
                unread = len(pending + block) - getattr(error, "start", 0)
                raise _encoding_error(stream, unread, f"valid {encoding or detected}") from None
        if is_first:
            block, is_first = block.removeprefix(codecs.BOM_UTF8), False
        if block:
            yield block
        if is_last:
            return


def _detect_encoding(block: bytes) -> str:
    from charset_normalizer import from_bytes

    sample = next(_SAMPLE.finditer(block))[0]
    # Tables do not look like prose, so disable the "mess" threshold: accept any encoding that decodes.
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"))
    candidates = [match.encoding for match in matches]
    if not candidates:
        raise UnreadableDelivery(
            "It is not text in UTF-8, UTF-16 or cp1252. If it is text at all, name its encoding with "
            'encoding = "...".'
        )
    return "utf-8" if "utf_8" in candidates else candidates[0].replace("_", "-")


def _encoding_error(stream: BinaryIO, unread: int, what: str) -> UnreadableDelivery:
    """Return the error for a byte that does not decode, with its line number.

    Lines are counted only here, so that a valid file does not pay for the counting.
    """
    end = stream.tell() - unread
    stream.seek(0)
    line = 1 + sum(stream.read(min(BLOCK, end - at)).count(b"\n") for at in range(0, end, BLOCK))
    return UnreadableDelivery(
        f"Line {line} is not {what}: the file has another encoding, or mixes two. "
        'Name it with encoding = "...", or have the file saved as UTF-8.'
    )
