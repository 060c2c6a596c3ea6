"""Naming the groups, one after another."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from facereduce.jobs.library.status import count_groups
from facereduce.jobs.review import ordering, queues, tiles
from facereduce.jobs.review.views.shared import Answer, after, library, parsed, reading, saved, shown

views = Blueprint("groups", __name__)


@views.get("/groups")
def groups() -> str:
    with reading() as store:
        return render_template(
            "groups.html",
            page=queues.groups(store, queues.GROUPS_ON_A_PAGE, after(int, int)),
            count=count_groups(store),
        )


@views.get("/groups/next")
def next_group() -> Response:
    with reading() as store:
        following = queues.groups(store, 1, after(int, int)).items
    return redirect(url_for(".group", number=following[0].number) if following else url_for("faces.home"))


@views.get("/groups/<int:number>")
def group(number: int) -> str:
    with reading() as store:
        photos, page = queues.photos_in_group(store, number), tiles.in_group(store, number, tiles.PAGE, after(int, int))
        return render_template(
            "group.html",
            group=queues.Group(number, photos, ordering.typical_first(store, page.items) if photos else []),
            page=page,
        )


@views.post("/groups/<int:number>/ignore")
def ignore(number: int) -> Answer:
    return saved(library().ignore_group(number, parsed(int, request.form["last_action"]), shown("left_out")))


@views.get("/groups/none")
def ungrouped() -> str:
    with reading() as store:
        return render_template("ungrouped.html", page=tiles.ungrouped(store, tiles.PAGE, after(int)))
