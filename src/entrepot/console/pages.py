"""What all pages share: the request object, templates, static assets and error pages."""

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

from entrepot.commands import heartbeat
from entrepot.commands.uploads import takes_uploads
from entrepot.console import filters
from entrepot.console.app_state import Api, AppState, describe_error
from entrepot.errors import BusyError, UsageError
from entrepot.privacy.masking import Masked

MAX_UPLOAD_BYTES = 512 * 2**20
_MAX_NUMBER = 2**31 - 1
_QUICK_JOB_SECONDS = 0.4  # a job that ends within this time needs no progress page

_templates = Environment(
    loader=PackageLoader("entrepot.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(filters.FILTERS)
_templates.tests.update(masked=lambda value: isinstance(value, Masked), uploadable=takes_uploads)
_templates.globals.update(largest_upload=MAX_UPLOAD_BYTES)


def render(template: str, status: int = 200, /, **values: object) -> Response:
    """Render a template with only the given values. Most pages use `PageRequest.render` instead."""
    return HTMLResponse(_templates.get_template(template).render(values), status)


@dataclass
class PageRequest:
    """An HTTP request and its form, with methods to read parameters, call the API and build the response."""

    http: Request
    form: FormData

    @property
    def state(self) -> AppState:
        state: AppState = self.http.app.state.console
        return state

    @cached_property
    def api(self) -> Api:
        return Api(self.state.make_read_only_workspace())

    @property
    def reveals_personal_values(self) -> bool:
        """True if the page should show personal values unmasked, which is when it is requested by POST."""
        return self.http.method == "POST"

    def get_text(self, name: str) -> str:
        """Return a parameter from the URL's path, the form or the query string, or "" if it is missing."""
        value = self.http.path_params.get(name) or self.form.get(name) or self.http.query_params.get(name)
        if isinstance(value, str) and "\0" in value:
            raise UsageError(f'"{name}" holds a character that is not text. Type it again.')
        return value.strip() if isinstance(value, str) else ""

    def get_number(self, name: str) -> int:
        """Return a parameter as a non-negative integer, or 0 if it is missing."""
        value = self.get_text(name) or "0"
        if not (value.isdecimal() and len(value) < 11 and int(value) <= _MAX_NUMBER):
            raise UsageError(f'"{name}" must be a number. Start again from the menu.')
        return int(value)

    def get_file(self) -> tuple[str, IO[bytes]]:
        """Return the uploaded file's name, and a handle on its content that stays open after the request."""
        upload = self.form.get("file")
        if not isinstance(upload, UploadFile) or not upload.filename:
            raise UsageError("No file was chosen. Choose one, then upload it.")
        upload.file.fileno()  # moves a small upload from memory to disk
        upload.file.flush()
        return upload.filename, os.fdopen(os.dup(upload.file.fileno()), "rb")

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        """Render a template with the given values, plus those that every page needs."""
        workspace = self.state.workspace
        shared = {"project": workspace.project, "folder": workspace.folder.name, "now": workspace.now()}
        activity = {
            "heartbeat": heartbeat.read_progress(workspace),
            "working": self.state.is_working,
            "revealed": self.reveals_personal_values,
        }
        return render(template, status, **shared, **activity, here=self.http.url, **values)

    def start_job(
        self, action: str, about: str, work: Callable[[Api], object], lookup_token: str | None = None
    ) -> Response:
        """Queue `work` as a background job, and redirect to the job's page."""
        token = self.state.start_job(action, about, work, lookup_token)
        wait([self.state.jobs.get(token).outcome], _QUICK_JOB_SECONDS)
        return RedirectResponse(f"/actions/{token}", 303)


def make_route(path: str, handler: Callable[[PageRequest], Response], *methods: str) -> Route:
    """Return a route that runs `handler` in a thread, and turns its exceptions into a busy or error page."""

    def handle(request: PageRequest) -> Response:
        try:
            return handler(request)
        except BusyError as error:
            response = request.render("busy.html", 503, reason=str(error))
            response.headers["Retry-After"] = "1"
            return response
        except Exception as error:
            return request.render(
                "problem.html", 400 if isinstance(error, UsageError) else 500, message=describe_error(error)
            )

    async def endpoint(request: Request) -> Response:
        if request.method != "POST":
            return await run_in_threadpool(handle, PageRequest(request, FormData()))
        async with request.form(max_files=1, max_fields=100) as form:
            return await run_in_threadpool(handle, PageRequest(request, form))

    return Route(path, endpoint, methods=methods or ["GET"])


def send_file(content: bytes | str, name: str, media_type: str) -> Response:
    """Return a file for the browser to save. Build `name` only from declared names and numbers."""
    disposition = f"attachment; filename*=UTF-8''{quote(name)}"
    return Response(content, media_type=media_type, headers={"Content-Disposition": disposition})


def show_not_found(request: Request, _: Exception) -> Response:
    return PageRequest(request, FormData()).render("problem.html", 404, message="There is no such page.")


def make_asset_routes() -> list[Route]:
    """Return a route for each static file. The files are read once, here."""
    folder = files("entrepot.console") / "static"
    profile_css = (files("entrepot.quality") / "templates" / "profile.css").read_text("utf-8")
    media_types = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
    assets = {name: (folder.joinpath(name).read_text("utf-8"), kind) for name, kind in media_types.items()}
    assets["profile.css"] = (f".profile {{{profile_css}}}", "text/css")

    def make_asset_route(name: str) -> Route:
        return Route(f"/static/{name}", lambda _: Response(assets[name][0], media_type=assets[name][1]))

    return [make_asset_route(name) for name in assets]
