"""A library's sets of copies."""

from typing import NamedTuple

from facereduce.jobs.library.photo_search import rank_among_copies
from facereduce.jobs.review.paging import Key, Page
from facereduce.jobs.store.rows import Place, places_where
from facereduce.jobs.store.store import Store

SETS_ON_A_PAGE = 30


class Copies(NamedTuple):
    best: Place
    others: list[tuple[Place, str]]


def copies(store: Store, after: Key) -> Page[Copies]:
    query = """SELECT picture FROM photos CROSS JOIN places_here ON photo = photos.id
        WHERE picture > ? GROUP BY picture HAVING count(*) > 1 ORDER BY picture"""
    sets = (copies_of(store, picture) for (picture,) in store.catalogue.execute(query, after or [0]))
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
