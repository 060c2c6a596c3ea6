"""The files that a library cannot read or reach, each with the reason."""

from collections.abc import Iterator
from typing import NamedTuple

from facereduce.jobs.library.listing import files_where
from facereduce.jobs.library.status import unreachable_roots
from facereduce.jobs.review.paging import Key, Page
from facereduce.jobs.store.catalogue import is_here
from facereduce.jobs.store.rows import Place, places_where
from facereduce.jobs.store.store import Store

ROWS_ON_A_PAGE = 200
FIRST = (0,)


class Problem(NamedTuple):
    id: int
    path: str
    reason: str


def failed(store: Store, after: Key) -> Page[Problem]:
    found = places_where(
        store, "is_here AND error IS NOT NULL AND places.id > ? ORDER BY places.id", *after or FIRST, at_once=50
    )
    return _page(Problem(place.id, place.path, place.error or "") for some in found for place in some)


def damaged(store: Store, after: Key) -> Page[Problem]:
    query = "SELECT id, damage FROM files WHERE damage IS NOT NULL AND is_here AND id > ? ORDER BY id"
    return _page(
        Problem(id, str(file.location), damage)
        for id, damage in store.catalogue.execute(query, after or FIRST)
        for file in files_where(store, "files.id = ?", id).values()
    )


def absent(store: Store, after: Key) -> Page[Problem]:
    """Photos of which no copy was there at the last update."""
    condition = f"NOT is_here AND photo IS NOT NULL AND NOT {is_here('photos.id')} AND places.id > ? ORDER BY places.id"
    away = tuple(unreachable_roots(store))

    def reason(place: Place) -> str:
        is_away = any(f"{place.source}/".startswith(f"{root.rstrip('/')}/") for root in away)
        return "its disk or folder cannot be reached" if is_away else "it was not there at the last update"

    found = places_where(store, condition, *after or FIRST, at_once=50)
    return _page(Problem(place.id, place.path, reason(place)) for some in found for place in some)


def _page(problems: Iterator[Problem]) -> Page[Problem]:
    return Page.of(problems, ROWS_ON_A_PAGE, lambda problem: (problem.id,))
