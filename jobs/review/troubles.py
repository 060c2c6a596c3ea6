"""A library's copies, and the files that it cannot read or reach, each with the reason."""

from collections.abc import Iterator
from typing import NamedTuple

from facereduce.jobs.library.listing import files_where
from facereduce.jobs.library.photo_search import rank_among_copies
from facereduce.jobs.library.status import unreachable_roots
from facereduce.jobs.review.paging import Key, Page
from facereduce.jobs.store.catalogue import is_here
from facereduce.jobs.store.rows import Place, places_where
from facereduce.jobs.store.store import Store

ROWS_ON_A_PAGE, SETS_ON_A_PAGE = 200, 30
FIRST = (0,)


class Trouble(NamedTuple):
    id: int
    path: str
    reason: str


class Copies(NamedTuple):
    best: Place
    others: list[tuple[Place, str]]


def failed(store: Store, after: Key) -> Page[Trouble]:
    found = places_where(
        store, "is_here AND error IS NOT NULL AND places.id > ? ORDER BY places.id", *after or FIRST, at_once=50
    )
    return _page(Trouble(place.id, place.path, place.error or "") for some in found for place in some)


def damaged(store: Store, after: Key) -> Page[Trouble]:
    query = "SELECT id, damage FROM files WHERE damage IS NOT NULL AND is_here AND id > ? ORDER BY id"
    return _page(
        Trouble(id, str(file.location), damage)
        for id, damage in store.catalogue.execute(query, after or FIRST)
        for file in files_where(store, "files.id = ?", id).values()
    )


def absent(store: Store, after: Key) -> Page[Trouble]:
    """Photos of which no copy was there at the last update."""
    condition = f"NOT is_here AND photo IS NOT NULL AND NOT {is_here('photos.id')} AND places.id > ? ORDER BY places.id"
    away = tuple(unreachable_roots(store))

    def reason(place: Place) -> str:
        is_away = any(f"{place.source}/".startswith(f"{root.rstrip('/')}/") for root in away)
        return "its disk or folder cannot be reached" if is_away else "it was not there at the last update"

    found = places_where(store, condition, *after or FIRST, at_once=50)
    return _page(Trouble(place.id, place.path, reason(place)) for some in found for place in some)


def copies(store: Store, after: Key) -> Page[Copies]:
    query = """SELECT picture FROM photos CROSS JOIN places_here ON photo = photos.id
        WHERE picture > ? GROUP BY picture HAVING count(*) > 1 ORDER BY picture"""
    sets = (copies_of(store, picture) for (picture,) in store.catalogue.execute(query, after or FIRST))
    return Page.of(filter(None, sets), SETS_ON_A_PAGE, lambda each: (each.best.picture,))


def copies_of(store: Store, picture: int) -> Copies | None:
    found = places_where(store, "is_here AND photo IN (SELECT id FROM photos WHERE picture = ?)", picture)
    if not (places := sorted((place for some in found for place in some), key=rank_among_copies)):
        return None
    return Copies(places[0], [(place, _how_it_differs(place, places[0])) for place in places[1:]])


def _how_it_differs(copy: Place, best: Place) -> str:
    if copy.digest == best.digest:
        return "the same file"
    return "the same picture, saved again" if copy.width == best.width else "the same picture in another size"


def _page(troubles: Iterator[Trouble]) -> Page[Trouble]:
    return Page.of(troubles, ROWS_ON_A_PAGE, lambda trouble: (trouble.id,))
