"""Every decision that stands, and taking one back."""

from flask import Blueprint, render_template, request

from facereduce.jobs.review import tiles
from facereduce.jobs.review.paging import Page
from facereduce.jobs.review.reviewed_library import PATIENCE_SECONDS
from facereduce.jobs.review.views.shared import Answer, after, library, parsed, reading
from facereduce.jobs.store.history import actions_before

ACTIONS_ON_A_PAGE, FACES_OF_EACH = 40, 5
views = Blueprint("history", __name__)


@views.get("/history")
def history() -> str:
    with reading() as store:
        page = Page.of(actions_before(store.decisions, *after(int)), ACTIONS_ON_A_PAGE, lambda each: (each.id,))
        faces = {
            each.id: tiles.of_action(store, each.id, FACES_OF_EACH) for each in page.items if each.kind != "forget"
        }
        return render_template("history.html", page=page, faces=faces)


@views.post("/history/undo")
def undo() -> Answer:
    words = library().take_back(parsed(int, request.form["action"]))
    library().follower.wake(PATIENCE_SECONDS)
    return {"words": words}
