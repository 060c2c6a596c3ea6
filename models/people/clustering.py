"""Embeddings to people: nearest neighbours propose merges, and average linkage decides them.

Linking every close pair would not do. Among a million faces, chance resemblances chain everyone together.
"""

from collections.abc import Callable, Iterator
from math import sqrt

import faiss
import numpy as np

NEIGHBOURS = 8
EXACT_UP_TO = 20_000  # faces; more are searched through an inverted file
PROBES = 4
ROWS_AT_ONCE = 16_384
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # a face, its neighbour and their cosine
Floats = Callable[[np.ndarray], np.ndarray]  # makes float32 unit vectors of some rows


def cluster(vectors: np.ndarray, photo: np.ndarray, threshold: float, new: np.ndarray | None = None) -> np.ndarray:
    """A label for each unit vector [N, length], which may be float16. The vectors are used up as scratch.

    If only some rows are `new`, the others are known to lie apart.
    """
    first, second = _pairs_closest_first(vectors, photo, threshold, new)
    parent, size = list(range(len(vectors))), [1] * len(vectors)

    def root(face: int) -> int:
        while parent[face] != face:
            parent[face] = parent[parent[face]]
            face = parent[face]
        return face

    for start in range(0, len(first), ROWS_AT_ONCE):
        pairs = slice(start, start + ROWS_AT_ONCE)
        for one, other in zip(map(root, first[pairs].tolist()), map(root, second[pairs].tolist()), strict=True):
            if one != other:
                # A root holds its group's mean, and the product of two means is the mean cosine between them.
                mine, theirs = vectors[one].astype(np.float32), vectors[other].astype(np.float32)
                if mine @ theirs >= threshold:
                    vectors[one] = (mine * size[one] + theirs * size[other]) / (size[one] + size[other])
                    parent[other], size[one] = one, size[one] + size[other]
    return np.array([root(face) for face in range(len(vectors))], np.int64)


def numbered_by_size(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each face, its group's number, from 1 with the largest first, and its group's size."""
    _, first, member, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return (np.lexsort([first, -sizes]).argsort() + 1)[member], sizes[member]


def _pairs_closest_first(
    vectors: np.ndarray, photo: np.ndarray, threshold: float, new: np.ndarray | None
) -> np.ndarray:
    """[2, pairs]. There may be ten for each face, so they grow in place, and each is sorted as one string of bytes."""
    packed = bytearray()
    for first, second, cosine in close_pairs(vectors, threshold, new):
        distances = (2 - cosine).view(np.int32)  # the bits of positive floats are in their order
        apart = photo[first] != photo[second]  # two faces in one photo are two people
        packed += np.column_stack([distances, first, second])[apart].astype(">i4").tobytes()
    np.frombuffer(packed, "V12").sort()
    return np.frombuffer(packed, ">i4").reshape(-1, 3).T[1:]


def close_pairs(
    vectors: np.ndarray,
    threshold: float,
    new: np.ndarray | None = None,
    floats: Floats = lambda rows: rows.astype(np.float32),
) -> Iterator[Pairs]:
    """The nearest neighbours of each of the `new` rows, or of every row."""
    everyone = np.arange(len(vectors), dtype=np.int32)
    for members, visitors in _cells(vectors, everyone, everyone if new is None else new.astype(np.int32), floats):
        their_vectors = floats(vectors[members])
        for start in range(0, len(visitors), ROWS_AT_ONCE):
            queries = visitors[start : start + ROWS_AT_ONCE]
            cosines, nearest = faiss.knn(
                floats(vectors[queries]), their_vectors, NEIGHBOURS + 1, faiss.METRIC_INNER_PRODUCT
            )
            row, column = np.nonzero((cosines >= threshold) & (nearest >= 0))
            yield queries[row], members[nearest[row, column]], cosines[row, column]


def _cells(
    vectors: np.ndarray, everyone: np.ndarray, new: np.ndarray, floats: Floats
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each k-means cell, the faces in it and the new faces that are near enough to search it.

    Searching cell by cell makes it a matrix product, ten times as fast as `IndexIVF`'s query by query.
    """
    count = int(1.5 * sqrt(len(vectors)))
    if len(vectors) <= EXACT_UP_TO or len(new) <= 2 * count:  # to sort the faces into cells would then take longer
        yield from ((everyone[at : at + EXACT_UP_TO], new) for at in range(0, len(vectors), EXACT_UP_TO) if len(new))
        return
    sample = floats(vectors[:: max(1, len(vectors) // (30 * count))])
    means = faiss.Kmeans(sample.shape[1], count, niter=6, spherical=True, seed=0, min_points_per_centroid=1)
    means.train(sample)
    chunks = (floats(vectors[at : at + ROWS_AT_ONCE]) for at in range(0, len(vectors), ROWS_AT_ONCE))
    cells = np.concatenate([means.index.search(chunk, PROBES)[1] for chunk in chunks]).ravel()
    order, is_new = np.argsort(cells, kind="stable").astype(np.int32), np.isin(everyone, new)
    for visits in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(members := visits[visits % PROBES == 0] // PROBES):
            yield members, visits[is_new[visits // PROBES]] // PROBES
