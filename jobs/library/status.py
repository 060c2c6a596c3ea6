"""How a library stands, in numbers and in words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from facereduce.jobs.store.roots import roots_in
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.updating import is_being_updated
from facereduce.toolkit import Location

MOST_LISTED = 5


class Counts(NamedTuple):
    photos: int  # that are there, copies too
    copies: int
    errors: int
    absent: int
    faces: int


def count_photos(store: Store) -> Counts:
    """As the last update left them."""
    catalogue = store.catalogue
    if counts := catalogue.setting("counts"):
        return Counts(*counts)
    here = """SELECT count(photo), count(DISTINCT picture), count(error)
        FROM places_here LEFT JOIN photos ON photos.id = photo"""
    photos, pictures, errors = catalogue.rows(here)[0]
    absent = catalogue.value(
        """SELECT count(DISTINCT photo) FROM files CROSS JOIN places ON file = files.id
        WHERE NOT is_here AND NOT EXISTS (SELECT 1 FROM places_here AS other WHERE other.photo = places.photo)"""
    )
    faces = catalogue.value("SELECT count(*) FROM faces")
    return Counts(photos, photos - pictures, errors, absent, faces)


def status_of(store: Store) -> dict[str, Any]:
    catalogue = store.catalogue
    is_unfinished = (
        catalogue.setting("is_unfinished")
        or not catalogue.setting("counts")
        or catalogue.value("SELECT 1 FROM files WHERE state = 'waiting' AND is_here")
    )
    confirmed, suggested = catalogue.rows(
        "SELECT total(confirmed), total(photos - confirmed) FROM tallies WHERE owner > 0"
    )[0]
    groups = catalogue.value("SELECT count(*) FROM tallies WHERE owner < 0 AND photos > 1 AND NOT is_ignored")
    roots = [root.location for root in roots_in(store.decisions).values()]
    return {
        "job": "Library",
        "state": "running" if is_being_updated(store.folder) else "abandoned" if is_unfinished else "finished",
        **count_photos(store)._asdict(),
        "people": len(store.decisions.names()),
        "confirmed": int(confirmed),
        "suggested": int(suggested),
        "groups": groups,
        "roots": list(map(str, roots)),
        "unreachable": [str(each) for each in roots if not each.stat() and each.seems_unmounted()],
        "damage": catalogue.column("SELECT damage FROM files WHERE damage IS NOT NULL AND is_here"),
    }


def of(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def status_lines(status: dict[str, Any], library: Location) -> Iterator[str]:
    if status["state"] != "finished":
        yield (
            "An update is running."
            if status["state"] == "running"
            else "Its last update did not finish. Run `facereduce library update`."
        )
    yield (
        f"{library} has {of(status['photos'], 'photo')}, of which {of(status['copies'], 'is a copy', 'are copies')}, "
        f"and {of(status['people'], 'person', 'people')}, with {of(status['confirmed'], 'confirmed face')}."
    )
    yield from (
        f"{root} is empty or cannot be reached. Its photos keep their names for when it is back."
        for root in status["unreachable"]
    )
    yield from status["damage"][:MOST_LISTED]
    if status["errors"]:
        yield f"{of(status['errors'], 'file')} could not be read. `facereduce cat` gives each a row with its `error`."
    if status["suggested"] or status["groups"]:
        yield (
            f"Waiting for review: {of(status['suggested'], 'suggested name')}, and {of(status['groups'], 'group')} "
            "with no name. `facereduce library people` lists them."
        )


def changes_in_words(changes: dict[str, int]) -> str:
    words = {
        "photos": "photo",
        "faces": "face",
        "confirmed": "confirmed name",
        "suggested": "suggested name",
        "groups": "group",
    }
    said = [
        f"{of(abs(changes[key]), word)} {'more' if changes[key] > 0 else 'fewer'}"
        for key, word in words.items()
        if changes[key]
    ]
    return f"Changed: {', '.join(said)}." if said else "No photo or name was added."
