"""Rules out the columns that cannot hold a phrase, in a few passes over their bytes.

That costs a fraction of a test of each value. Only plain ASCII can be ruled out: a column with an accent or
an escape always needs the full search of `phrases`.
"""

from collections.abc import Iterable, Sequence
from string import ascii_letters, digits

import pyarrow as pa
import pyarrow.compute as pc

_MAX_NEEDLES = 24  # each takes a pass
_LOWER_CASE, _UPPER_CASE = bytes(range(256)).lower(), bytes(range(256)).upper()
_SEPARATORS = bytes(byte for byte in range(256) if chr(byte) not in ascii_letters + digits)


def sift(phrases: Sequence[str], names: Sequence[str], chunks: Iterable[Sequence[pa.Array]]) -> list[str]:
    """Return the names of the columns in which a phrase may be. Each chunk has a text array for each name.

    An empty `phrases` stands for too many to list.
    """
    joined = {phrase.replace(" ", "").encode() for phrase in phrases}
    needles = [needle for needle in joined if not any(other in needle for other in joined - {needle})]
    if not 0 < len(needles) <= _MAX_NEEDLES:
        return list(names)
    clean = set(names)
    for arrays in chunks:
        clean -= {
            name
            for name, array in zip(names, arrays, strict=True)
            if name in clean and _may_hold(array, needles)
        }
        if not clean:
            break
    return [name for name in names if name not in clean]


def _may_hold(array: pa.Array, needles: Iterable[bytes]) -> bool:
    array = array.cast(pa.string())
    content = bytes(array.buffers()[2] or b"")  # all the values, end to end
    if not content.isascii() or b"\\" in content or b"%" in content:
        return True
    longest = pc.max(pc.binary_length(array)).as_py() or 0
    # Looking for one byte is much quicker, and settles most columns of numbers and codes.
    possible = [
        needle
        for needle in needles
        if len(needle) <= longest and all(byte in content or _UPPER_CASE[byte] in content for byte in needle)
    ]
    letters = content.translate(_LOWER_CASE, _SEPARATORS) if possible else b""
    return any(needle in letters for needle in possible)
