"""Extraction: reads a source's deliveries as text, with the position reached in the source.

Nothing in this package converts values, filters rows or decides whether a delivery loads.
"""

from collections.abc import Iterator

from entrepot.extract.delivery import Delivery, Request


def deliveries(request: Request) -> Iterator[Delivery]:
    """Return the source's new deliveries, oldest first.

    A file that was touched but not changed is returned too. The caller recognises it by its digest.
    """
    if request.source.is_log:
        from entrepot.extract import capture

        return capture.deliveries(request)
    if request.source.files:
        from entrepot.extract import files

        return files.deliveries(request)
    from entrepot.extract import remote

    return remote.deliveries(request)


def acknowledge(request: Request) -> None:
    """Confirm to a change log that the warehouse has committed everything before `request.position`."""
    if request.source.is_log:
        from entrepot.extract import capture

        capture.acknowledge(request)
