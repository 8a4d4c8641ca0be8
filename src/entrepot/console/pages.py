"""What all pages share: templates, assets, and what is shown when a page cannot be."""

import os
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import IO
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from entrepot.console import wording
from entrepot.console.desk import Api, Desk, explain
from entrepot.errors import BusyError, UsageError
from entrepot.flow import heartbeat
from entrepot.flow.intake.uploading import takes_uploads
from entrepot.privacy.masking import Masked

LARGEST_UPLOAD = 512 * 2**20
_LARGEST_NUMBER = 2**31 - 1
_BRIEF = 0.4  # seconds; an action that ends within them needs no page of progress

_templates = Environment(
    loader=PackageLoader("entrepot.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(wording.FILTERS)
_templates.tests.update(masked=lambda value: isinstance(value, Masked), uploadable=takes_uploads)
_templates.globals.update(largest_upload=LARGEST_UPLOAD)


def render(template: str, status: int = 200, /, **values: object) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values), status)


@dataclass
class Visit:
    request: Request
    form: FormData

    @property
    def desk(self) -> Desk:
        desk: Desk = self.request.app.state.desk
        return desk

    @cached_property
    def api(self) -> Api:
        return Api(self.desk.visitor())

    @property
    def reveals(self) -> bool:
        """A page that is asked for by POST shows its personal values."""
        return self.request.method == "POST"

    def text(self, name: str) -> str:
        """From the address's path, the form, or the address's query."""
        given = (
            self.request.path_params.get(name) or self.form.get(name) or self.request.query_params.get(name)
        )
        if isinstance(given, str) and "\0" in given:
            raise UsageError(f'"{name}" holds a character that is not text. Type it again.')
        return given.strip() if isinstance(given, str) else ""

    def number(self, name: str) -> int:
        """0 where none is given."""
        given = self.text(name) or "0"
        if not (given.isdecimal() and len(given) < 11 and int(given) <= _LARGEST_NUMBER):
            raise UsageError(f'"{name}" must be a number. Start again from the menu.')
        return int(given)

    def file(self) -> tuple[str, IO[bytes]]:
        """The uploaded file's name, and its content, which outlasts the request."""
        given = self.form.get("file")
        if not isinstance(given, UploadFile) or not given.filename:
            raise UsageError("No file was chosen. Choose one, then upload it.")
        given.file.fileno()  # which moves it from memory to the disk
        given.file.flush()
        return given.filename, os.fdopen(os.dup(given.file.fileno()), "rb")

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        own = self.desk.workspace
        shared = {"project": own.project, "folder": own.folder.name, "now": own.now()}
        state = {"beat": heartbeat.current(own), "working": self.desk.working, "revealed": self.reveals}
        return render(template, status, **shared, **state, here=self.request.url, **values)

    def act(
        self, action: str, about: str, work: Callable[[Api], object], person: str | None = None
    ) -> Response:
        name = self.desk.start(action, about, work, person)
        wait([self.desk.jobs.get(name).outcome], _BRIEF)
        return RedirectResponse(f"/actions/{name}", 303)


def route(path: str, answer: Callable[[Visit], Response], *methods: str) -> Route:
    def attempt(visit: Visit) -> Response:
        try:
            return answer(visit)
        except BusyError as error:
            waiting = visit.page("busy.html", 503, reason=str(error))
            waiting.headers["Retry-After"] = "1"
            return waiting
        except Exception as error:
            return visit.page(
                "problem.html", 400 if isinstance(error, UsageError) else 500, said=explain(error)
            )

    async def endpoint(request: Request) -> Response:
        if request.method != "POST":
            return await run_in_threadpool(attempt, Visit(request, FormData()))
        async with request.form(max_files=1, max_fields=100) as form:
            return await run_in_threadpool(attempt, Visit(request, form))

    return Route(path, endpoint, methods=methods or ["GET"])


def download(content: bytes | str, name: str, media_type: str) -> Response:
    """`name` is made of declared names and numbers."""
    disposition = f"attachment; filename*=UTF-8''{quote(name)}"
    return Response(content, media_type=media_type, headers={"Content-Disposition": disposition})


def not_found(request: Request, _: Exception) -> Response:
    return Visit(request, FormData()).page("problem.html", 404, said="There is no such page.")


def assets() -> list[Route]:
    own = files("entrepot.console") / "static"
    profile = (files("entrepot.quality") / "templates" / "profile.css").read_text("utf-8")
    kinds = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
    found = {name: (own.joinpath(name).read_text("utf-8"), kind) for name, kind in kinds.items()}
    found["profile.css"] = (f".profile {{{profile}}}", "text/css")

    def asset(name: str) -> Route:
        return Route(f"/static/{name}", lambda _: Response(found[name][0], media_type=found[name][1]))

    return [asset(name) for name in found]
