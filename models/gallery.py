"""Known people, and the rule that gives a face one of their names.

A face's evidence is its cosine with the nearest person, less half the mean cosine of the next three. A stranger
who resembles one person tends to resemble several, so this names more known people for the same false names.
The cosines are weighted a little toward people whose own photos vary, as their next photo will.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import log10, sqrt

import numpy as np

RUNNERS_UP, RUNNER_UP_WEIGHT = 3, 0.5
NEAR_CERTAIN = 0.75  # cosine at which one person may be named twice in a photo, as in a collage
SAME_PERSON, OTHER_PERSON = 0.72, 0.25  # cosines that are worth a warning between folders, and within one
LEAST_FACE = 24  # pixels across; a smaller face holds too little to be named
SCORES_AT_ONCE = 4_000_000
MOST_PROBES = 5000

# The evidence that so many strangers reach, by people in the gallery. From benchmarks/calibrate.py.
RATES = (0.1, 0.01, 0.001, 0.0001)
STRANGER_EVIDENCE = {
    1: (0.223, 0.391, 0.514, 0.610),
    2: (0.273, 0.427, 0.546, 0.629),
    3: (0.296, 0.440, 0.553, 0.633),
    5: (0.302, 0.437, 0.545, 0.622),
    10: (0.296, 0.419, 0.515, 0.578),
    20: (0.300, 0.413, 0.496, 0.550),
    50: (0.310, 0.409, 0.474, 0.514),
    100: (0.318, 0.404, 0.461, 0.497),
    300: (0.328, 0.397, 0.439, 0.466),
    600: (0.334, 0.393, 0.430, 0.454),
}


def nearest(vectors: np.ndarray, people: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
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


def evidence_of(cosines: np.ndarray) -> np.ndarray:
    return cosines[:, 0] - RUNNER_UP_WEIGHT * cosines[:, 1 : 1 + RUNNERS_UP].mean(axis=1)


def stranger_evidence(people: int, rate: float) -> float:
    """Interpolated in the logarithms. Past the table's edges it errs toward naming fewer."""
    sizes, table = np.log10(list(STRANGER_EVIDENCE)), np.array(list(STRANGER_EVIDENCE.values()))
    by_rate = [np.interp(log10(people), sizes, column) for column in table.T]
    beyond = 0.03 * max(0, log10(people) - sizes[-1]) + 0.07 * max(0, log10(RATES[-1] / rate))
    return float(np.interp(-log10(rate), -np.log10(RATES), by_rate) + beyond)


@dataclass
class Gallery:
    names: list[str]
    people: np.ndarray = field(repr=False)  # [people, 512] along the mean of each one's photos; length is weight
    threshold: float
    uses_evidence: bool = True  # or else the threshold is a plain cosine
    tightened_by: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def build(
        cls,
        names: Sequence[str],
        files: Sequence[str],
        vectors: np.ndarray,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
    ) -> "Gallery":
        """From each photo's person, file name and embedding."""
        unique, owner = np.unique(names, return_inverse=True)
        people, warnings = unique.tolist(), []
        kept = np.ones(len(names), bool)
        for photo, left_out in _misfiled(vectors, owner):
            kept[photo] = not left_out
            outcome = "it is left out" if left_out else "check it"
            warnings.append(f"{files[photo]} does not look like the other photos of {names[photo]}: {outcome}")
        vectors, owner = vectors[kept], owner[kept]
        means = _unit(_sums(vectors, owner))

        twin = np.full(len(people), -1)
        sample = np.arange(0, len(people), len(people) // MOST_PROBES + 1)
        for person, others, cosines in zip(sample, *nearest(means[sample], means, 2), strict=True):
            if cosines[1] >= SAME_PERSON:
                twin[person] = other = others[others != person][0]
                if twin[other] != person:
                    warnings.append(
                        f"{people[person]} and {people[other]} look like one person (cosine {cosines[1]:.2f})"
                    )
        if threshold is not None:
            return cls(people, means, threshold, uses_evidence=False, warnings=warnings)
        means = weighted_means(vectors, owner)
        extra = _tightening(vectors, owner, means, twin)
        return cls(people, means, stranger_evidence(len(people), false_name_rate) + extra, True, extra, warnings)

    def scores(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each face: the nearest person, the cosine, and the number that is held against the threshold."""
        indices, weighted = nearest(vectors, self.people, 1 + RUNNERS_UP)
        cosine = weighted[:, 0] / np.linalg.norm(self.people[indices[:, 0]], axis=1)
        return indices[:, 0], cosine, evidence_of(weighted) if self.uses_evidence else cosine

    def name(self, vectors: np.ndarray, photo: np.ndarray, widths: np.ndarray) -> tuple[list[str | None], np.ndarray]:
        """Names and cosines for faces [N, 512] from any number of photos, given each one's photo and width."""
        person, cosine, score = self.scores(vectors)
        passed = np.flatnonzero((score >= self.threshold) & (widths >= LEAST_FACE))
        passed = passed[np.argsort(-cosine[passed], kind="stable")]
        _, firsts = np.unique(photo[passed] * len(self.names) + person[passed], return_index=True)
        named = np.zeros(len(vectors), bool)
        named[passed] = cosine[passed] >= NEAR_CERTAIN
        named[passed[firsts]] = True
        return [self.names[at] if keep else None for at, keep in zip(person.tolist(), named, strict=True)], cosine


def weighted_means(vectors: np.ndarray, owner: np.ndarray) -> np.ndarray:
    sums, counts = _sums(vectors, owner), np.bincount(owner)
    weights = np.ones(len(sums), np.float32)
    if (several := counts > 1).any():
        # The mean cosine between a person's photos follows from the length of their sum.
        agreement = (np.sum(sums[several] ** 2, axis=1) / counts[several] - 1) / (counts[several] - 1)
        weights[several] = np.clip(((1 + agreement.mean()) / (1 + agreement.clip(0))) ** 0.35, 0.94, 1.08)
    return _unit(sums) * weights[:, None]


def _sums(vectors: np.ndarray, owner: np.ndarray) -> np.ndarray:
    order = np.argsort(owner, kind="stable")
    return np.add.reduceat(vectors[order], np.flatnonzero(np.diff(owner[order], prepend=-1)))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def _misfiled(vectors: np.ndarray, owner: np.ndarray) -> Iterator[tuple[int, bool]]:
    """Photos unlike the rest of their folder, and whether that rest is a majority that can outvote them."""
    counts = np.bincount(owner)[owner]
    odd = (counts > 1) & (np.sum(vectors * _unit(_sums(vectors, owner)[owner] - vectors), axis=1) < OTHER_PERSON)
    odd_counts = np.bincount(owner, odd)[owner]
    return ((photo, 2 * odd_counts[photo] < counts[photo]) for photo in np.flatnonzero(odd).tolist())


def _tightening(vectors: np.ndarray, owner: np.ndarray, means: np.ndarray, twin: np.ndarray) -> float:
    """Other weights, or a gallery of relatives, give strangers more evidence than the table expects.

    Each gallery photo is a stranger to everyone else, so the gallery shows how much. It is too small to show the
    rare cases, so its upper tenth is compared with the table's, less an allowance for chance.
    """
    if len(means) < 2:
        return 0.0
    probes = np.arange(0, len(vectors), len(vectors) // MOST_PROBES + 1)
    indices, cosines = nearest(vectors[probes], means, 3 + RUNNERS_UP)
    own = (indices == owner[probes, None]) | ((indices == twin[owner[probes], None]) & (indices >= 0))
    others = np.take_along_axis(np.where(own, 0, cosines), np.argsort(own, axis=1, kind="stable"), axis=1)
    chance = 0.2 / sqrt(min(len(means), MOST_PROBES)) + 0.3 / len(means)
    excess = float(np.quantile(evidence_of(others), 0.9)) - chance - stranger_evidence(len(means) - 1, 0.1)
    return 1.4 * max(0.0, excess)  # where scores spread wider, the rare ones move further than the upper tenth
