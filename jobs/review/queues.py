"""What waits for review: people with suggestions, and groups with no name. Both come largest first."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from facereduce.jobs.library.finding import Person, people
from facereduce.jobs.review import tiles
from facereduce.jobs.review.paging import Key, Page
from facereduce.jobs.review.tiles import PAGE, Tile
from facereduce.jobs.store.catalogue import IS_OPEN_GROUP
from facereduce.jobs.store.store import Store

FROM_THE_TOP = inf, 0
MOST_PEOPLE, MOST_OF_EACH, CONFIRMED_BESIDE = 40, 100, 4  # on a page that has several people
GROUPS_ON_A_PAGE, FACES_ON_A_CARD = 48, 4


class Suggestions(NamedTuple):
    person: Person
    confirmed: list[Tile]
    suggested: Page[Tile]


class Group(NamedTuple):
    number: int
    photos: int
    faces: list[Tile]

    @property
    def key(self) -> Key:
        return self.photos, -self.number


def suggestions(store: Store, after: Key = ()) -> Page[Suggestions]:
    """As many people as fill a page."""
    waiting = [each for each in people(store) if each.suggested and _key(each) < (after or FROM_THE_TOP)]
    shown: list[Suggestions] = []
    room = PAGE
    for person in sorted(waiting, key=_key, reverse=True):
        if len(shown) == MOST_PEOPLE or room < min(person.suggested, MOST_OF_EACH):
            return Page(shown, _key(shown[-1].person))
        if (page := tiles.suggested(store, person.id, min(room, MOST_OF_EACH))).items:
            shown.append(Suggestions(person, tiles.confirmed(store, person.id, CONFIRMED_BESIDE).items, page))
            room -= len(page.items)
    return Page(shown, None)


def _key(person: Person) -> Key:
    return person.suggested, -person.id


def groups(store: Store, size: int, after: Key = ()) -> Page[Group]:
    def with_faces() -> Iterator[Group]:
        query = f"""SELECT -owner, photos FROM tallies INDEXED BY open_groups
            WHERE {IS_OPEN_GROUP} AND (photos, owner) < (?, ?) ORDER BY photos DESC, owner DESC"""
        for number, photos in store.catalogue.execute(query, after or FROM_THE_TOP):
            if faces := tiles.in_group(store, number, FACES_ON_A_CARD).items:
                yield Group(number, photos, faces)

    return Page.of(with_faces(), size, lambda group: group.key)


def photos_in_group(store: Store, number: int) -> int:
    return store.catalogue.value("SELECT photos FROM tallies WHERE owner = ? AND NOT is_ignored", -number) or 0
