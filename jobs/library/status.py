"""How a library stands."""

from typing import Any, NamedTuple

from facereduce.jobs.store.catalogue import IS_OPEN_GROUP
from facereduce.jobs.store.roots import roots_in
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.updating import is_being_updated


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


def count_groups(store: Store) -> int:
    return store.catalogue.value(f"SELECT count(*) FROM tallies INDEXED BY open_groups WHERE {IS_OPEN_GROUP}")


def unreachable_roots(store: Store) -> list[str]:
    roots = (root.location for root in roots_in(store.decisions).values())
    return [str(each) for each in roots if not each.stat() and each.seems_unmounted()]


def status_of(store: Store) -> dict[str, Any]:
    catalogue = store.catalogue
    confirmed, suggested = catalogue.rows(
        "SELECT total(confirmed), total(photos - confirmed) FROM tallies WHERE owner > 0"
    )[0]
    return {
        "job": "Library",
        "state": "running"
        if is_being_updated(store.folder)
        else "abandoned"
        if catalogue.is_unfinished()
        else "finished",
        **count_photos(store)._asdict(),
        "people": len(store.decisions.names()),
        "confirmed": int(confirmed),
        "suggested": int(suggested),
        "groups": count_groups(store),
        "roots": [str(root.location) for root in roots_in(store.decisions).values()],
        "unreachable": unreachable_roots(store),
        "damage": catalogue.damage(),
    }
