"""How the library stands, and its updates."""

from typing import Any

from flask import Blueprint, g, render_template

from facereduce.jobs.library.status import status_of
from facereduce.jobs.review import duplicates, problem_files
from facereduce.jobs.review.views.shared import Answer, after, library, reading, services

_PROBLEMS = {"failed": problem_files.failed, "damaged": problem_files.damaged, "absent": problem_files.absent}
views = Blueprint("state", __name__)


@views.get("/state")
def state() -> str:
    with reading() as store:
        return render_template("state.html", status=status_of(store), update=services().updater)


@views.get("/state/<any(failed, damaged, absent):kind>")
def files(kind: str) -> str:
    with reading() as store:
        return render_template("files.html", kind=kind, page=_PROBLEMS[kind](store, after(int)))


@views.get("/state/copies")
def copies() -> str:
    with reading() as store:
        return render_template("copies.html", page=duplicates.copies(store, after(int)))


@views.post("/state/update")
def update() -> Answer:
    services().updater.start()
    return {}


@views.post("/state/stop")
def stop() -> Answer:
    services().updater.stop()
    return {"words": "The update has stopped. The next one goes on from there."}


@views.get("/pulse")
def pulse() -> dict[str, Any]:
    """An open page asks this now and then."""
    with reading() as store:
        if store.is_behind():  # as after a command that was killed, or a try that failed
            library().follower.wake_unless_it_has_just_failed()
        return g.pulse
