"""A fast test for raw columns that need no cleaning. One pass over the bytes saves three tests per value."""

import numpy as np
import pyarrow as pa


def is_tidy(column: pa.Array) -> bool:
    """True if no value has a control character, a space at either end, or a letter that NFC could change."""
    _, offsets, content = column.buffers()
    edges = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    if edges[0] == edges[-1]:
        return True
    data = np.frombuffer(content, np.uint8)[edges[0] : edges[-1]]
    if data.min() < 0x20 or data.max() >= 0xCC:  # in UTF-8, combining marks and wide spaces start from 0xCC
        return False
    # For an empty value, this reads the ends of its neighbours, which are checked anyway.
    edges = edges - edges[0]
    first, last = data.take(edges[:-1], mode="clip"), data.take(edges[1:] - 1, mode="clip")
    # 0xC2 0x85 and 0xC2 0xA0 are spaces too.
    return not ((first == 0x20) | (first == 0xC2) | (last == 0x20) | (last == 0x85) | (last == 0xA0)).any()
