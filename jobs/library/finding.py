"""Looking people, groups and faces up in the catalogue. Each costs what it finds, whatever the library's size."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from facereduce import FacereduceError
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.jobs.store.catalogue import IS_OPEN_GROUP
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.rows import Place, places_of, places_where
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Face, Kind
from facereduce.models.images.orientation import contents_of
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import Location, is_photo, photo_digest, printable

MOST_SHOWN = 8  # of a photo's faces


class Person(NamedTuple):
    id: int
    name: str
    photos: int
    confirmed: int

    @property
    def suggested(self) -> int:
        return self.photos - self.confirmed

    def as_row(self) -> dict[str, Any]:
        counts = {"photos": self.photos, "confirmed": self.confirmed, "suggested": self.suggested}
        return {"name": self.name, "group": None} | counts


def people(store: Store, only: int | None = None) -> list[Person]:
    """Those with the most photos first."""
    query = "SELECT owner, photos, confirmed FROM tallies WHERE owner BETWEEN ? AND ?"
    tallies = {person: counts for person, *counts in store.catalogue.rows(query, only or 1, only or 1 << 62)}
    names = store.decisions.names().items()
    found = (Person(id, name, *tallies.get(id, (0, 0))) for id, name in names if only in (None, id))
    return sorted(found, key=lambda person: (-person.photos, person.name))


def groups(store: Store) -> list[dict[str, Any]]:
    rows = store.catalogue.rows(
        f"SELECT -owner, photos FROM tallies WHERE {IS_OPEN_GROUP} ORDER BY photos DESC, owner DESC"
    )
    return [{"name": None, "group": group, "photos": photos, "confirmed": 0, "suggested": 0} for group, photos in rows]


def owner_of(store: Store, group: int) -> int:
    if not 0 < group < 1 << 62 or not store.catalogue.value("SELECT 1 FROM tallies WHERE owner = ?", -group):
        raise FacereduceError(f"there is no group {group} without a name. `facereduce library people` lists them.")
    return -group


def faces_meant(
    store: Store, group: int | None, photo: Path | None, at: tuple[float, float] | None
) -> list[tuple[Face, int | None]]:
    """Each with its person."""
    if (group is None) == (photo is None) or (photo is None) != (at is None):
        raise FacereduceError("give either --group, or --photo with --at.")
    with store.catalogue.transaction(writes=False):
        if photo is not None and at is not None:
            return [_face_at(store, _place_of(store, os.fspath(photo)), at)]
        owner = owner_of(store, group or 0)
        return [(face, None) for face in faces_where(store, "owner = ?", owner)]


def faces_where(store: Store, condition: str, *parameters: object) -> list[Face]:
    return list(_faces_by_id(store, condition, *parameters).values())


def faces_by_id(store: Store, ids: Iterable[int]) -> dict[int, Face]:
    return _faces_by_id(store, f"faces.id IN {JSON_LIST}", json_list(ids))


def _faces_by_id(store: Store, condition: str, *parameters: object) -> dict[int, Face]:
    query = "SELECT photo, faces.id, digest, width, height, x1, y1, x2, y2 FROM faces JOIN photos ON photos.id = photo"
    rows = store.catalogue.rows(f"{query} WHERE {condition}", *parameters)
    places = places_where(store, f"photo IN {JSON_LIST} ORDER BY is_here", json_list({row[0] for row in rows}))
    paths = {place.photo: place.path for some in places for place in some}
    return {id: Face(digest, paths.get(photo, ""), *rest) for photo, id, digest, *rest in rows}


def _place_of(store: Store, photo: str) -> Place:
    """By its content if it is a file, and else by its id or by its path, which may lead into an archive."""
    location = Location.parse(photo)
    if location.stat() and is_photo(location.name, location.read(64)):
        found = places_of(store, *map(photo_digest, contents_of(location.read())))
        if not found:
            raise FacereduceError(
                f"{location} is not in the library as it is now. Run `facereduce library update` first."
            )
        return next((place for place in found if place.path == str(location)), found[0])
    parts = str(location).split("/")
    keys = json_list(["/".join(parts[start:]) for start in range(len(parts))] + [id := printable(photo)])
    condition = f"""places.id IN (SELECT id FROM places WHERE key IN {JSON_LIST}
        UNION SELECT id FROM places WHERE image_id = ? AND image_id != key)"""
    for places in places_where(store, f"{condition} ORDER BY NOT is_here", keys, id):
        for place in (each for each in places if each.path == str(location) or each.image_id == id):
            if place.error:
                raise FacereduceError(f"{place.path} could not be read: {place.error}")
            return place
    raise FacereduceError(f"the library has no photo {photo}. Give its path, or its image_id.")


def _face_at(store: Store, place: Place, at: tuple[float, float]) -> tuple[Face, int | None]:
    rows = store.catalogue.rows("SELECT verdict, person, x1, y1, x2, y2 FROM faces WHERE photo = ?", place.photo)
    boxes = [box for _, _, *box in rows]
    for _, number in Spots([Spot("", place.digest, *at)]).in_photo("", place.digest, boxes):
        if rows[number][0] == Kind.FORGOTTEN:
            raise FacereduceError(f"the face at {at[0]:g}, {at[1]:g} in {place.path} has been forgotten.")
        return place.face(boxes[number]), rows[number][1]
    centres = " ".join(
        f"{(left + right) / 2:.0f},{(top + bottom) / 2:.0f}" for left, top, right, bottom in boxes[:MOST_SHOWN]
    )
    raise FacereduceError(
        f"no face is at {at[0]:g}, {at[1]:g} in {place.path}. "
        + (f"Its faces are at {centres}" if boxes else "It has none.")
    )
