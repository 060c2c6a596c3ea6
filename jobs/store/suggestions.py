"""Keeping the catalogue's suggested names as learning would give them.

Each person's `claims` are the faces that they would name if they were alone. A face is suggested as its best claim. So
only the people whom a change touches learn again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from math import inf

import numpy as np

from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.portraits import Portraits
from facereduce.jobs.store.settings import Settings
from facereduce.models.people import learning
from facereduce.models.people.gallery import SCORES_AT_ONCE, once_in_each_photo
from facereduce.models.people.learning import Learner, Look, Rule, Taught
from facereduce.models.people.packing import unit, unpack

PHOTOS_AT_ONCE = 50_000
SMALL_ARCHIVE, GROWTH = 5000, 1.2  # of more faces, the centre is taken again only once they have grown so much
_DECIDED = "SELECT id FROM faces INDEXED BY faces_decided WHERE verdict IS NOT NULL AND id >= 0"


class Suggestions:
    """For one transaction of the catalogue."""

    def __init__(self, catalogue: Catalogue, decisions: Decisions) -> None:
        self._catalogue, self._settings = catalogue, Settings.of(decisions)
        self._archive, self._taught = cache(catalogue.all_vectors), cache(self._read_taught)
        self._portraits, self._successors = Portraits(decisions), decisions.successors()

    def take_in_new_faces(self) -> None:
        catalogue, count = self._catalogue, self._catalogue.vector_count()
        centred = catalogue.setting("centred_faces", 0)
        if count > (centred if centred <= SMALL_ARCHIVE else centred * GROWTH):
            centre, share = learning.centre_of(self._archive())
            catalogue.set("centre", [centre.tolist(), share])
            catalogue.set("centred_faces", count)
            catalogue.set("rule", None)
        self.follow(range(catalogue.setting("named_faces", 0), count))
        catalogue.set("named_faces", count)

    def follow(self, new_faces: Sequence[int] = ()) -> None:
        """What has been decided, and these faces."""
        catalogue = self._catalogue
        changed_faces = [*catalogue.column("DELETE FROM changed_faces RETURNING face"), *new_faces]
        people = set(catalogue.column("DELETE FROM people_to_relearn RETURNING person"))
        before, after = self._renew_looks(people)
        look_ids, looks, means = self._looks()
        rule = self._rule(looks)
        if catalogue.setting("rule") != list(rule[1:]):
            catalogue.set("rule", list(rule[1:]))
            people |= {look.person for look in looks}
        elif looks:
            people |= learning.rivals_of([*before, *after], looks, rule)
            people |= self._who_might_name(changed_faces, looks, means, rule)
        photos = self._learn(people, look_ids, looks, rule) | set(catalogue.photos_of(changed_faces))
        ordered = sorted(photos)
        for start in range(0, len(ordered), PHOTOS_AT_ONCE):
            self._name_faces_in(ordered[start : start + PHOTOS_AT_ONCE])

    def _read_taught(self, person: int) -> Taught:
        rejected = self._catalogue.column("SELECT face FROM rejections WHERE person = ? AND face >= 0", person)
        return Taught(confirmed_vectors(self._catalogue, self._portraits, person), np.array(rejected, np.int64))

    def _renew_looks(self, people: Iterable[int]) -> tuple[list[Look], list[Look]]:
        """Gives theirs before and after."""
        query = f"DELETE FROM looks WHERE person IN {JSON_LIST} RETURNING person, confirmed, size"
        before = [
            Look(person, _floats(confirmed), size)
            for person, confirmed, size in self._catalogue.rows(query, json_list(people))
        ]
        after = [
            look
            for person in set(people) - self._successors.keys()
            for look in learning.looks_of(person, self._taught(person).confirmed)
        ]
        rows = ((person, confirmed.tobytes(), size) for person, confirmed, size in after)
        self._catalogue.executemany("INSERT INTO looks VALUES (?, ?, ?, NULL)", rows)
        return before, after

    def _looks(self) -> tuple[list[int], list[Look], list[bytes | None]]:
        """Their ids, the looks, and the mean that each has learnt."""
        rows = self._catalogue.rows("SELECT rowid, mean FROM looks ORDER BY person, rowid")
        return [id for id, _ in rows], stored_looks(self._catalogue), [mean for _, mean in rows]

    def _rule(self, looks: list[Look]) -> Rule:
        centre, share = self._catalogue.setting("centre", [[0], 0])
        return learning.rule_for(
            looks, np.array(centre, np.float32), share, self._settings.thresholds, self._settings.false_name_rate
        )

    def _who_might_name(
        self, faces: Sequence[int], looks: list[Look], means: list[bytes | None], rule: Rule
    ) -> set[int]:
        faces = [face for face in faces if face >= 0]
        plain = unit(np.stack([look.confirmed for look in looks]))
        learnt = np.stack([_floats(mean) if mean else own for mean, own in zip(means, plain, strict=True)])
        is_near, step = np.zeros(len(looks), bool), max(1, SCORES_AT_ONCE // len(looks))
        for start in range(0, len(faces), step):
            vectors = unpack(self._catalogue.vectors_of(faces[start : start + step]))
            is_near |= (vectors @ plain.T).max(axis=0) >= rule.plain_threshold
            is_near |= (rule.centred(vectors) @ learnt.T).max(axis=0) >= (rule.threshold or inf)
            if is_near.all():
                break
        return {look.person for look, near in zip(looks, is_near, strict=True) if near}

    def _learn(self, people: set[int], look_ids: list[int], looks: list[Look], rule: Rule) -> set[int]:
        """Gives the photos in which a claim has changed."""
        catalogue, found = self._catalogue, defaultdict(list)
        learners = people & {look.person for look in looks} if catalogue.vector_count() else set()
        if learners:
            is_open = np.ones(catalogue.vector_count(), bool)
            is_open[catalogue.column(_DECIDED)] = False
            for learnt in Learner(self._archive(), is_open, looks, rule).learn(learners, self._taught):
                catalogue.run("UPDATE looks SET mean = ? WHERE rowid = ?", learnt.mean.tobytes(), look_ids[learnt.look])
                found[looks[learnt.look].person].append(learnt)
        photos: set[int] = set()
        for person in people:
            pairs = (
                pair
                for each in found[person]
                for pair in zip(each.cosines.astype(float).round(3).tolist(), each.faces.tolist(), strict=True)
            )
            photos.update(self._replace_claims(person, {face: cosine for cosine, face in sorted(pairs)}))
        return photos

    def _replace_claims(self, person: int, claims: dict[int, float]) -> list[int]:
        before = dict(self._catalogue.rows("SELECT face, cosine FROM claims WHERE person = ?", person))
        gone, new = before.keys() - claims.keys(), sorted(claims.items() - before.items())
        self._catalogue.executemany(
            "DELETE FROM claims WHERE person = ? AND face = ?", ((person, face) for face in gone)
        )
        self._catalogue.executemany("REPLACE INTO claims VALUES (?, ?, ?)", ((person, *claim) for claim in new))
        return self._catalogue.photos_of([*gone, *(face for face, _ in new)])

    def _name_faces_in(self, photos: list[int]) -> None:
        """A confirmed face takes part with a cosine of 2, so that its person is not suggested again in its photo."""
        rows = self._catalogue.rows(
            f"""SELECT id, photo, verdict IS NULL, faces.person, similarity,
                iif(verdict IS NULL, claims.person, faces.person), iif(verdict IS NULL, max(cosine), 2)
            FROM faces LEFT JOIN claims ON face = id
            WHERE photo IN {JSON_LIST} AND (faces.person IS NOT NULL OR (face IS NOT NULL AND verdict IS NULL))
            GROUP BY id""",
            json_list(photos),
        )
        photo, person, cosine = np.nan_to_num(np.array([(row[1], *row[5:]) for row in rows], float).reshape(-1, 3).T)
        near_certain = self._settings.thresholds.near_certain if self._settings.thresholds else inf
        is_named = once_in_each_photo(photo, person, cosine, near_certain)
        changes = [
            (*now, id)
            for (id, _, is_open, *both), keeps in zip(rows, is_named, strict=True)
            if is_open and (now := both[2:] if keeps else [None, None]) != both[:2]
        ]
        self._catalogue.executemany("UPDATE faces SET person = ?, similarity = ? WHERE id = ?", changes)


def stored_looks(catalogue: Catalogue) -> list[Look]:
    rows = catalogue.rows("SELECT person, confirmed, size FROM looks ORDER BY person, rowid")
    return [Look(person, _floats(confirmed), size) for person, confirmed, size in rows]


def stored_rule(catalogue: Catalogue) -> Rule:
    """By which the suggestions were made."""
    return Rule(np.array(catalogue.setting("centre", [[0]])[0], np.float32), *catalogue.setting("rule") or [inf])


def confirmed_vectors(catalogue: Catalogue, portraits: Portraits, person: int) -> np.ndarray:
    """Of their gallery's photos and their confirmed faces, [N, length]."""
    faces = catalogue.column(f"{_DECIDED} AND person = ?", person)
    return np.array([*portraits.embeddings(person).values(), *unpack(catalogue.vectors_of(faces))], np.float32)


def _floats(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.float32)
