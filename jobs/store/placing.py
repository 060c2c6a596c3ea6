"""Bringing verdicts to the catalogue's faces. One holds for its photo's near copies too."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from math import dist
from operator import itemgetter

from facereduce.jobs.store.carrying import share_among_copies
from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.verdicts import Kind, Verdict
from facereduce.models.images.regions import Area


@dataclass
class Outcome:
    """Of all the verdicts on one face."""

    kind: Kind | None = None
    person: int | None = None
    is_not: set[int | None] = field(default_factory=set)

    def add(self, verdict: Verdict) -> None:
        kind, person = verdict.kind, verdict.person
        if self.kind is Kind.FORGOTTEN:
            return
        if kind is Kind.IS_NOT:
            self.is_not.add(person)
        else:
            self.kind, self.person = kind, person
            self.is_not.discard(person)
        if kind is Kind.WITHDRAWN or self.person in self.is_not:
            self.kind = self.person = None


@dataclass
class _Face:
    id: int
    area: Area
    is_drawn: bool  # no detector found it
    before: Outcome = field(default_factory=Outcome)
    after: Outcome = field(default_factory=Outcome)


def place_verdicts(
    catalogue: Catalogue, decisions: Decisions, photos: Iterable[int], had_verdicts: bool = True
) -> None:
    """A photo with no verdict is looked at only if it may have had some, which were taken back."""
    pictures = f"SELECT picture FROM photos WHERE id IN {JSON_LIST}"
    query = f"SELECT picture, id, digest, width, height FROM photos WHERE picture IN ({pictures}) ORDER BY picture"
    rows = catalogue.rows(query, json_list(photos))
    by_digest = decisions.verdicts_by_digest(digest for _, _, digest, _, _ in rows)
    now = decisions.successors()
    for _, group in groupby(rows, itemgetter(0)):
        copies = list(group)
        own = sorted(verdict for _, _, digest, _, _ in copies for verdict in by_digest[digest])
        if own and len(copies) > 1:
            with decisions.transaction():
                share_among_copies(decisions, [digest for _, _, digest, _, _ in copies])
        verdicts = [each.with_successor(now) for each in own]
        for _, photo, _, width, height in copies if verdicts or had_verdicts else ():
            _place_in_photo(catalogue, photo, (width, height), verdicts)


def yet_to_place(catalogue: Catalogue, decisions: Decisions, digests: Iterable[str]) -> dict[int, Outcome]:
    """By id, the faces in these photos that will change once the catalogue has caught up. It writes nothing."""
    if not (changed := decisions.changed_among(digests, catalogue.setting("revision", 0))):
        return {}
    now, by_digest = decisions.successors(), decisions.verdicts_by_digest(changed)
    outcomes: dict[int, Outcome] = {}
    query = f"SELECT id, digest, width, height FROM photos WHERE digest IN {JSON_LIST}"
    for photo, digest, width, height in catalogue.rows(query, json_list(changed)):
        faces = _faces_in(catalogue, photo, (width, height))
        for verdict in by_digest[digest]:
            if face := _face_under(verdict.face.area, faces):
                face.after.add(verdict.with_successor(now))
        outcomes |= {face.id: face.after for face in faces if face.after != face.before}
    return outcomes


def _face_under(area: Area, faces: list[_Face]) -> _Face | None:
    under = (face for face in faces if face.area.coincides_with(area))
    return min(under, key=lambda face: dist(face.area, area), default=None)


def _place_in_photo(catalogue: Catalogue, photo: int, size: tuple[int, int], verdicts: list[Verdict]) -> None:
    faces = _faces_in(catalogue, photo, size)
    for verdict in verdicts:
        if not (face := _face_under(verdict.face.area, faces)):
            faces.append(face := _drawn(catalogue, photo, verdict.face.area, size))
        face.after.add(verdict)
    for face in faces:
        if face.after != face.before:
            _record(catalogue, face)
        if face.is_drawn and face.after.kind is not Kind.IS:
            catalogue.run("DELETE FROM faces WHERE id = ?", face.id)
            catalogue.run("DELETE FROM rejections WHERE face = ?", face.id)
            catalogue.run("DELETE FROM former_groups WHERE face = ?", face.id)
        elif face.id < 0 and face.after.kind is Kind.IS and face.before.kind is not Kind.IS:
            catalogue.run("UPDATE photos SET has_crops = 0 WHERE id = ?", photo)  # so poor a face has none yet


def _faces_in(catalogue: Catalogue, photo: int, size: tuple[int, int]) -> list[_Face]:
    faces = []
    query = """SELECT id, score, verdict, person, (SELECT group_concat(person) FROM rejections WHERE face = id),
        x1, y1, x2, y2 FROM faces WHERE photo = ?"""
    for id, score, kind, person, rejected, *box in catalogue.rows(query, photo):
        is_not: set[int | None] = set(map(int, rejected.split(",") if rejected else ()))
        faces.append(
            _Face(id, Area.of_box(box, size), score is None, Outcome(kind and Kind(kind), kind and person, is_not))
        )
    return faces


def _drawn(catalogue: Catalogue, photo: int, area: Area, size: tuple[int, int]) -> _Face:
    id = catalogue.ids_without_vector(1)[0]
    catalogue.run(
        "INSERT INTO faces (id, photo, x1, y1, x2, y2) VALUES (?, ?, ?, ?, ?, ?)", id, photo, *area.box_in(size)
    )
    return _Face(id, area, is_drawn=True)


def _record(catalogue: Catalogue, face: _Face) -> None:
    """Whoever it has been said to be, or not to be, or has been taken for, is to learn again."""
    before, after = face.before, face.after
    claimants = catalogue.column("SELECT person FROM claims WHERE face = ?", face.id)
    people = {before.person, after.person, *before.is_not, *after.is_not, *claimants} - {None}
    catalogue.executemany("INSERT OR IGNORE INTO people_to_relearn VALUES (?)", zip(people))
    catalogue.run(
        "UPDATE faces SET verdict = ?, person = ?, similarity = NULL WHERE id = ?", after.kind, after.person, face.id
    )
    catalogue.run("INSERT OR IGNORE INTO changed_faces VALUES (?)", face.id)
    catalogue.run("DELETE FROM rejections WHERE face = ?", face.id)
    catalogue.executemany("INSERT INTO rejections VALUES (?, ?)", ((person, face.id) for person in after.is_not))
    if before.kind is Kind.NO_FACE:
        for former in catalogue.rows("DELETE FROM former_groups WHERE face = ? RETURNING *", face.id):
            catalogue.run("UPDATE faces SET group_number = ?2, may_group = ?3 WHERE id = ?1", *former)
    if after.kind is Kind.NO_FACE:
        catalogue.run("INSERT INTO former_groups SELECT id, group_number, may_group FROM faces WHERE id = ?", face.id)
    if after.kind in (Kind.NO_FACE, Kind.FORGOTTEN):
        catalogue.run("UPDATE faces SET group_number = NULL, may_group = 0 WHERE id = ?", face.id)
    if after.kind is Kind.FORGOTTEN:
        catalogue.run("DELETE FROM crops WHERE face = ?", face.id)
        if face.id >= 0:
            catalogue.erase_vector(face.id)
