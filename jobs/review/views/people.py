"""Keeping people right: finding, renaming, merging, splitting and forgetting them."""

from math import inf

from flask import Blueprint, abort, redirect, render_template, request, url_for

from facereduce.jobs.library import finding
from facereduce.jobs.review import name_search, ordering, tiles
from facereduce.jobs.review.look_alikes import look_alikes
from facereduce.jobs.review.paging import Page
from facereduce.jobs.review.views.shared import Answer, after, library, reading, saved, services
from facereduce.jobs.store.store import Store

PEOPLE_ON_A_PAGE, PAIRS_ON_A_PAGE, FACES_TO_COMPARE, SAMPLE = 120, 15, 12, 6
views = Blueprint("people", __name__)


@views.get("/people")
def people() -> str:
    def key(person: finding.Person) -> tuple[int, int]:
        return -person.photos, person.id

    start = after(int, int)
    with reading() as store:
        found = sorted(name_search.people_called(store, request.args.get("q", "")), key=key)
        page = Page.of((each for each in found if key(each) > start), PEOPLE_ON_A_PAGE, key)
        return render_template(
            "people.html",
            page=page,
            count=len(found),
            portraits={person.id: tiles.sample(store, person.id, 1) for person in page.items},
            look_alikes=0 if request.args else len(look_alikes(store)),
        )


@views.get("/people/alike")
def alike() -> str:
    start = after(float, int, int) or (inf,)
    with reading() as store:
        page = Page.of((each for each in look_alikes(store) if each < start), PAIRS_ON_A_PAGE, tuple)
        everyone = {person.id: person for person in finding.people(store)}
        pairs = [[(everyone[id], tiles.sample(store, id, SAMPLE)) for id in pair] for _, *pair in page.items]
        return render_template("look_alikes.html", page=page, pairs=pairs)


@views.get("/people/<int:id>")
def person(id: int) -> str:
    with reading() as store:
        return render_template(
            "person.html",
            person=_person(store, id),
            confirmed=tiles.confirmed(store, id, FACES_TO_COMPARE).items,
            page=tiles.suggested(store, id, tiles.PAGE, after(float, int)),
            doubtful_below=ordering.doubtful_below(store),
        )


@views.get("/people/<int:id>/confirmed")
def confirmed(id: int) -> str:
    with reading() as store:
        person, page = _person(store, id), tiles.confirmed(store, id, tiles.PAGE, after(int))
        return render_template(
            "confirmed.html", person=person, page=page, faces=ordering.typical_first(store, page.items)
        )


@views.post("/people/<int:id>/rename")
def rename(id: int) -> Answer:
    return saved(library().rename_person(id, request.form["name"]), waits=True)


@views.post("/people/<int:id>/merge/<int:into>")
def merge(id: int, into: int) -> Answer:
    return saved(library().merge(id, into), waits=True)


@views.post("/people/<int:id>/differs/<int:other>")
def tell_apart(id: int, other: int) -> Answer:
    return saved(library().tell_apart(id, other))


@views.get("/people/<int:id>/forget")
def forgetting(id: int) -> str:
    with reading() as store:
        person, faces = _person(store, id), tiles.sample(store, id, FACES_TO_COMPARE)
    sections, digest = library().preview_forgetting(person.name)
    return render_template("forget.html", person=person, faces=faces, sections=sections, digest=digest)


@views.post("/people/<int:id>/forget")
def forget(id: int) -> Answer:
    sections = library().forget_as_shown(id, request.form["digest"])
    services().probes.clear()
    return {"page": render_template("forgotten.html", sections=sections)}


def _person(store: Store, id: int) -> finding.Person:
    """The address of someone who was renamed or merged leads on to who they are now."""
    if (now := store.decisions.now(id)) != id:
        abort(redirect(url_for(request.endpoint or "", id=now)))
    if not (found := finding.people(store, id) if id else None):
        abort(404, "Nobody is at this address. They may have been forgotten, or their naming taken back.")
    return found[0]
