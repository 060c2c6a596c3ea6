"""Error rates from labelled embeddings."""

from dataclasses import dataclass

import numpy as np

from facereduce.models.core.thresholds import Thresholds
from facereduce.models.people.gallery import Gallery

MOST_COMPARED = 4000  # photos, for the rates over all pairs
ROUNDS = 10


@dataclass
class Scores:
    """`genuine` should be accepted and `impostor` not. A genuine trial with the wrong person scores -1."""

    genuine: np.ndarray
    impostor: np.ndarray

    def threshold_for(self, rate: float) -> float:
        """The lowest threshold, to four places, that accepts at most this share of impostors."""
        allowed = int(rate * len(self.impostor))
        return float(np.floor(np.partition(self.impostor, -allowed - 1)[-allowed - 1].item() * 1e4) + 1) / 1e4

    def accepted(self, threshold: float) -> tuple[float, float]:
        return float(np.mean(self.genuine >= threshold)), float(np.mean(self.impostor >= threshold))


def verification(vectors: np.ndarray, person: np.ndarray) -> Scores:
    """Every pair of photos. Of a large set, an even sample."""
    chosen = np.argsort(person, kind="stable")
    if len(chosen) > MOST_COMPARED:  # runs of neighbours, so that pairs of one person survive
        runs = np.array_split(chosen, len(chosen) // 8)
        chosen = np.concatenate(runs[:: len(chosen) // MOST_COMPARED + 1])
    cosines, same = vectors[chosen] @ vectors[chosen].T, person[chosen, None] == person[chosen]
    upper = np.triu(np.ones_like(same), 1)
    return Scores(cosines[upper & same], cosines[upper & ~same])


def identification(
    vectors: np.ndarray, person: np.ndarray, measured: Thresholds | None, rate: float
) -> tuple[Scores, Scores, int]:
    """Open-set trials, scored by cosine and by the default rule's lead over its threshold; and the gallery's size.

    Each round enrols half of the people who have several photos, with up to two photos each. Their other photos
    should be named, and everyone else's should not.
    """
    random = np.random.default_rng(0)
    order = np.argsort(person, kind="stable")
    several = [own for own in np.split(order, np.flatnonzero(np.diff(person[order])) + 1) if len(own) > 1]
    size = max(1, len(several) // 2)
    genuine, impostor = [], []
    for _ in range(ROUNDS):
        people = [several[at] for at in random.choice(len(several), size, replace=False)]
        enrolled = np.concatenate([random.permutation(own)[: min(2, len(own) - 1)] for own in people])
        names = person[enrolled].astype(str).tolist()
        gallery = Gallery.build(names, names, vectors[enrolled], measured, rate)
        nearest, cosine, score = gallery.scores(gallery.nearest_to(vectors))
        lead = np.full_like(score, -1) if gallery.threshold is None else score - gallery.threshold
        scores = np.stack([cosine, lead], axis=1)
        is_known = np.isin(person, person[enrolled])
        probes = np.setdiff1d(np.flatnonzero(is_known), enrolled)
        is_right = np.array(gallery.names, int)[nearest[probes]] == person[probes]
        genuine.append(np.where(is_right[:, None], scores[probes], -1))
        impostor.append(scores[~is_known])
    by_cosine, by_rule = map(Scores, np.concatenate(genuine).T, np.concatenate(impostor).T)
    return by_cosine, by_rule, size


def pair_accuracy(cosines: np.ndarray, same: np.ndarray, fold: np.ndarray) -> list[float]:
    """LFW's protocol: each fold's accuracy, at the threshold that is best on the other folds."""
    candidates = np.linspace(-1, 1, 401)
    right = (cosines >= candidates[:, None]) == same  # [thresholds, pairs]
    return [float(right[right[:, fold != each].mean(axis=1).argmax(), fold == each].mean()) for each in np.unique(fold)]
