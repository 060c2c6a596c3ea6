"""Telling a person's poorer photos from those of a relative, who scores about as high.

A face's peers are the few that are most like it. Together they show who it is far better than it does alone: those of a
poor photo are the person's other photos, and those of a relative's are the relative's.
"""

import numpy as np

from facereduce.models.people.gallery import nearest
from facereduce.models.people.packing import unit

BEYOND_DOUBT = 0.7  # cosine with the person
PEERS, PEER_COSINE, SAME_PHOTO = 4, 0.42, 0.99
CONFIRMED_PEER = 0.6  # cosine at which a confirmed face vouches for another
ONE_PERSON = 0.88  # the cosine of two true means, from which they are one person's
AGREEMENT = 0.6  # the usual cosine of two photos of one person
MOST_SAMPLED = 300


def are_someone_else(
    faces: np.ndarray, is_turned: np.ndarray, mean: np.ndarray, known_from: int, confirmed: np.ndarray
) -> np.ndarray:
    """Of unit vectors that resemble a person, whose `mean` is of so many faces. Profiles are let through."""
    is_doubtful = faces @ mean < BEYOND_DOUBT
    doubtful = faces[is_doubtful]
    sample = np.concatenate([sample_of(np.flatnonzero(each)) for each in (is_doubtful, ~is_doubtful)])
    others = np.vstack([confirmed, faces[sample]])
    peers, cosines = nearest(doubtful, others, PEERS + 1)  # [doubtful, PEERS + 1], since it may be among them
    is_peer = (cosines >= PEER_COSINE) & (cosines < SAME_PHOTO)
    count = 1 + is_peer.sum(axis=1)
    together = unit(doubtful + np.sum(others[peers] * is_peer[..., None], axis=1))
    # Cubed, since the few photos that a person is known from may all be poor ones.
    is_apart = together @ mean < ONE_PERSON * _accuracy(count) * _accuracy(known_from) ** 3
    turned_peers = np.pad(is_turned[sample], (len(confirmed), 0))[peers] & is_peer
    are_profiles = 2 * (is_turned[is_doubtful] + turned_peers.sum(axis=1)) >= count
    is_vouched_for = ((peers < len(confirmed)) & (cosines >= CONFIRMED_PEER)).any(axis=1)
    is_doubtful[is_doubtful.nonzero()] = (count > 2) & is_apart & ~are_profiles & ~is_vouched_for
    return is_doubtful


def sample_of(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // MOST_SAMPLED + 1]


def _accuracy(photos: np.ndarray | int) -> np.ndarray:
    """The usual cosine of the mean of so many photos with their person's true mean."""
    return np.sqrt(photos * AGREEMENT / (1 + (photos - 1) * AGREEMENT))
