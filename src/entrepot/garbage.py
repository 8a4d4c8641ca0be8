"""Keeping Python's garbage collector out of the way of imports and bulk work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 200_000


@contextmanager
def collect_seldom() -> Iterator[None]:
    """Look for reference cycles less often during the block, which makes many objects but few cycles."""
    before = gc.get_threshold()
    if not 0 < before[0] < _MANY_OBJECTS:  # it is switched off, or an outer block has seen to it
        yield
        return
    gc.set_threshold(_MANY_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
