"""Reviewing suggestions, and deciding about the faces that are selected on any page."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from facereduce.jobs.review import name_search, ordering, queues, tiles
from facereduce.jobs.review.views.shared import Answer, after, library, reading, saved, shown
from facereduce.jobs.store.verdicts import Kind

MOST_OFFERED = 8
_VERDICTS = {"confirm": Kind.IS, "reject": Kind.IS_NOT, "ignore": Kind.IGNORED, "remove": Kind.NO_FACE}
views = Blueprint("faces", __name__)


@views.get("/")
def home() -> Response:
    with reading() as store:
        begins_with_groups = not queues.suggestions(store).items and queues.groups(store, size=1).items
    return redirect(url_for("groups.groups" if begins_with_groups else ".suggestions"))


@views.get("/suggestions")
def suggestions() -> str:
    with reading() as store:
        return render_template(
            "suggestions.html",
            page=queues.suggestions(store, after(int, int)),
            doubtful_below=ordering.doubtful_below(store),
            has_groups=bool(queues.groups(store, size=1).items),
            has_people=bool(store.decisions.names()),
        )


@views.post("/faces/name")
def name() -> Answer:
    return saved(library().name_faces(shown("face"), request.form["name"], shown("left_out")))


@views.post("/faces/<any(confirm, reject, ignore, remove):verdict>")
def decide(verdict: str) -> Answer:
    return saved(library().say_of_faces(shown("face"), _VERDICTS[verdict]))


@views.post("/faces/offers")
def offers() -> str:
    """Only a POST has room for a page of faces. It changes nothing."""
    with reading() as store:
        faces = tiles.with_keys(store, (each.key for each in shown("face")))
        found = name_search.names_offered(store, typed := request.form["name"].strip(), faces, MOST_OFFERED)
        return render_template(
            "offers.html",
            offers=[(each, tiles.sample(store, each.person.id, 1)) for each in found],
            typed=typed,
            is_known=bool(store.decisions.find(typed)),
            purpose=request.args.get("purpose"),
        )
