"""Pages about batches, and what a person can do with one."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, get_args

from starlette.responses import Response

from entrepot.console.desk import Api
from entrepot.console.pages import Visit, download, route
from entrepot.flow.answers.inspection import PAGE
from entrepot.flow.report import Report
from entrepot.ledger.batches import Status

_WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def listing(visit: Visit) -> Response:
    source, status, before = visit.text("source"), visit.text("status"), visit.number("before")
    batches, more = visit.api.listing(source, status, before)
    chosen = {"source": source, "status": status}
    return visit.page(
        "batches.html", batches=batches, more=more, before=before, chosen=chosen, statuses=get_args(Status)
    )


def batch(visit: Visit) -> Response:
    page = visit.number("page") or 1
    found, sheet = visit.api.inspect(visit.number("batch"), page, reveal=visit.reveals)
    return visit.page("batch.html", batch=found, sheet=sheet, page=page, size=PAGE)


def changes(visit: Visit) -> Response:
    number = visit.number("batch")
    return visit.page("changes.html", number=number, sheet=visit.api.changes(number, reveal=visit.reveals))


def marked(visit: Visit) -> Response:
    number = visit.number("batch")
    name = f"batch-{number}-marked.xlsx"
    with TemporaryDirectory(prefix="entrepot-") as folder:
        visit.api.errors(number, output=Path(folder, name))
        visit.api.log("download the marked file", f"batch {number}")
        return download(Path(folder, name).read_bytes(), name, _WORKBOOK)


def _decision(decide: Callable[[Api, int], Report]) -> Callable[[Visit], Response]:
    def answer(visit: Visit) -> Response:
        number = visit.number("batch")
        return visit.act(decide.__name__, f"batch {number}", lambda api: decide(api, number))

    return answer


def correct(visit: Visit) -> Response:
    number = visit.number("batch")
    _, content = visit.file()
    return visit.act(
        "correct", f"batch {number}", _loading(content, lambda api: api.correct(number, content))
    )


def upload(visit: Visit) -> Response:
    source = visit.api.project.source(visit.text("source")).name
    name, content = visit.file()

    def land(api: Api) -> str:
        api.upload(source, name, content)
        return source

    return visit.act("upload to", source, _loading(content, land))


def _loading(content: IO[bytes], land: Callable[[Api], str]) -> Callable[[Api], Report]:
    def work(api: Api) -> Report:
        with content:
            content.seek(0)
            source = land(api)
        return api.run(source)

    return work


ROUTES = [
    route("/batches", listing),
    route("/batches/{batch}", batch, "GET", "POST"),
    route("/batches/{batch}/changes", changes, "GET", "POST"),
    route("/batches/{batch}/marked", marked, "POST"),
    route("/batches/{batch}/upload", correct, "POST"),
    *(
        route(f"/batches/{{batch}}/{d.__name__}", _decision(d), "POST")
        for d in (Api.approve, Api.discard, Api.undo)
    ),
    route("/sources/{source}/upload", upload, "POST"),
]
