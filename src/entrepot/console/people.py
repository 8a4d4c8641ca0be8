"""Pages about personal data: the register, the log of requests, and one person's data and erasure."""

import json
from dataclasses import asdict
from datetime import date

from starlette.responses import RedirectResponse, Response

from entrepot.console.app_state import Api, Lookup
from entrepot.console.pages import PageRequest, make_route, send_file
from entrepot.errors import UsageError
from entrepot.privacy.receipt import Receipt

_LOG_PAGE_SIZE = 100


def show_register(request: PageRequest) -> Response:
    return request.render("people.html", register=request.api.register())


def show_log(request: PageRequest) -> Response:
    entries, page = request.api.requests(), request.get_number("page") or 1
    end = max(len(entries) - (page - 1) * _LOG_PAGE_SIZE, 0)
    shown = entries[max(end - _LOG_PAGE_SIZE, 0) : end].to_pylist()[::-1]
    return request.render("log.html", entries=shown, page=page, size=_LOG_PAGE_SIZE, total=len(entries))


def look_up_person(request: PageRequest) -> Response:
    """Store the submitted key under a token, and redirect to the person's page."""
    kind = request.api.project.subject_type(request.get_text("source"))
    key = tuple(request.get_text(f"key.{column}") for column in kind.key)
    if not all(key):
        raise UsageError(f"Give the person's {' and '.join(kind.key)}.")
    request.api.log("look up a person", kind.name)
    return RedirectResponse(f"/people/{request.state.lookups.put(Lookup(kind.name, key))}", 303)


def show_person(request: PageRequest) -> Response:
    """Show a person's page. Their data is shown or downloaded only on a POST, which is logged."""
    name = request.get_text("name")
    lookup, dossier = request.state.lookups.get(name), None
    if request.reveals_personal_values:
        dossier = request.api.subject(lookup.source, lookup.key)
        request.api.log(
            f"{'download' if request.get_text('download') else 'show'} a person's data", lookup.source
        )
    if dossier and request.get_text("download"):
        text = json.dumps(asdict(dossier), indent=2, ensure_ascii=False, default=_format_json_value)
        return send_file(text, "person.json", "application/json")
    return request.render("person.html", name=name, lookup=lookup, dossier=dossier)


def _format_json_value(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def plan_erasure(request: PageRequest) -> Response:
    """Start a job that works out what an erasure would touch, without erasing anything."""
    name = request.get_text("name")
    lookup = request.state.lookups.get(name)
    about = request.api.project.subject_type(lookup.source).name
    return request.start_job(
        "plan an erasure in", about, lambda api: api.erase(about, lookup.key, confirm=False), name
    )


def erase_person(request: PageRequest) -> Response:
    """Start the erasure, provided that the user has typed the person's key as confirmation."""
    lookups = request.state.lookups
    lookup = lookups.get(request.get_text("name"))
    if request.get_text("confirmation") != ",".join(lookup.key):
        raise UsageError("That is not the person's key, so nothing was erased. Go back and type it again.")

    def work(api: Api) -> Receipt:
        receipt = api.erase(lookup.source, lookup.key)
        lookups.entries.clear()  # cached lookups may hold the erased key
        return receipt

    return request.start_job(
        "erase a person from", request.api.project.subject_type(lookup.source).name, work
    )


def object_to_purpose(request: PageRequest) -> Response:
    """Start a job that records the person's objection to a purpose, or lifts it."""
    name, lift = request.get_text("name"), bool(request.get_text("lift"))
    lookup, purpose = request.state.lookups.get(name), request.get_text("purpose")
    return request.start_job(
        "lift an objection in" if lift else "record an objection in",
        lookup.source,
        lambda api: api.object(lookup.source, lookup.key, purpose=purpose, lift=lift),
        name,
    )


ROUTES = [
    make_route("/log", show_log),
    make_route("/people", show_register),
    make_route("/people", look_up_person, "POST"),
    make_route("/people/{name}", show_person, "GET", "POST"),
    make_route("/people/{name}/plan", plan_erasure, "POST"),
    make_route("/people/{name}/erase", erase_person, "POST"),
    make_route("/people/{name}/object", object_to_purpose, "POST"),
]
