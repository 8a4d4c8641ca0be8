"""File sources: CSV, workbooks, JSON, XML and Parquet, from local folders, S3 and SFTP."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from entrepot.extract.delivery import Delivery, Request
from entrepot.extract.files.folders import StillGrowing
from entrepot.extract.files.inbox import inbox_path, unmatched
from entrepot.extract.files.listing import arrivals
from entrepot.extract.files.reading import Reading
from entrepot.project.files import FileSettings

__all__ = ["StillGrowing", "deliveries", "inbox_path", "sample", "unmatched"]


def deliveries(request: Request) -> Iterator[Delivery]:
    """Yield one delivery for each new file, oldest first."""
    for delivery, open_file in arrivals(request):
        reading = Reading(open_file, delivery.name, request.source, request.scratch)
        yield replace(delivery, rows=reading, columns=reading.columns, delimiter=reading.delimiter)


def sample(path: Path, settings: FileSettings | None = None) -> Reading:
    """Return the rows of a local file that belongs to no source.

    With no declared columns to look for, the header is detected from the shape of the first rows.
    """
    return Reading(lambda: path.open("rb"), path.name, settings or FileSettings())
