"""Groups of unnamed faces. Each keeps its number: new faces join those that exist, and only the rest are clustered."""

import numpy as np

from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.store import Store
from facereduce.models.core.thresholds import MOST_COMPARED, derived_for_grouping
from facereduce.models.people.clustering import ROWS_AT_ONCE, cluster, numbered_by_size
from facereduce.models.people.gallery import nearest
from facereduce.models.people.packing import unpack

ALONE = 0  # as a group's number


def group_new_faces(store: Store) -> None:
    with (catalogue := store.catalogue).changing():
        new, photos = _unnamed(catalogue, "photo", "group_number IS NULL")
        if not len(new):
            return
        grouped, numbers = _unnamed(catalogue, "group_number", f"group_number > {ALONE}")
        alone, their_photos = _unnamed(catalogue, "photo", f"group_number = {ALONE}")
        archive = catalogue.all_vectors()
        threshold = _threshold(store, archive, np.concatenate([new, grouped, alone]))
        joined = _nearest_groups(archive, new, grouped, numbers, threshold)
        _set_groups(catalogue, new, joined)
        is_left = joined == ALONE
        rest, photos = np.append(new[is_left], alone), np.append(photos[is_left], their_photos)
        vectors = _half_floats(archive, rest)
        del archive  # this is the update's peak of memory
        founded = _numbered(catalogue, cluster(vectors, photos, threshold, np.arange(is_left.sum())))
        _set_groups(catalogue, rest[founded != ALONE], founded[founded != ALONE])


def _unnamed(catalogue: Catalogue, column: str, condition: str) -> tuple[np.ndarray, np.ndarray]:
    """Their ids and one more column. As text, half a million reach NumPy five times as fast as in rows."""
    query = (
        f"SELECT group_concat(id), group_concat({column}) FROM faces WHERE person IS NULL AND may_group AND {condition}"
    )
    ids, values = (np.fromstring(text or "", np.int64, sep=",") for text in catalogue.rows(query)[0])
    return ids, values


def _threshold(store: Store, archive: np.ndarray, faces: np.ndarray) -> float:
    if measured := store.settings.thresholds:
        return measured.for_grouping(len(faces))
    return derived_for_grouping(unpack(archive[faces[:: len(faces) // MOST_COMPARED + 1]])) or np.inf


def _nearest_groups(
    archive: np.ndarray, new: np.ndarray, grouped: np.ndarray, numbers: np.ndarray, threshold: float
) -> np.ndarray:
    """For each new face, the group with whose faces it has the best mean cosine, if that is enough."""
    if not len(grouped):
        return np.full(len(new), ALONE)
    order = np.argsort(numbers, kind="stable")
    groups, member, sizes = np.unique(numbers[order], return_inverse=True, return_counts=True)
    means = np.zeros((len(groups), archive.shape[1] - 1), np.float32)
    for start in range(0, len(order), ROWS_AT_ONCE):
        present, firsts = np.unique(member[start : start + ROWS_AT_ONCE], return_index=True)
        means[present] += np.add.reduceat(unpack(archive[grouped[order[start : start + ROWS_AT_ONCE]]]), firsts)
    means /= sizes[:, None]
    found = (nearest(unpack(archive[new[at : at + ROWS_AT_ONCE]]), means, 1) for at in range(0, len(new), ROWS_AT_ONCE))
    return np.concatenate([np.where(cosines >= threshold, groups[best], ALONE).ravel() for best, cosines in found])


def _half_floats(archive: np.ndarray, faces: np.ndarray) -> np.ndarray:
    vectors = np.empty((len(faces), archive.shape[1] - 1), np.float16)
    for start in range(0, len(faces), ROWS_AT_ONCE):
        vectors[start : start + ROWS_AT_ONCE] = unpack(archive[faces[start : start + ROWS_AT_ONCE]])
    return vectors


def _numbered(catalogue: Catalogue, labels: np.ndarray) -> np.ndarray:
    """With numbers that no group has had, the largest first."""
    (numbers, sizes), last = numbered_by_size(labels), catalogue.setting("last_group", 0)
    catalogue.set("last_group", last + int(numbers[sizes > 1].max(initial=0)))
    return np.where(sizes > 1, last + numbers, ALONE)


def _set_groups(catalogue: Catalogue, faces: np.ndarray, numbers: np.ndarray) -> None:
    catalogue.executemany(
        "UPDATE faces SET group_number = ? WHERE id = ?", zip(map(int, numbers), map(int, faces), strict=True)
    )
