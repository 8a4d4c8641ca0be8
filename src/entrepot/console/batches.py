"""Pages that list and show batches, and the actions on them: approve, discard, undo and upload."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, get_args

from starlette.responses import Response

from entrepot.commands.batch_detail import PAGE_SIZE
from entrepot.console.app_state import Api
from entrepot.console.pages import PageRequest, make_route, send_file
from entrepot.ledger.batches import Status
from entrepot.report import Report

_XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def list_batches(request: PageRequest) -> Response:
    source, status, before = (
        request.get_text("source"),
        request.get_text("status"),
        request.get_number("before"),
    )
    batches, more = request.api.list_batches(source, status, before)
    chosen = {"source": source, "status": status}
    return request.render(
        "batches.html", batches=batches, more=more, before=before, chosen=chosen, statuses=get_args(Status)
    )


def show_batch(request: PageRequest) -> Response:
    page = request.get_number("page") or 1
    found, table = request.api.read_bad_rows(
        request.get_number("batch"), page, reveal=request.reveals_personal_values
    )
    return request.render("batch.html", batch=found, table=table, page=page, size=PAGE_SIZE)


def show_changes(request: PageRequest) -> Response:
    """Show a sample of what a held batch would add, change and delete."""
    number = request.get_number("batch")
    return request.render(
        "changes.html",
        number=number,
        table=request.api.preview_changes(number, reveal=request.reveals_personal_values),
    )


def download_marked_file(request: PageRequest) -> Response:
    """Send the delivery as an Excel workbook with its row errors marked."""
    number = request.get_number("batch")
    name = f"batch-{number}-marked.xlsx"
    with TemporaryDirectory(prefix="entrepot-") as folder:
        request.api.errors(number, output=Path(folder, name))
        request.api.log("download the marked file", f"batch {number}")
        return send_file(Path(folder, name).read_bytes(), name, _XLSX_MEDIA_TYPE)


def _make_decision_handler(decide: Callable[[Api, int], Report]) -> Callable[[PageRequest], Response]:
    """Return the request handler for `Api.approve`, `Api.discard` or `Api.undo`."""

    def handler(request: PageRequest) -> Response:
        number = request.get_number("batch")
        return request.start_job(decide.__name__, f"batch {number}", lambda api: decide(api, number))

    return handler


def upload_correction(request: PageRequest) -> Response:
    """Save the uploaded file in place of a batch's file, then run its source."""
    number = request.get_number("batch")
    _, content = request.get_file()
    return request.start_job(
        "correct", f"batch {number}", _make_upload_job(content, lambda api: api.correct(number, content))
    )


def upload_delivery(request: PageRequest) -> Response:
    """Save the uploaded file in a source's inbox, then run that source."""
    source = request.api.project.source(request.get_text("source")).name
    name, content = request.get_file()

    def save_to_inbox(api: Api) -> str:
        api.upload(source, name, content)
        return source

    return request.start_job("upload to", source, _make_upload_job(content, save_to_inbox))


def _make_upload_job(content: IO[bytes], save_to_inbox: Callable[[Api], str]) -> Callable[[Api], Report]:
    """Return a job that calls `save_to_inbox`, closes the upload, and runs the source that it named."""

    def work(api: Api) -> Report:
        with content:
            content.seek(0)
            source = save_to_inbox(api)
        return api.run(source)

    return work


ROUTES = [
    make_route("/batches", list_batches),
    make_route("/batches/{batch}", show_batch, "GET", "POST"),
    make_route("/batches/{batch}/changes", show_changes, "GET", "POST"),
    make_route("/batches/{batch}/marked", download_marked_file, "POST"),
    make_route("/batches/{batch}/upload", upload_correction, "POST"),
    *(
        make_route(f"/batches/{{batch}}/{decision.__name__}", _make_decision_handler(decision), "POST")
        for decision in (Api.approve, Api.discard, Api.undo)
    ),
    make_route("/sources/{source}/upload", upload_delivery, "POST"),
]
