"""Reviewing suggestions, and deciding about the faces that are selected on any page."""

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from facereduce.jobs.library.crops import face_crop
from facereduce.jobs.review import likeness, queues, tiles
from facereduce.jobs.review.reviewed_library import Shown
from facereduce.jobs.review.views.photos import picture_of
from facereduce.jobs.review.views.shared import Answer, after, library, parsed, reading, saved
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
            doubtful_below=likeness.doubtful_below(store),
            has_groups=bool(queues.groups(store, size=1).items),
            has_people=bool(store.decisions.names()),
        )


@views.post("/faces/name")
def name() -> Answer:
    return saved(library().name_faces(_shown("face"), request.form["name"], _shown("left_out")))


@views.post("/faces/<any(confirm, reject, ignore, remove):verdict>")
def decide(verdict: str) -> Answer:
    return saved(library().say_of_faces(_shown("face"), _VERDICTS[verdict]))


@views.post("/faces/offers")
def offers() -> str:
    """Only a POST has room for a page of faces. It changes nothing."""
    with reading() as store:
        faces = tiles.with_keys(store, (each.key for each in _shown("face")))
        found = likeness.names_offered(store, request.form["name"], faces, MOST_OFFERED)
        return render_template("offers.html", offers=[(each, tiles.sample(store, each.person.id, 1)) for each in found])


@views.get("/faces/<key>.jpg")
def crop(key: str) -> Response:
    """For a face that no update has cut yet. The others are in their page."""
    parsed(tiles.id_in, key)
    with reading() as store:
        if not (found := tiles.with_keys(store, [key])) or found[0].verdict == Kind.FORGOTTEN:
            abort(404, "There is no such face.")
        return picture_of(store, found[0].digest, face_crop(found[0].box))


def _shown(field: str) -> list[Shown]:
    return [parsed(Shown.parse, text) for text in request.form.getlist(field)]
