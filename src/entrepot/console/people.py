"""Pages about people: the register, the log of requests, receipts, and one person's data and erasure."""

from starlette.responses import RedirectResponse, Response

from entrepot.console.app_state import Api, Lookup
from entrepot.console.pages import PageRequest, make_route, send_file
from entrepot.errors import UsageError
from entrepot.privacy.answers import render_json
from entrepot.privacy.lookup import list_lookup_columns
from entrepot.privacy.receipt import Receipt

_LOG_PAGE_SIZE = 100


def show_register(request: PageRequest) -> Response:
    project = request.api.project
    columns = {name: list_lookup_columns(project, kind) for name, kind in project.subject_types.items()}
    return request.render("people.html", register=request.api.register(), lookup_columns=columns)


def show_receipts(request: PageRequest) -> Response:
    """List the kept receipts, latest first, and the files that erasures had to leave."""
    receipts, page = list(enumerate(request.api.receipts(), start=1)), request.get_number("page") or 1
    shown = receipts[::-1][(page - 1) * _LOG_PAGE_SIZE : page * _LOG_PAGE_SIZE]
    left = [row for row in request.api.copies().to_pylist() if row["left_by_erasure"]]
    return request.render(
        "receipts.html", receipts=shown, left=left, page=page, size=_LOG_PAGE_SIZE, total=len(receipts)
    )


def show_receipt(request: PageRequest) -> Response:
    receipts, number = request.api.receipts(), request.get_number("number")
    if not 0 < number <= len(receipts):
        raise UsageError("There is no such receipt. Choose one from the list.")
    return request.render("receipt.html", receipt=receipts[number - 1], name=None, lookup=None)


def show_log(request: PageRequest) -> Response:
    entries, page = request.api.requests(), request.get_number("page") or 1
    end = max(len(entries) - (page - 1) * _LOG_PAGE_SIZE, 0)
    shown = entries[max(end - _LOG_PAGE_SIZE, 0) : end].to_pylist()[::-1]
    return request.render("log.html", entries=shown, page=page, size=_LOG_PAGE_SIZE, total=len(entries))


def look_up_person(request: PageRequest) -> Response:
    """Store the submitted key under a token, and redirect to the person's page."""
    kind = request.api.project.subject_type(request.get_text("source"))
    by = request.get_text("by") or None
    key = (request.get_text("value"),) if by else tuple(request.get_text(f"key.{c}") for c in kind.key)
    if not all(key):
        raise UsageError(f"Give the person's {by or ' and '.join(kind.key)}.")
    request.api.log("look up a person", kind.name)
    return RedirectResponse(f"/people/{request.state.lookups.put(Lookup(kind.name, key, by))}", 303)


def show_person(request: PageRequest) -> Response:
    """Show a person's page. Their data is shown or downloaded only on a POST, which is logged."""
    name = request.get_text("name")
    lookup, dossier = request.state.lookups.get(name), None
    if request.reveals_personal_values:
        dossier = request.api.subject(lookup.source, lookup.person)
        request.api.log(
            f"{'download' if request.get_text('download') else 'show'} a person's data", lookup.source
        )
    if dossier and request.get_text("download"):
        return send_file(render_json(dossier), "person.json", "application/json")
    return request.render("person.html", name=name, lookup=lookup, dossier=dossier)


def plan_erasure(request: PageRequest) -> Response:
    """Start a job that works out what an erasure would touch, without erasing anything."""
    name = request.get_text("name")
    lookup = request.state.lookups.get(name)
    about = request.api.project.subject_type(lookup.source).name
    return request.start_job(
        "plan an erasure in", about, lambda api: api.erase(about, lookup.person, confirm=False), name
    )


def erase_person(request: PageRequest) -> Response:
    """Start the erasure, provided that the user has typed the person's key as confirmation."""
    lookups = request.state.lookups
    lookup = lookups.get(request.get_text("name"))
    if request.get_text("confirmation") != ",".join(lookup.key):
        raise UsageError(
            f"That is not the person's {lookup.by or 'key'}, so nothing was erased. "
            "Go back and type it again."
        )
    reference, allow_unknown = request.get_text("reference") or None, bool(request.get_text("allow_unknown"))

    def work(api: Api) -> Receipt:
        receipt = api.erase(lookup.source, lookup.person, reference=reference, allow_unknown=allow_unknown)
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
        lambda api: api.object(lookup.source, lookup.person, purpose=purpose, lift=lift),
        name,
    )


ROUTES = [
    make_route("/log", show_log),
    make_route("/receipts", show_receipts),
    make_route("/receipts/{number}", show_receipt),
    make_route("/people", show_register),
    make_route("/people", look_up_person, "POST"),
    make_route("/people/{name}", show_person, "GET", "POST"),
    make_route("/people/{name}/plan", plan_erasure, "POST"),
    make_route("/people/{name}/erase", erase_person, "POST"),
    make_route("/people/{name}/object", object_to_purpose, "POST"),
]
