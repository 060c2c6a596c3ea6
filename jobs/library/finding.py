"""Looking people, photos and faces up in the catalogue. Each costs what it finds, whatever the library's size."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.duplicates.keeping import is_in_a_bin
from facereduce.jobs.results.names import fold
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.rows import Place, places_where
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Face, Kind
from facereduce.models.images.orientation import contents_of
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import Location, is_photo, photo_digest, printable

MOST_SHOWN = 8  # of a photo's faces


def people(store: Store, only: int | None = None) -> list[dict[str, Any]]:
    query = "SELECT owner, photos, confirmed FROM tallies WHERE owner BETWEEN ? AND ?"
    tallies = {person: counts for person, *counts in store.catalogue.rows(query, only or 1, only or 1 << 62)}
    named: list[Any] = [
        (name, *tallies.get(id, (0, 0))) for id, name in store.decisions.names().items() if only in (None, id)
    ]
    return [
        {"name": name, "group": None, "photos": photos, "confirmed": confirmed, "suggested": photos - confirmed}
        for name, photos, confirmed in sorted(named, key=lambda each: (-each[1], each[0]))
    ]


def groups(store: Store) -> list[dict[str, Any]]:
    query = "SELECT -owner, photos FROM tallies WHERE owner < 0 AND photos > 1 AND NOT is_ignored ORDER BY 2 DESC, 1"
    rows = store.catalogue.rows(query)
    return [{"name": None, "group": group, "photos": photos, "confirmed": 0, "suggested": 0} for group, photos in rows]


def owner_of(store: Store, group: int) -> int:
    if not 0 < group < 1 << 62 or not store.catalogue.value("SELECT 1 FROM tallies WHERE owner = ?", -group):
        raise FacereduceError(f"there is no group {group} without a name. `facereduce library people` lists them.")
    return -group


def photos_with(store: Store, owners: Sequence[int], date: str | None, folder: str | None) -> list[Place]:
    """An owner is a person, or minus a group's number. A face counts for all the copies of its photo."""
    conditions, of_owner = (
        ["is_here", "photo IS NOT NULL"],
        "SELECT picture FROM faces JOIN photos ON photos.id = photo WHERE owner = ?",
    )
    if owners:
        conditions.append(
            f"photo IN (SELECT id FROM photos WHERE picture IN ({' INTERSECT '.join([of_owner] * len(owners))}))"
        )
    if date:
        conditions.append("taken LIKE ?")
    best: dict[int | None, Place] = {}
    for places in places_where(store, " AND ".join(conditions), *owners, *[f"{date}%"] * bool(date)):
        for place in places:
            if not folder or fold(folder) in fold(f"{posixpath.dirname(place.path)}/"):
                best[place.picture] = min(place, best.get(place.picture, place), key=_rank_among_copies)
    return sorted(best.values(), key=lambda place: (not place.taken, place.taken, place.path))


def _rank_among_copies(place: Place) -> tuple[Any, ...]:
    """Without reading them, as `dedup-images` does. Backups and names such as `a copy.jpg` make a path longer."""
    return (
        is_in_a_bin(place.path),
        -(place.width or 0),
        not place.taken,
        not place.is_loose,
        len(place.path),
        place.path,
    )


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
    query = "SELECT photo, digest, width, height, x1, y1, x2, y2 FROM faces JOIN photos ON photos.id = photo"
    rows = store.catalogue.rows(f"{query} WHERE {condition}", *parameters)
    places = places_where(store, f"photo IN {JSON_LIST} ORDER BY is_here", json_list({row[0] for row in rows}))
    paths = {place.photo: place.path for some in places for place in some}
    return [Face(digest, paths.get(photo, ""), *rest) for photo, digest, *rest in rows]


def _place_of(store: Store, photo: str) -> Place:
    """By its content if it is a file, and else by its id or by its path, which may lead into an archive."""
    location = Location.parse(photo)
    if location.stat() and is_photo(location.name, location.read(64)):
        digests = json_list(map(photo_digest, contents_of(location.read())))
        found = [
            place
            for some in places_where(store, f"digest IN {JSON_LIST} ORDER BY NOT is_here", digests)
            for place in some
        ]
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
