"""How a library stands."""

from typing import Any, NamedTuple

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


def status_of(store: Store) -> dict[str, Any]:
    catalogue = store.catalogue
    confirmed, suggested = catalogue.rows(
        "SELECT total(confirmed), total(photos - confirmed) FROM tallies WHERE owner > 0"
    )[0]
    groups = catalogue.value("SELECT count(*) FROM tallies WHERE owner < 0 AND photos > 1 AND NOT is_ignored")
    roots = [root.location for root in roots_in(store.decisions).values()]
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
        "groups": groups,
        "roots": list(map(str, roots)),
        "unreachable": [str(each) for each in roots if not each.stat() and each.seems_unmounted()],
        "damage": catalogue.damage(),
    }
