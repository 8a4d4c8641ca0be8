"""Pages about one key's history."""

from starlette.responses import RedirectResponse, Response

from entrepot.console import timelines
from entrepot.console.desk import Lookup
from entrepot.console.pages import Visit, route
from entrepot.flow.answers.history import instant


def search(visit: Visit) -> Response:
    return visit.page("history.html", shapes=visit.api.project.shapes)


def look_up(visit: Visit) -> Response:
    shape = visit.api.project.shape(visit.text("source"))
    key = tuple(visit.text(f"key.{column}") for column in shape.key)
    visit.api.log("look up a key", shape.name)
    return RedirectResponse(f"/history/{visit.desk.lookups.put(Lookup(shape.name, key))}", 303)


def story(visit: Visit) -> Response:
    lookup = visit.desk.lookups.get(visit.text("name"))
    until = instant(visit.text("until"), visit.api.project.zone) if visit.text("until") else None
    found = visit.api.story(lookup.source, lookup.key, until, reveal=visit.reveals)
    return visit.page("story.html", lookup=lookup, story=found, until=until, picture=timelines.draw(found))


ROUTES = [
    route("/history", search),
    route("/history", look_up, "POST"),
    route("/history/{name}", story, "GET", "POST"),
]
