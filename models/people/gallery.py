"""Known people, and the rule that gives a face one of their names.

A face's score is its cosine with the nearest person. For a model that gains by it, the score is less a share of the
mean cosine of the next three, since a stranger who resembles one person tends to resemble several. Then the cosines
are also weighted a little toward people whose own photos vary, as their next photo will.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, sqrt
from typing import TYPE_CHECKING

import numpy as np

from facereduce.models.core.thresholds import FEWEST_PEOPLE, Thresholds, derived_for_naming
from facereduce.models.people.packing import unit

if TYPE_CHECKING:
    from torch import Tensor

RUNNERS_UP = 3
SCORES_AT_ONCE = 4_000_000
MOST_PROBES = 5000
Nearest = tuple[np.ndarray, np.ndarray]


def nearest(vectors: np.ndarray, people: np.ndarray, count: int) -> Nearest:
    """Indices and cosines [N, count] of each vector's nearest people, best first. Absent ones have cosine 0."""
    indices, cosines = np.full((len(vectors), count), -1), np.zeros((len(vectors), count), np.float32)
    step = max(1, SCORES_AT_ONCE // len(people))
    for start in range(0, len(vectors), step):
        scores = vectors[start : start + step] @ people.T
        rows = np.arange(len(scores))
        for place in range(min(count, len(people))):  # for so few, quicker than a partition
            indices[start + rows, place] = best = scores.argmax(axis=1)
            cosines[start + rows, place] = scores[rows, best]
            scores[rows, best] = -np.inf
    return indices, cosines


def nearest_on_device(vectors: "Tensor", people: "Tensor", count: int) -> Nearest:
    """The same, where the embeddings lie. Only the result comes to the host."""
    import torch

    step, present = max(1, 8 * SCORES_AT_ONCE // len(people)), min(count, len(people))
    best = [(chunk @ people.T).topk(present) for chunk in vectors.split(step)]
    cosines, indices = (torch.cat(column).cpu().numpy() for column in zip(*best, strict=True))
    absent = (0, 0), (0, count - present)
    return np.pad(indices, absent, constant_values=-1), np.pad(cosines, absent)


def score_of(cosines: np.ndarray, runner_up_weight: float) -> np.ndarray:
    return cosines[:, 0] - runner_up_weight * cosines[:, 1 : 1 + RUNNERS_UP].mean(axis=1)


@dataclass
class Gallery:
    names: list[str]
    people: np.ndarray = field(repr=False)  # [people, length] along the mean of each one's photos; length is weight
    threshold: float | None  # with none, nobody is named
    origin: str = "given"  # of the threshold: given, measured or derived
    runner_up_weight: float = 0.0
    near_certain: float = inf
    tightened_by: float = 0.0
    misfiled: list[int] = field(default_factory=list)  # the photos that were left out
    warnings: list[str] = field(default_factory=list)
    findings: Counter[str] = field(default_factory=Counter)  # the warnings, by kind

    @classmethod
    def build(
        cls,
        names: Sequence[str],
        files: Sequence[str],
        vectors: np.ndarray,
        measured: Thresholds | None,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
    ) -> "Gallery":
        """From each photo's person, file name and embedding, and the thresholds of the model that made those."""
        unique, owner = np.unique(names, return_inverse=True)
        gallery = cls(unique.tolist(), unit(_sums(vectors, owner)), threshold)
        if measured is None:
            if threshold is None:
                gallery._derive_threshold(false_name_rate)
            return gallery

        kept = np.ones(len(names), bool)
        for photo, left_out in _misfiled(vectors, owner, measured.other_person):
            kept[photo] = not left_out
            gallery.findings["photos are unlike the rest of their folder"] += 1
            outcome = "it is left out" if left_out else "check it"
            gallery.warnings.append(f"{files[photo]} does not look like the other photos of {names[photo]}: {outcome}")
        gallery.misfiled = np.flatnonzero(~kept).tolist()
        vectors, owner = vectors[kept], owner[kept]
        gallery.people, gallery.near_certain = unit(_sums(vectors, owner)), measured.near_certain
        twin = gallery._find_twins(measured.same_person)
        if threshold is None:
            gallery._use_measured_threshold(measured, false_name_rate, vectors, owner, twin)
        return gallery

    def _use_measured_threshold(
        self, measured: Thresholds, false_name_rate: float, vectors: np.ndarray, owner: np.ndarray, twin: np.ndarray
    ) -> None:
        if measured.runner_up_weight:
            self.people, self.runner_up_weight = weighted_means(vectors, owner), measured.runner_up_weight
        length = float(np.mean(np.linalg.norm(_sums(vectors, owner), axis=1) / np.bincount(owner)))
        self.tightened_by = _tightening(vectors, owner, self, twin, measured, length)
        self.threshold = measured.strangers.reached_by(false_name_rate, len(self.names), length) + self.tightened_by
        self.origin = "measured"

    def _derive_threshold(self, false_name_rate: float) -> None:
        self.threshold, self.origin = derived_for_naming(self.people, false_name_rate), "derived"
        outcome = (
            f"with fewer than {FEWEST_PEOPLE} people none can be derived, so nobody is named"
            if self.threshold is None
            else f"a cautious one, {self.threshold:.3f}, is derived from how much these people resemble each other"
        )
        self.warnings.append(
            f"no threshold has been measured for this model, and {outcome}. "
            "`facereduce evaluate LABELLED_DIR`, with the same model, measures one to pass as --threshold."
        )

    def _find_twins(self, same_person: float) -> np.ndarray:
        """For each person, another who looks the same, or -1."""
        twin = np.full(len(self.names), -1)
        sample = np.arange(0, len(self.names), len(self.names) // MOST_PROBES + 1)
        for person, others, cosines in zip(sample, *nearest(self.people[sample], self.people, 2), strict=True):
            if cosines[1] >= same_person:
                twin[person] = other = others[others != person][0]
                if twin[other] != person:
                    self.findings["pairs look like one person"] += 1
                    self.warnings.append(
                        f"{self.names[person]} and {self.names[other]} look like one person (cosine {cosines[1]:.2f})"
                    )
        return twin

    def nearest_to(self, vectors: np.ndarray) -> Nearest:
        return nearest(vectors, self.people, 1 + RUNNERS_UP)

    def scores(self, closest: Nearest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each face: the nearest person, the cosine, and the number that is held against the threshold."""
        indices, weighted = closest
        cosine = weighted[:, 0] / np.linalg.norm(self.people[indices[:, 0]], axis=1).clip(1e-9)
        return indices[:, 0], cosine, score_of(weighted, self.runner_up_weight)

    def reaches_threshold(self, closest: Nearest) -> np.ndarray:
        return self.scores(closest)[2] >= (inf if self.threshold is None else self.threshold)

    def name(
        self, closest: Nearest, photo: np.ndarray, recognisable: np.ndarray
    ) -> tuple[list[str | None], np.ndarray]:
        """Names and cosines for faces from any number of photos."""
        person, cosine, _ = self.scores(closest)
        passed = np.flatnonzero(self.reaches_threshold(closest) & recognisable)
        named = np.zeros(len(photo), bool)
        named[passed] = once_in_each_photo(photo[passed], person[passed], cosine[passed], self.near_certain)
        return [self.names[at] if keep else None for at, keep in zip(person.tolist(), named, strict=True)], cosine


def once_in_each_photo(photo: np.ndarray, person: np.ndarray, cosine: np.ndarray, near_certain: float) -> np.ndarray:
    """Which faces keep their person: the likest in each photo, and any other that is near certain, as in a collage."""
    order = np.argsort(-cosine, kind="stable")
    _, firsts = np.unique((photo * (person.max(initial=0) + 1) + person)[order], return_index=True)
    is_kept = cosine >= near_certain
    is_kept[order[firsts]] = True
    return is_kept


def weighted_means(vectors: np.ndarray, owner: np.ndarray) -> np.ndarray:
    sums, counts = _sums(vectors, owner), np.bincount(owner)
    weights = np.ones(len(sums), np.float32)
    if (several := counts > 1).any():
        # The mean cosine between a person's photos follows from the length of their sum.
        agreement = (np.sum(sums[several] ** 2, axis=1) / counts[several] - 1) / (counts[several] - 1)
        weights[several] = np.clip(((1 + agreement.mean()) / (1 + agreement.clip(0))) ** 0.35, 0.94, 1.08)
    return unit(sums) * weights[:, None]


def _sums(vectors: np.ndarray, owner: np.ndarray) -> np.ndarray:
    order = np.argsort(owner, kind="stable")
    return np.add.reduceat(vectors[order], np.flatnonzero(np.diff(owner[order], prepend=-1)))


def _misfiled(vectors: np.ndarray, owner: np.ndarray, other_person: float) -> Iterator[tuple[int, bool]]:
    """Photos unlike the rest of their folder, and whether that rest is a majority that can outvote them."""
    counts = np.bincount(owner)[owner]
    odd = (counts > 1) & (np.sum(vectors * unit(_sums(vectors, owner)[owner] - vectors), axis=1) < other_person)
    odd_counts = np.bincount(owner, odd)[owner]
    return ((photo, 2 * odd_counts[photo] < counts[photo]) for photo in np.flatnonzero(odd).tolist())


def _tightening(
    vectors: np.ndarray, owner: np.ndarray, gallery: Gallery, twin: np.ndarray, measured: Thresholds, length: float
) -> float:
    """Among relatives, or people unlike those who were measured, strangers score higher than expected.

    Each gallery photo is a stranger to everyone else, so the gallery shows how much. It is too small to show the
    rare cases, so its upper tenth is compared with the measured one, less an allowance for chance.
    """
    if len(means := gallery.people) < 2:
        return 0.0
    probes = np.arange(0, len(vectors), len(vectors) // MOST_PROBES + 1)
    indices, cosines = nearest(vectors[probes], means, 3 + RUNNERS_UP)
    own = (indices == owner[probes, None]) | ((indices == twin[owner[probes], None]) & (indices >= 0))
    others = np.take_along_axis(np.where(own, 0, cosines), np.argsort(own, axis=1, kind="stable"), axis=1)
    chance = 0.2 / sqrt(min(len(means), MOST_PROBES)) + 0.3 / len(means)
    expected = measured.strangers.reached_by(0.1, len(means) - 1, length)
    excess = float(np.quantile(score_of(others, gallery.runner_up_weight), 0.9)) - chance - expected
    return 1.4 * max(0.0, excess)  # where scores spread wider, the rare ones move further than the upper tenth
