"""How the library stands, and its updates."""

from typing import Any

from flask import Blueprint, g, render_template

from facereduce import FacereduceError
from facereduce.jobs.library.status import status_of
from facereduce.jobs.review import troubles
from facereduce.jobs.review.views.shared import Answer, after, library, reading, services

views = Blueprint("state", __name__)


@views.get("/state")
def state() -> str:
    with reading() as store:
        return render_template("state.html", status=status_of(store), update=services().updater)


@views.get("/state/<any(failed, damaged, absent):kind>")
def files(kind: str) -> str:
    list_of = {"failed": troubles.failed, "damaged": troubles.damaged, "absent": troubles.absent}[kind]
    with reading() as store:
        return render_template("files.html", kind=kind, page=list_of(store, after(int)))


@views.get("/state/copies")
def copies() -> str:
    with reading() as store:
        return render_template("copies.html", page=troubles.copies(store, after(int)))


@views.post("/state/update")
def update() -> Answer:
    with reading():
        if g.pulse["is_updating"]:
            raise FacereduceError("an update is already running.")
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
            library().follower.wake()
        return g.pulse
