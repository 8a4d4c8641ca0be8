"""A file's bytes as UTF-8, a block at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import limits

BLOCK = limits.MIB
# A byte-order mark, or else a stretch from the first byte past ASCII that does not end inside a character.
_SAMPLE = re.compile(rb"\A\xff\xfe|\A\xfe\xff|[\x80-\xff](?:.{0,65536}[\x00-\x7f]|.*)", re.S)
# Any bytes pass for cp1252. These are what UTF-8, and words in another script, look like.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xef\xbb\xbf|[\xc0-\xff]{5}")


def utf8(stream: BinaryIO, encoding: str | None = None) -> Iterator[bytes]:
    """Blocks of whole characters, with no byte-order mark. No byte is ever replaced."""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    detected, is_first = None, True
    while True:
        block = stream.read(BLOCK)
        is_last = not block
        if decoder is None and not block.isascii():  # up to here, all the candidates agree
            block += stream.read(1 << 17)  # for a whole sample
            detected = _detect_encoding(block)
            decoder = codecs.getincrementaldecoder(detected)()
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
    # Tables are not prose, so no amount of mess speaks against an encoding that decodes.
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"))
    candidates = [match.encoding for match in matches]
    if not candidates:
        raise UnreadableDelivery(
            "It is not text in UTF-8, UTF-16 or cp1252. If it is text at all, name its encoding with "
            'encoding = "...".'
        )
    return "utf-8" if "utf_8" in candidates else candidates[0].replace("_", "-")


def _encoding_error(stream: BinaryIO, unread: int, what: str) -> UnreadableDelivery:
    """Lines are counted only now, so that a sound file does not pay for it."""
    end = stream.tell() - unread
    stream.seek(0)
    line = 1 + sum(stream.read(min(BLOCK, end - at)).count(b"\n") for at in range(0, end, BLOCK))
    return UnreadableDelivery(
        f"Line {line} is not {what}: the file has another encoding, or mixes two. "
        'Name it with encoding = "...", or have the file saved as UTF-8.'
    )
