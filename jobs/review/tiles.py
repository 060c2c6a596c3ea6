"""The faces that a page shows. For a person or a group, a query reads only as many as it gives.

The catalogue follows a decision a moment after it is saved, or when an update lets it. Until then the faces that the
decision is about are left out, so that nobody is asked about them twice.
"""

import zlib
from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from facereduce.jobs.review.paging import Key, Page
from facereduce.jobs.store.catalogue import IS_OPEN_GROUP, is_here
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.placing import yet_to_place
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Kind

PAGE = 200
_TILES = """SELECT faces.id, faces.photo, digest, x1, y1, x2, y2, verdict, person, similarity, jpeg
    FROM faces {index} CROSS JOIN photos ON photos.id = faces.photo LEFT JOIN crops ON crops.face = faces.id"""
_IS_IN_PHOTO = "faces.photo = (SELECT id FROM photos WHERE digest = ?)"
# Of near copies, one stands for all, since a decision holds for the others.
_IS_SHOWN = f"""{is_here("photos.id")} AND NOT EXISTS (
    SELECT 1 FROM photos AS copy CROSS JOIN faces AS twin INDEXED BY faces_by_photo ON twin.photo = copy.id
    WHERE copy.picture = photos.picture AND copy.id < photos.id AND twin.owner IS faces.owner
    AND {is_here("copy.id")})"""


class Tile(NamedTuple):
    id: int
    photo: int
    digest: str
    x1: float
    y1: float
    x2: float
    y2: float
    verdict: str | None
    person: int | None
    similarity: float | None
    jpeg: bytes | None  # unless it has yet to be cut

    @property
    def box(self) -> list[float]:
        return [self.x1, self.y1, self.x2, self.y2]

    @property
    def key(self) -> str:
        return face_key(self.id, self.digest, self.box)


def face_key(id: int, digest: str, box: list[float]) -> str:
    """An id alone could come to mean another face, as in a catalogue that was made again."""
    return f"{id}x{zlib.crc32(f'{digest}{box}'.encode()):08x}"


def id_in(key: str) -> int:
    return int(key.partition("x")[0])


def suggested(store: Store, person: int, size: int, after: Key = ()) -> Page[Tile]:
    """The least certain first."""
    condition = (
        "person = ? AND similarity IS NOT NULL AND (similarity, faces.id) > (?, ?) ORDER BY similarity, faces.id"
    )
    tiles = _up_to_date(store, "faces_suggested", condition, (person, *(after or (-inf, 0))), size)
    return Page.of(tiles, size, lambda tile: (tile.similarity, tile.id))


def confirmed(store: Store, person: int, size: int, after: Key = ()) -> Page[Tile]:
    condition = "person = ? AND verdict = 'is' AND faces.id > ? ORDER BY faces.id"
    tiles = _up_to_date(store, "faces_decided", condition, (person, *(after or [-inf])), size)
    return Page.of(tiles, size, lambda tile: (tile.id,))


def sample(store: Store, person: int, size: int) -> list[Tile]:
    """Someone who is known only from a gallery has no confirmed face."""
    return confirmed(store, person, size).items or suggested(store, person, size).items


def in_group(store: Store, group: int, size: int, after: Key = ()) -> Page[Tile]:
    condition = """person IS NULL AND may_group AND group_number = ? AND (faces.photo, faces.id) > (?, ?)
        ORDER BY faces.photo, faces.id"""
    tiles = _up_to_date(store, "faces_unnamed", condition, (group, *(after or (0, 0))), size)
    return Page.of(tiles, size, lambda tile: (tile.photo, tile.id))


def keys_in_group(store: Store, group: int) -> Iterator[str]:
    after: Key | None = ()
    while after is not None:
        page = in_group(store, group, PAGE, after)
        yield from (tile.key for tile in page.items)
        after = page.next


def ungrouped(store: Store, size: int, after: Key = ()) -> Page[Tile]:
    """Those that could be recognised, were not ignored, and have no name and no group that waits for one."""
    condition = f"""faces.id > ? AND person IS NULL AND coalesce(verdict, 'nobody') = 'nobody' AND NOT EXISTS (
        SELECT 1 FROM tallies WHERE tallies.owner = faces.owner AND {IS_OPEN_GROUP})
        ORDER BY faces.id"""
    return Page.of(_up_to_date(store, None, condition, after or (-1,), size), size, lambda tile: (tile.id,))


def in_photo(store: Store, digest: str) -> list[Tile]:
    """From left to right, each as it was last decided."""
    tiles = _where(store, f"{_IS_IN_PHOTO} ORDER BY x1", digest)
    outcomes = yet_to_place(store.catalogue, store.decisions, [digest])
    decided = (
        tile._replace(verdict=now.kind, person=now.person, similarity=None) if (now := outcomes.get(tile.id)) else tile
        for tile in tiles
    )
    return [tile for tile in decided if tile.verdict != Kind.NO_FACE]


def with_keys(store: Store, keys: Iterable[str]) -> list[Tile]:
    """Those that are still there."""
    wanted = set(keys)
    return [
        tile for tile in _where(store, f"faces.id IN {JSON_LIST}", json_list(map(id_in, wanted))) if tile.key in wanted
    ]


def of_action(store: Store, action: int, size: int) -> list[Tile]:
    query = "SELECT digest, x1, y1 FROM verdicts WHERE action = ? AND original IS NULL LIMIT ?"
    condition = f"{_IS_IN_PHOTO} AND abs(x1 - ?) + abs(y1 - ?) < 1 LIMIT 1"
    return [tile for said in store.decisions.rows(query, action, size) for tile in _where(store, condition, *said)]


def _where(store: Store, condition: str, *parameters: object) -> list[Tile]:
    return list(map(Tile._make, store.catalogue.rows(f"{_TILES.format(index='')} WHERE {condition}", *parameters)))


def _up_to_date(store: Store, index: str | None, condition: str, parameters: Key, size: int) -> Iterator[Tile]:
    """Without those on which the catalogue has yet to place a decision."""
    tiles = _TILES.format(index=f"INDEXED BY {index}" if index else "NOT INDEXED")
    found = store.catalogue.execute(f"{tiles} WHERE {_IS_SHOWN} AND {condition}", parameters)
    while some := list(map(Tile._make, found.fetchmany(size + 1))):
        changing = yet_to_place(store.catalogue, store.decisions, (tile.digest for tile in some))
        yield from (tile for tile in some if tile.id not in changing)
        size = min(2 * size, PAGE)
