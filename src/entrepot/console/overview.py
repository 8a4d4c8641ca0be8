"""Pages about the project as a whole: the overview, the model, quality, and the console's jobs."""

from markupsafe import Markup
from starlette.responses import Response

from entrepot.console import charts, diagram
from entrepot.console.app_state import describe_error
from entrepot.console.pages import PageRequest, make_route, send_file
from entrepot.marts.lineage import trace_lineage
from entrepot.models.plan import make_plan
from entrepot.privacy.masking import masked_columns
from entrepot.privacy.objection import Objection
from entrepot.privacy.receipt import Receipt
from entrepot.quality.page import render_page


def show_overview(request: PageRequest) -> Response:
    return request.render("overview.html", summary=request.api.summarise_project(), chart=charts.draw_volume)


def show_details(request: PageRequest) -> Response:
    """Show the figures that are too slow to compute for the overview.

    As with every slow part, the page first appears with a placeholder, and then fetches the content.
    """
    return request.render("details.html", status=request.api.status() if request.get_text("whole") else None)


def show_model(request: PageRequest) -> Response:
    project = request.api.project
    origins: dict[str, dict[str, list[str]]] = {}
    plan = make_plan(project)
    plan.list_mistaken()  # the page shows each mistake beside its model
    for traced in trace_lineage(project, plan):
        origins.setdefault(traced.relation, {})[traced.column] = list(map(".".join, traced.sources))
    personal = {name: masked_columns(project, name) for name in project.shapes}
    return request.render(
        "model.html",
        diagram=diagram.draw(project, plan.models),
        models=plan.models,
        origins=origins,
        personal=personal,
    )


def show_quality(request: PageRequest) -> Response:
    """Show the profile of a source or of one batch, or send it as an HTML file."""
    project, report = request.api.project, None
    name = request.get_text("source") or next(iter(project.sources), "")
    source, batch = project.source(name).name, request.get_number("batch") or None
    if request.get_text("whole") or request.get_text("download"):
        html = render_page(request.api.profile(source, batch=batch))
        if request.get_text("download"):
            return send_file(html, f"{source}-profile.html", "text/html")
        body = html.partition("<body>")[2].rpartition("</body>")[0]
        report = Markup(body.replace("<main>", "").replace("</main>", ""))
    return request.render("quality.html", source=source, batch=batch, report=report)


def start_run(request: PageRequest) -> Response:
    sources = (
        [request.api.project.source(request.get_text("source")).name] if request.get_text("source") else []
    )
    return request.start_job("run", "".join(sources), lambda api: api.run(*sources))


def show_job(request: PageRequest) -> Response:
    """Show a job's progress or, once it has ended, its error, receipt or report."""
    job = request.state.jobs.get(request.get_text("name"))
    if not job.outcome.done():
        return request.render("working.html", job=job)
    if error := job.outcome.exception():
        return request.render("problem.html", message=describe_error(error), title=f"{job.title}: not done")
    outcome = job.outcome.result()
    if isinstance(outcome, Objection):
        return request.render("objection.html", job=job, objection=outcome)
    if isinstance(outcome, Receipt):
        lookup = request.state.lookups.get(job.lookup_token) if job.lookup_token else None
        return request.render("receipt.html", receipt=outcome, name=job.lookup_token, lookup=lookup)
    return request.render("report.html", job=job, report=outcome)


def show_progress(request: PageRequest) -> Response:
    """Render the banner about a run in progress, which every open page polls."""
    return request.render("progress.html")


ROUTES = [
    make_route("/", show_overview),
    make_route("/details", show_details),
    make_route("/model", show_model),
    make_route("/quality", show_quality),
    make_route("/progress", show_progress),
    make_route("/run", start_run, "POST"),
    make_route("/actions/{name}", show_job),
]
