"""What embeddings can tell a reviewer: who a face may be, which do not belong, and which two people may be one."""

from math import inf
from typing import NamedTuple
from unicodedata import combining, normalize

import numpy as np

from facereduce.jobs.library.finding import Person, people
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.review.tiles import Tile
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.suggestions import stored_looks, stored_rule
from facereduce.models.people.packing import unpack

DOUBTFUL_WITHIN = 0.1  # of the threshold
LOOKS_AT_ONCE = 512
SHARE_OF_PHOTOS = 0.05  # in which two people may be together, as in a mirror or a collage, and still be one


class Offer(NamedTuple):
    person: Person
    is_likely: bool


def doubtful_below(store: Store) -> float:
    rule = stored_rule(store.catalogue)
    return (rule.threshold or rule.plain_threshold) + DOUBTFUL_WITHIN


def typical_first(store: Store, tiles: list[Tile]) -> list[Tile]:
    """So that those which do not belong stand together at the end, before any that have no embedding."""
    known, vectors = _vectors(store, tiles)
    if not known:
        return tiles
    # The mean of two people's faces would lie between them, so only the half around the most typical face counts.
    to_leader = vectors @ vectors[np.argmax(vectors @ vectors.sum(axis=0))]
    cosines = vectors @ vectors[to_leader >= np.median(to_leader)].sum(axis=0)
    return [known[at] for at in np.argsort(-cosines, kind="stable")] + [tile for tile in tiles if tile.id < 0]


def names_offered(store: Store, typed: str, tiles: list[Tile], most: int) -> list[Offer]:
    """The people whose name holds each word that was typed. Those most like these faces come first."""
    cosines: dict[int, float] = {}
    rule, looks, (_, vectors) = stored_rule(store.catalogue), stored_looks(store.catalogue), _vectors(store, tiles)
    if looks and len(vectors):
        to_looks = rule.centred(np.stack([look.confirmed for look in looks])) @ rule.centred(vectors.mean(axis=0))
        cosines = {looks[at].person: to_looks[at] for at in np.argsort(to_looks)}
    found = sorted(people_called(store, typed), key=lambda person: -cosines.get(person.id, -inf))
    return [Offer(person, bool(cosines.get(person.id, -inf) >= rule.plain_threshold)) for person in found[:most]]


def people_called(store: Store, typed: str) -> list[Person]:
    words = _without_accents(typed).split()
    return [each for each in people(store) if all(word in _without_accents(each.name) for word in words)]


def _without_accents(text: str) -> str:
    return "".join(each for each in normalize("NFD", whole_name(text)) if not combining(each))


def look_alikes(store: Store) -> list[tuple[float, int, int]]:
    """A cosine and two people, the likest first. Any who were told apart, or are often together, are left out."""
    rule, looks, decisions = stored_rule(store.catalogue), stored_looks(store.catalogue), store.decisions
    if not looks:
        return []
    means = rule.centred(np.stack([look.confirmed for look in looks]))  # [looks, length]
    best: dict[tuple[int, int], float] = {}
    for start in range(0, len(looks), LOOKS_AT_ONCE):
        cosines = means[start : start + LOOKS_AT_ONCE] @ means.T
        for row, column in zip(*np.nonzero(cosines >= rule.plain_threshold), strict=True):
            if (pair := (looks[start + row].person, looks[column].person))[0] < pair[1]:
                best[pair] = max(best.get(pair, 0), round(float(cosines[row, column]), 3))
    now, names = decisions.successors(), decisions.names()
    told_apart = [
        {now.get(each, each) for each in pair} for pair in decisions.rows("SELECT person, other FROM differences")
    ]
    pairs = (pair for pair in best if names.keys() >= set(pair) and set(pair) not in told_apart)
    return sorted(((best[pair], *pair) for pair in pairs if not _are_often_together(store, *pair)), reverse=True)


def _are_often_together(store: Store, person: int, other: int) -> bool:
    tallies = "SELECT owner, photos FROM tallies WHERE owner IN (?, ?) ORDER BY photos"
    if len(counts := store.catalogue.rows(tallies, person, other)) < 2:
        return False
    (rarer, photos), (commoner, _) = counts
    query = """SELECT count(*) FROM faces AS one WHERE owner = ? AND verdict = 'is'
        AND EXISTS (SELECT 1 FROM faces WHERE owner = ? AND photo = one.photo AND verdict = 'is')"""
    return store.catalogue.value(query, rarer, commoner) > SHARE_OF_PHOTOS * photos


def _vectors(store: Store, tiles: list[Tile]) -> tuple[list[Tile], np.ndarray]:
    known = [tile for tile in tiles if tile.id >= 0]
    return known, unpack(store.catalogue.vectors_of([tile.id for tile in known]))
