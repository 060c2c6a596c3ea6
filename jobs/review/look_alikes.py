"""Two people who may be one."""

import numpy as np

from facereduce.jobs.store.store import Store
from facereduce.jobs.store.suggestions import stored_looks, stored_rule

LOOKS_AT_ONCE = 512
SHARE_OF_PHOTOS = 0.05  # in which two people may be together, as in a mirror or a collage, and still be one


def look_alikes(store: Store) -> list[tuple[float, int, int]]:
    """A cosine and two people, the likest first. Any who were told apart, or are often together, are left out."""
    rule, looks, decisions = stored_rule(store.catalogue), stored_looks(store.catalogue), store.decisions
    if not looks:
        return []
    means = rule.centred(np.stack([look.confirmed for look in looks]))  # [looks, length]
    best: dict[tuple[int, int], float] = {}
    for start in range(0, len(looks), LOOKS_AT_ONCE):
        cosines = means[start : start + LOOKS_AT_ONCE] @ means.T
        for row, column in zip(*np.nonzero(cosines >= rule.plain_threshold), strict=True):
            if (pair := (looks[start + row].person, looks[column].person))[0] < pair[1]:
                best[pair] = max(best.get(pair, 0), round(float(cosines[row, column]), 3))
    now, names = decisions.successors(), decisions.names()
    told_apart = [
        {now.get(each, each) for each in pair} for pair in decisions.rows("SELECT person, other FROM differences")
    ]
    pairs = (pair for pair in best if names.keys() >= set(pair) and set(pair) not in told_apart)
    return sorted(((best[pair], *pair) for pair in pairs if not _are_often_together(store, *pair)), reverse=True)


def _are_often_together(store: Store, person: int, other: int) -> bool:
    tallies = "SELECT owner, photos FROM tallies WHERE owner IN (?, ?) ORDER BY photos"
    if len(counts := store.catalogue.rows(tallies, person, other)) < 2:
        return False
    (rarer, photos), (commoner, _) = counts
    query = """SELECT count(*) FROM faces AS one WHERE owner = ? AND verdict = 'is'
        AND EXISTS (SELECT 1 FROM faces WHERE owner = ? AND photo = one.photo AND verdict = 'is')"""
    return store.catalogue.value(query, rarer, commoner) > SHARE_OF_PHOTOS * photos
