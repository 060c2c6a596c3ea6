"""What a model's cosines mean. They differ from model to model, so each has its own, or none."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log, log10, sqrt
from statistics import NormalDist

import numpy as np

RATES = (0.1, 0.01, 0.001, 0.0001)
FEWEST_PEOPLE = 10  # that a threshold can be derived from
FEWEST_FACES = 50  # that a threshold for grouping can be derived from
MOST_COMPARED = 2000  # people or faces, each with all the others


@dataclass(frozen=True)
class StrangerTable:
    """The score that each of `RATES` of strangers reach, by the number of people in the gallery."""

    rows: Mapping[int, tuple[float, ...]]

    def reached_by(self, rate: float, people: int, mean_length: float) -> float:
        """Interpolated in the logarithms. Past the table's edges it errs toward naming fewer."""
        sizes, table = np.log10(list(self.rows)), np.array(list(self.rows.values()))
        by_rate = [np.interp(log10(people), sizes, column) for column in table.T]
        beyond = 0.03 * max(0, log10(people) - sizes[-1]) + 0.07 * max(0, log10(RATES[-1] / rate))
        return float(np.interp(-log10(rate), -np.log10(RATES), by_rate) + beyond)


@dataclass(frozen=True)
class StrangerBell:
    """For a model whose cosines between two strangers follow a normal curve, far into its tail."""

    mean: float
    deviation: float

    def reached_by(self, rate: float, people: int, mean_length: float) -> float:
        # Some faces resemble more strangers than others do, and among few people that does not even out.
        per_person = rate / max(people, FEWEST_PEOPLE)
        # The mean of several photos is shorter than one. Brought to unit length, it is nearer to everyone.
        return self.mean / mean_length - self.deviation * NormalDist().inv_cdf(per_person)


@dataclass(frozen=True)
class Thresholds:
    strangers: StrangerTable | StrangerBell
    runner_up_weight: float  # see gallery.py; with 0, the score is the plain cosine
    near_certain: float  # cosine at which one person may be named twice in a photo, as in a collage
    same_person: float  # cosine above which two folders are worth a warning
    other_person: float  # cosine below which a photo does not belong in its folder
    same_group: float  # mean cosine at which groups merge, among 2,000 faces

    def for_grouping(self, faces: int) -> float:
        """Lookalikes get closer as the crowd grows."""
        return self.same_group + float(np.clip(0.04 * log10(max(faces, 1) / 2000), -0.01, 0.16))


def derived_for_naming(people: np.ndarray, rate: float) -> float | None:
    """A cosine for a model that has no thresholds, from unit vectors of different people. None if they are too few.

    These are strangers to each other, but too few to show a rare resemblance. So the highest of their cosines are
    continued by an exponential tail, which is heavier than the normal one that face models have.
    """
    if len(people) < FEWEST_PEOPLE:
        return None
    scores = np.sort(_stretched_cosines(people))
    in_tail = max(20, len(scores) // 50)
    start = scores[-in_tail - 1]
    decay = np.median(scores[-in_tail:] - start) / log(2)  # by the median, which two folders of one person cannot move
    decay *= 1 + 1 / sqrt(min(in_tail, len(people)))  # an allowance for chance
    return float(np.tanh(start + decay * log(in_tail / len(scores) * len(people) / rate)))


def derived_for_grouping(faces: np.ndarray) -> float | None:
    """The same for unit vectors with no labels. Most pairs are strangers, and the lower half nearly all.

    So that half gives a normal curve. The threshold lies where a face has one chance in 1,000 of such a lookalike
    among the others, and a tenth further out, since the upper tail is the longer. If a few people fill the photos,
    it comes out too high, and fewer faces are grouped.
    """
    if len(faces) < FEWEST_FACES:
        return None
    low, middle = np.quantile(_stretched_cosines(faces), [NormalDist().cdf(-1), 0.5])
    deviations = -1.1 * NormalDist().inv_cdf(0.001 / max(len(faces), 2000))
    return float(np.tanh(middle + deviations * (middle - low)))


def _stretched_cosines(vectors: np.ndarray) -> np.ndarray:
    """Of all pairs, through Fisher's transform, so that they have no ceiling at 1."""
    sample = vectors[:: len(vectors) // MOST_COMPARED + 1].astype(np.float64)
    return np.arctanh((sample @ sample.T)[np.triu_indices(len(sample), 1)].clip(-1 + 1e-9, 1 - 1e-9))
