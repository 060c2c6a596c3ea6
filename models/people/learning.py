"""Naming that learns from the archive: sure faces join their person, so that one frontal photo finds profiles.

A person's confirmed faces fall into a few looks, such as the child and the adult. Each look learns by itself, against
what is confirmed of the others. So a decision has only its own person, and those who resemble them, learn again.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from facereduce.models.core.thresholds import FEWEST_PEOPLE as FEWEST_IN_A_GALLERY
from facereduce.models.core.thresholds import StrangerBell, Thresholds
from facereduce.models.people.gallery import RUNNERS_UP, Gallery, nearest
from facereduce.models.people.packing import are_turned, cosines_in_chunks, unit, unpack
from facereduce.models.people.relatives import are_someone_else, sample_of

# For each round, how far above the threshold a face is sure. The surest join first, and then show who is a relative.
SURE_ABOVE = 0.095, 0.07, 0.03
ANCHOR = 0.17  # cosine with what is confirmed, below which no chain of look-alikes can lead
RIVAL = 0.35  # cosine of two looks from which one may take the other's faces
NEAR_MISS = 0.15  # below the threshold. Such faces are evidence of a relative.
NEARER_TO_REJECTED = 0.15
SAME_LOOK, MOST_LOOKS = 0.35, 8
LOOKS_AT_ONCE, MOST_COMPARED = 64, 1000
SAME_PERSON, SAMPLE_FACES = 0.45, 2000
FEWEST_PEOPLE = 8  # for a centre. That of fewer would hold too much of each.
LEARNT_LENGTH = 0.8  # of the mean of a person's many unit vectors
WIDENING = 0.03  # of the threshold, for the spread that centring and learning add to strangers' cosines


class Look(NamedTuple):
    person: int
    confirmed: np.ndarray  # [length] the mean of its confirmed faces
    size: int  # how many those are


class Rule(NamedTuple):
    centre: np.ndarray  # [length] taken from every vector, since it is what all the archive's faces share
    plain_threshold: float  # for a look that has not learnt
    threshold: float | None = None  # for one that has, whose cosines are centred. With none, no look learns.
    runner_up_weight: float = 0.0

    def centred(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors - self.centre)


class Learnt(NamedTuple):
    """Of one look."""

    look: int
    mean: np.ndarray  # [length] centred, of its confirmed and its sure faces
    faces: np.ndarray  # that it would name, as rows of the archive
    cosines: np.ndarray


class Taught(NamedTuple):
    """What has been decided about one person, as unit vectors [N, length] and as rows of the archive."""

    confirmed: np.ndarray
    rejected: np.ndarray = np.empty(0, np.int64)


def looks_of(person: int, confirmed: np.ndarray) -> Iterator[Look]:
    """The commonest first."""
    for _ in range(MOST_LOOKS):
        if not len(confirmed):
            return
        leader = np.argmax(confirmed @ confirmed.sum(axis=0))
        is_member = confirmed @ confirmed[leader] >= SAME_LOOK
        is_member |= confirmed @ unit(confirmed[is_member].sum(axis=0)) >= SAME_LOOK
        is_member[leader] = True
        yield Look(person, confirmed[is_member].mean(axis=0), int(is_member.sum()))
        confirmed = confirmed[~is_member]


def centre_of(archive: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean of the people among these packed faces, however many photos each fills.

    The fewer they are, the more it is shrunk toward zero. Also gives the share that is left.
    """
    sample = archive[:: len(archive) // SAMPLE_FACES + 1]
    vectors = unpack(sample[sample[:, :-1].any(axis=1)])
    weights = 1 / np.sum(vectors @ vectors.T >= SAME_PERSON, axis=1)
    share = max(0.0, 1 - FEWEST_PEOPLE / max(float(weights.sum()), 1))
    return (share * weights @ vectors / max(weights.sum(), 1)).astype(np.float32), share


def can_learn(measured: Thresholds | None) -> bool:
    """The cosines here are SFace's. With FaceNet, learning would name more relatives."""
    return bool(measured and isinstance(measured.strangers, StrangerBell))


def rule_for(
    looks: Sequence[Look], centre: np.ndarray, share: float, measured: Thresholds | None, false_name_rate: float
) -> Rule:
    """Its thresholds move in hundredths, so that one more person seldom changes them."""
    if not looks:
        return Rule(centre, inf)
    # The gallery only shows how alike different people are, so one person under two names must not be in it twice.
    commonest = {look.person: look.confirmed for look in reversed(looks)}
    vectors = unit(np.stack(list(commonest.values())[-MOST_COMPARED:]))
    vectors = vectors[~np.triu(vectors @ vectors.T >= SAME_PERSON, 1).any(axis=0)]
    names = [str(number) for number in range(len(vectors))]
    share_of_rate = max(len(names), FEWEST_IN_A_GALLERY) / max(len(looks), FEWEST_IN_A_GALLERY)
    plain = Gallery.build(names, names, vectors, measured, false_name_rate * share_of_rate)
    if plain.threshold is None:
        return Rule(centre, inf)
    if not measured or not isinstance(bell := measured.strangers, StrangerBell):
        return Rule(0 * centre, round(plain.threshold, 2), None, plain.runner_up_weight)
    # Of the strangers' mean cosine, centring leaves only a part. A learnt mean has more of it than one photo does.
    strangers_mean = bell.mean * (1 - share) ** 2 / LEARNT_LENGTH
    threshold = plain.threshold - bell.mean + strangers_mean + WIDENING * share
    return Rule(centre, round(plain.threshold, 2), ceil(100 * threshold) / 100)


def rivals_of(changed: Sequence[Look], looks: Sequence[Look], rule: Rule) -> set[int]:
    """The people who might learn otherwise, now that some looks have come or gone."""
    if not changed:
        return set()
    seeds, others = (rule.centred(np.stack([look.confirmed for look in each])) for each in (looks, changed))
    return {looks[number].person for number in np.flatnonzero(nearest(seeds, others, 1)[1] >= RIVAL).tolist()}


class Learner:
    def __init__(self, archive: np.ndarray, is_open: np.ndarray, looks: Sequence[Look], rule: Rule) -> None:
        """`archive` has packed faces. Only those that are open, with no decision on them, are learnt from or named."""
        self._archive, self._is_open, self._looks, self._rule = archive, is_open, looks, rule
        self._seeds = rule.centred(np.stack([look.confirmed for look in looks]))  # [looks, length]
        self._people = np.array([look.person for look in looks])

    def learn(self, people: Collection[int], taught: Callable[[int], Taught]) -> Iterator[Learnt]:
        """For each look of these people."""
        numbers = np.flatnonzero(np.isin(self._people, list(people)))
        for start in range(0, len(numbers), LOOKS_AT_ONCE):
            some = numbers[start : start + LOOKS_AT_ONCE]
            for number, faces in zip(some.tolist(), self._faces_in_reach(self._seeds[some]), strict=True):
                yield self._learn_look(number, faces, taught(self._looks[number].person))

    def _faces_in_reach(self, seeds: np.ndarray) -> list[np.ndarray]:
        least, found = ANCHOR + seeds @ self._rule.centre, [np.empty(0, np.int64)]
        for start, cosines in cosines_in_chunks(self._archive, seeds):
            found.append(start * len(seeds) + np.flatnonzero(cosines >= least))
        faces, seed = np.divmod(np.concatenate(found), len(seeds))
        faces, seed = faces[self._is_open[faces]], seed[self._is_open[faces]].astype(np.uint8)
        return np.split(faces[np.argsort(seed, kind="stable")], np.bincount(seed, minlength=len(seeds)).cumsum()[:-1])

    def _learn_look(self, number: int, faces: np.ndarray, taught: Taught) -> Learnt:
        """It begins as a gallery would, so a look with no sure face names no more than one does."""
        rule, look, seed = self._rule, self._looks[number], self._seeds[number]
        faces = faces[~np.isin(faces, taught.rejected)]
        plain, is_turned = unpack(self._archive[faces]), are_turned(self._archive[faces])
        vectors, confirmed = rule.centred(plain), rule.centred(sample_of(taught.confirmed))
        rejected = rule.centred(unpack(self._archive[sample_of(taught.rejected)]))
        may_be_rival = (self._seeds @ seed >= RIVAL) | bool(rule.runner_up_weight)
        rivals = self._seeds[may_be_rival & (self._people != look.person)]
        mean, known_from = seed, look.size
        margins = plain @ unit(look.confirmed) - rule.plain_threshold
        for sure_above in (*SURE_ABOVE, inf):
            cosines, near = vectors @ mean, np.flatnonzero(margins >= -NEAR_MISS)
            near = near[~are_someone_else(vectors[near], is_turned[near], mean, known_from, confirmed)]
            near = near[
                is_turned[near] | (_best_cosines(vectors[near], rejected)[:, 0] < cosines[near] + NEARER_TO_REJECTED)
            ]
            to_rivals = _best_cosines(vectors[near], rivals)
            margins = margins[near] - rule.runner_up_weight * to_rivals.mean(axis=1)
            named, sure = near[margins >= 0], near[(margins >= sure_above) & (vectors[near] @ seed > to_rivals[:, 0])]
            if rule.threshold is None or not len(sure):
                break
            mean = unit(look.size * (look.confirmed - rule.centre) + vectors[sure].sum(axis=0))
            margins, known_from = vectors @ mean - rule.threshold, look.size + len(sure)
        return Learnt(number, mean, faces[named], cosines[named])


def _best_cosines(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    return nearest(vectors, others, RUNNERS_UP)[1] if len(others) else np.zeros((len(vectors), RUNNERS_UP))


def learn_names(
    archive: np.ndarray,
    is_open: np.ndarray,
    taught: Mapping[int, Taught],
    measured: Thresholds | None,
    false_name_rate: float,
    threshold: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """All at once: for each packed face its person or -1, and its cosine."""
    looks = [look for person, each in taught.items() for look in looks_of(person, each.confirmed)]
    centre, share = centre_of(archive)
    rule = (
        rule_for(looks, centre, share, measured, false_name_rate)
        if threshold is None
        else Rule(0 * centre, threshold, threshold)
    )
    people, cosines = np.full(len(archive), -1), np.full(len(archive), -1, np.float32)
    for learnt in Learner(archive, is_open, looks, rule).learn(taught, taught.__getitem__) if looks else ():
        is_better = learnt.cosines > cosines[learnt.faces]
        people[learnt.faces[is_better]] = looks[learnt.look].person
        cosines[learnt.faces[is_better]] = learnt.cosines[is_better]
    return people, cosines
