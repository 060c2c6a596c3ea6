"""Finding people by a part of their name, and offering the likeliest for some faces."""

from math import inf
from typing import NamedTuple
from unicodedata import combining, normalize

import numpy as np

from facereduce.jobs.library.finding import Person, people
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.review.ordering import vectors_of
from facereduce.jobs.review.tiles import Tile
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.suggestions import stored_looks, stored_rule


class Offer(NamedTuple):
    person: Person
    is_likely: bool


def names_offered(store: Store, typed: str, tiles: list[Tile], most: int) -> list[Offer]:
    """The people whose name contains each word that was typed.

    Those in which a word begins so come first, and among them those most like these faces.
    """
    cosines: dict[int, float] = {}
    rule, looks, (_, vectors) = stored_rule(store.catalogue), stored_looks(store.catalogue), vectors_of(store, tiles)
    if looks and len(vectors):
        to_looks = rule.centred(np.stack([look.confirmed for look in looks])) @ rule.centred(vectors.mean(axis=0))
        cosines = {looks[at].person: to_looks[at] for at in np.argsort(to_looks)}
    start = f" {_without_accents(typed)}"

    def rank(person: Person) -> tuple[bool, float]:
        return start not in f" {_without_accents(person.name)}", -cosines.get(person.id, -inf)

    found = sorted(people_called(store, typed), key=rank)
    return [Offer(person, bool(cosines.get(person.id, -inf) >= rule.plain_threshold)) for person in found[:most]]


def people_called(store: Store, typed: str) -> list[Person]:
    words = _without_accents(typed).split()
    return [each for each in people(store) if all(word in _without_accents(each.name) for word in words)]


def _without_accents(text: str) -> str:
    return "".join(each for each in normalize("NFD", whole_name(text)) if not combining(each))
