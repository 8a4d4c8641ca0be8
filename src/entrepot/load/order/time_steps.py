"""Fitting a file's delivery time between those of its neighbours."""

from datetime import datetime, timedelta

STEP = timedelta(milliseconds=1)  # between two files whose own times will not do
LEAST_STEP = timedelta(microseconds=2)  # a delta ranks one microsecond after its time


def pick_time(own: datetime, before: datetime | None, after: datetime | None, files: int = 1) -> datetime:
    """Return the file's own time if that lies between its neighbours', which leave room for `files`."""
    at = own if not before or own > before else before + STEP
    if not after or at <= after - files * LEAST_STEP:
        return at
    return before + (after - before) / (files + 1) if before else after - files * STEP
