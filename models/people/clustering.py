"""Embeddings to people: nearest neighbours propose merges, and average linkage decides them.

Linking every close pair would not do. Among a million faces, chance resemblances chain everyone together.
"""

from collections.abc import Iterator
from math import sqrt

import faiss
import numpy as np

NEIGHBOURS = 8
EXACT_UP_TO = 20_000  # faces; more are searched through an inverted file
PROBES = 4
ROWS_AT_ONCE = 16_384


def cluster(vectors: np.ndarray, photo: np.ndarray, threshold: float) -> np.ndarray:
    """A label for each unit vector [N, length], which may be float16. The vectors are used up as scratch."""
    first, second, cosine = _close_pairs(vectors, threshold)
    apart = photo[first] != photo[second]  # two faces in one photo are two people
    order = np.flatnonzero(apart)[np.argsort(-cosine[apart], kind="stable")]
    parent, size = list(range(len(vectors))), [1] * len(vectors)

    def root(face: int) -> int:
        while parent[face] != face:
            parent[face] = parent[parent[face]]
            face = parent[face]
        return face

    for start in range(0, len(order), ROWS_AT_ONCE):
        pairs = order[start : start + ROWS_AT_ONCE]
        for one, other in zip(map(root, first[pairs].tolist()), map(root, second[pairs].tolist()), strict=True):
            if one != other:
                # A root holds its group's mean, and the product of two means is the mean cosine between them.
                mine, theirs = vectors[one].astype(np.float32), vectors[other].astype(np.float32)
                if mine @ theirs >= threshold:
                    vectors[one] = (mine * size[one] + theirs * size[other]) / (size[one] + size[other])
                    parent[other], size[one] = one, size[one] + size[other]
    return np.array([root(face) for face in range(len(vectors))], np.int64)


def _close_pairs(vectors: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    for members, visitors in _cells(vectors):
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors[members].astype(np.float32))
        for start in range(0, len(visitors), ROWS_AT_ONCE):
            queries = visitors[start : start + ROWS_AT_ONCE]
            cosines, nearest = index.search(vectors[queries].astype(np.float32), NEIGHBOURS + 1)
            row, column = np.nonzero((cosines >= threshold) & (nearest >= 0))
            found.append((queries[row], members[nearest[row, column]], cosines[row, column]))
    first, second, cosine = map(np.concatenate, zip(*found, strict=True))
    return first, second, cosine


def _cells(vectors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each k-means cell, the faces in it and the faces that are near enough to search it.

    Searching cell by cell makes it a matrix product, ten times as fast as `IndexIVF`'s query by query.
    """
    everyone = np.arange(len(vectors), dtype=np.int32)
    if len(vectors) <= EXACT_UP_TO:
        yield from [(everyone, everyone)] if len(vectors) else []
        return
    count = int(1.5 * sqrt(len(vectors)))
    means = faiss.Kmeans(vectors.shape[1], count, niter=6, spherical=True, seed=0, min_points_per_centroid=1)
    means.train(vectors[:: max(1, len(vectors) // (30 * count))].astype(np.float32))
    chunks = (vectors[at : at + ROWS_AT_ONCE].astype(np.float32) for at in range(0, len(vectors), ROWS_AT_ONCE))
    cells = np.concatenate([means.index.search(chunk, PROBES)[1] for chunk in chunks]).ravel()
    order = np.argsort(cells, kind="stable").astype(np.int32)
    for visits in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(members := visits[visits % PROBES == 0] // PROBES):
            yield members, visits // PROBES
