"""Putting the faces that need a closer look together."""

import numpy as np

from facereduce.jobs.review.tiles import Tile
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.suggestions import stored_rule
from facereduce.models.people.packing import unpack

DOUBTFUL_WITHIN = 0.1  # of the threshold


def doubtful_below(store: Store) -> float:
    rule = stored_rule(store.catalogue)
    return (rule.threshold or rule.plain_threshold) + DOUBTFUL_WITHIN


def typical_first(store: Store, tiles: list[Tile]) -> list[Tile]:
    """So that those which do not belong stand together at the end, before any that have no embedding."""
    known, vectors = vectors_of(store, tiles)
    if not known:
        return tiles
    # The mean of two people's faces would lie between them, so only the half around the most typical face counts.
    to_leader = vectors @ vectors[np.argmax(vectors @ vectors.sum(axis=0))]
    cosines = vectors @ vectors[to_leader >= np.median(to_leader)].sum(axis=0)
    return [known[at] for at in np.argsort(-cosines, kind="stable")] + [tile for tile in tiles if tile.id < 0]


def vectors_of(store: Store, tiles: list[Tile]) -> tuple[list[Tile], np.ndarray]:
    """Those that have an embedding, and theirs [faces, length]."""
    known = [tile for tile in tiles if tile.id >= 0]
    return known, unpack(store.catalogue.vectors_of([tile.id for tile in known]))
