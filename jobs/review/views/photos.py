"""Finding photos, and one photo with all its faces."""

from flask import Blueprint, abort, render_template, request, url_for
from werkzeug import Response

from facereduce.jobs.library.album import zipped_photos
from facereduce.jobs.library.photo_search import PhotoSearch, key_in_search
from facereduce.jobs.review import duplicates, name_search, tiles
from facereduce.jobs.review.paging import Page
from facereduce.jobs.review.probes import Found
from facereduce.jobs.review.views.shared import Answer, after, library, parsed, reading, saved, services
from facereduce.jobs.store.rows import places_of
from facereduce.jobs.store.store import Store
from facereduce.models.images.regions import Area

MOST_UPLOAD_BYTES = 100_000_000
PHOTOS_ON_A_PAGE = 60
views = Blueprint("photos", __name__)


@views.get("/photos")
def photos() -> str:
    with reading() as store:
        search, names = _search(store), store.decisions.names()
        found = search.after(after(str, int, int), at_once=PHOTOS_ON_A_PAGE + 1)
        return render_template(
            "photos.html",
            page=Page.of(found, PHOTOS_ON_A_PAGE, key_in_search),
            count=search.count(),
            people={id: names[id] for id in _people(store)},
            probe=_probe(),
            **_typed_filters(),
            most_bytes=MOST_UPLOAD_BYTES,
        )


@views.get("/photos.zip")
def download() -> Response:
    with reading() as store:
        places = _search(store).all()
    headers = {"Content-Disposition": "attachment; filename=photos.zip"}
    return Response(zipped_photos(places), mimetype="application/zip", headers=headers)


@views.post("/photos/like")
def like() -> Answer:
    """The body is the photo."""
    with reading() as store:
        id = services().probes.add(store, request.get_data(), request.args.get("name", "the photo"))
    return {"go": url_for(".photos", like=id)}


@views.get("/photos/<digest>")
def photo(digest: str) -> str:
    with reading() as store:
        if not (found := places_of(store, digest)):
            abort(404, "The library has no such photo.")
        return render_template(
            "photo.html",
            place=found[0],
            copies=duplicates.copies_of(store, found[0].picture or 0),
            faces=tiles.in_photo(store, digest),
            names=store.decisions.names(),
            area_of=Area.of_box,
        )


@views.post("/photos/<digest>/box")
def draw(digest: str) -> Answer:
    if len(shares := [parsed(float, edge) for edge in request.form["box"].split(",")]) != 4:
        abort(400, "A box has four edges.")
    return saved(library().name_box(digest, shares, request.form["name"]), waits=True)


def _search(store: Store) -> PhotoSearch:
    return PhotoSearch(store, _people(store), among=probe.digests if (probe := _probe()) else None, **_typed_filters())


def _typed_filters() -> dict[str, str]:
    return {name: request.args.get(name, "").strip() for name in ("date", "folder")}


def _people(store: Store) -> list[int]:
    """By their ids, and by a `name` that has just been typed."""
    decisions = store.decisions
    ids = [decisions.now(parsed(int, id)) for id in request.args.getlist("with")]
    if not decisions.names().keys() >= set(ids):
        abort(404, "One of these people has been forgotten, or their naming taken back.")
    if name := request.args.get("name", "").strip():
        called = name_search.people_called(store, name)
        ids.append(called[0].id if len(called) == 1 else decisions.person(name))
    return list(dict.fromkeys(ids))


def _probe() -> Found | None:
    return services().probes.get(request.args["like"]) if "like" in request.args else None
