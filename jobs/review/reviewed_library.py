"""A library as the app uses it. A decision is about what a page showed, and it does not wait for learning."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from facereduce import FacereduceError
from facereduce.jobs.forget.command import Section
from facereduce.jobs.library.finding import faces_by_id
from facereduce.jobs.library.forgetting import forget
from facereduce.jobs.library.library import Library, checked_name, remarks_on_name
from facereduce.jobs.library.wording import action_in_words, plural
from facereduce.jobs.review import tiles
from facereduce.jobs.review.follower import Follower
from facereduce.jobs.review.tiles import face_key, id_in
from facereduce.jobs.store import actions
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.history import action_numbered, last_action
from facereduce.jobs.store.rows import places_of
from facereduce.jobs.store.store import Store, is_library
from facereduce.jobs.store.verdicts import Face, Kind
from facereduce.models.pipeline.catalogue import Path

LEAST_BOX = 4  # pixels
PATIENCE_SECONDS = 2  # for the catalogue to follow, where a page would be bare or wrong without that
Some = TypeVar("Some")


class Shown(NamedTuple):
    """A face as a page showed it."""

    key: str
    person: int  # or 0
    last_action: int  # when the page was made

    @classmethod
    def parse(cls, text: str) -> "Shown":
        key, person, action = text.split(":")
        id_in(key)  # which refuses what is no key
        return cls(key, int(person), int(action))


class Saved(NamedTuple):
    action: int
    words: str


class ReviewedLibrary(Library):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if is_library(self.location) and not os.access(self.location.path, os.W_OK):
            raise FacereduceError(f"{self.location} cannot be written, so no decision could be saved. Review a copy.")
        with self._reading() as store:
            self.identity = store.decisions.identity()
        self.follower = Follower(self.location)

    @contextmanager
    def reading(self) -> Iterator[Store]:
        """At once, though the catalogue may not have followed the last decisions."""
        with self._open() as store, store.catalogue.transaction(writes=False):
            yield store

    def name_faces(self, shown: Sequence[Shown], name: str, left_out: Sequence[Shown] = ()) -> Saved:
        name = checked_name(name)
        with self._saving() as store:
            faces, remarks = _require_some(_unchanged(store, shown)), remarks_on_name(store, name)
            actions.name(store.decisions, list(faces.values()), name, list(_unchanged(store, left_out).values()))
            return _saved(store.decisions, len(set(shown)) - len(faces), remarks)

    def say_of_faces(self, shown: Sequence[Shown], kind: Kind) -> Saved:
        """To confirm or reject is to do so for the person that each face was shown as."""
        is_about_people = kind in (Kind.IS, Kind.IS_NOT)
        if is_about_people and not (shown := [each for each in shown if each.person]):
            raise FacereduceError("none of these faces has a name.")
        with self._saving() as store:
            names, now = store.decisions.names(), store.decisions.successors()
            by_person: dict[int | None, list[Face]] = defaultdict(list)
            for each, face in _unchanged(store, shown).items():
                if not is_about_people:
                    by_person[None].append(face)
                elif (person := now.get(each.person, each.person)) in names:
                    by_person[person].append(face)
            actions.say_of(store.decisions, kind, _require_some(by_person))
            return _saved(store.decisions, passed_over=len(set(shown)) - sum(map(len, by_person.values())))

    def ignore_group(self, group: int, last_action: int, left_out: Sequence[Shown]) -> Saved:
        """All its faces, seen or not, but for those that were left out."""
        with self.reading() as store:
            keys = set(tiles.keys_in_group(store, group)) - {each.key for each in left_out}
        return self.say_of_faces([Shown(key, 0, last_action) for key in sorted(keys)], Kind.IGNORED)

    def name_box(self, digest: str, shares: Sequence[float], name: str) -> Saved:
        """A face that the detector has missed. Its edges are shares of the photo's width and height."""
        name = checked_name(name)
        with self._saving() as store:
            if not (places := places_of(store, digest)):
                raise FacereduceError("that photo is no longer in the library.")
            size = places[0].width or 0, places[0].height or 0
            box = [round(min(max(share, 0), 1) * side, 2) for share, side in zip(shares, size * 2, strict=True)]
            if not (box[2] - box[0] >= LEAST_BOX and box[3] - box[1] >= LEAST_BOX):
                raise FacereduceError(f"a box is at least {LEAST_BOX} pixels wide and high.")
            face = places[0].face(box)
            for verdict in store.decisions.verdicts("digest = ? AND kind = ?", digest, Kind.FORGOTTEN):
                if verdict.face.area.coincides_with(face.area):
                    raise FacereduceError("that face has been forgotten.")
            remarks = remarks_on_name(store, name)
            actions.name(store.decisions, [face], name)
            return _saved(store.decisions, remarks=remarks)

    def rename_person(self, person: int, name: str) -> Saved:
        name = checked_name(name)
        with self._saving() as store:
            if name == (old := name_of(store.decisions, person)):
                raise FacereduceError("that is their name already.")
            actions.rename(store.decisions, old, name)
            return _saved(store.decisions)

    def merge(self, person: int, into: int) -> Saved:
        with self._saving() as store:
            actions.rename(store.decisions, *_two_names(store.decisions, person, into))
            return _saved(store.decisions)

    def tell_apart(self, person: int, other: int) -> Saved:
        with self._saving() as store:
            _two_names(store.decisions, person, other)
            actions.tell_apart(store.decisions, person, other)
            return _saved(store.decisions)

    def take_back(self, number: int) -> str:
        """Any decision, and not only the last, which may be another tab's."""
        with self._saving() as store:
            if (undone := actions.undo(store.decisions, number)).kind == "forget":
                raise FacereduceError("forgetting cannot be undone.")
            return f"Took back {action_in_words(undone)}."

    def preview_forgetting(self, name: str) -> tuple[list[Section], str]:
        """What would go, and the digest with which `forget_as_shown` removes just that."""
        sections: list[Section] = []
        with self._caught_up() as store:
            return sections, forget(store, name, False, sections.append)

    def forget_as_shown(self, person: int, digest: str) -> list[Section]:
        sections: list[Section] = []
        with self._caught_up() as store:
            name = name_of(store.decisions, person)
            try:
                forget(store, name, True, sections.append, digest)
            except (FacereduceError, OSError) as error:
                if person in store.decisions.names():
                    raise
                stopped = f"whatever came after this error: {error}. Once that is mended, run this again"
                sections.append(Section("left", "They are forgotten in the library, but this is left:", [stopped]))
        return sections

    @contextmanager
    def _caught_up(self) -> Iterator[Store]:
        """For forgetting, since which faces are theirs depends on all that has been learnt."""
        self.follower.wake(PATIENCE_SECONDS)
        with self._open() as store:
            if store.is_behind():
                raise FacereduceError("the library has yet to learn from your last decisions. Try again when it has.")
            yield store

    @contextmanager
    def _saving(self) -> Iterator[Store]:
        """No other decision comes between the checks and the saving, and an error saves nothing."""
        with self.reading() as store, store.decisions.transaction():
            yield store
        self.follower.wake()

    @contextmanager
    def _open(self) -> Iterator[Store]:
        with Store.open(self.location, catches_up=False) as store:
            if store.decisions.identity() != self.identity:
                raise FacereduceError(f"{self.location} is another library now. Start `library review` again.")
            yield store


def name_of(decisions: Decisions, person: int) -> str:
    if name := decisions.names().get(person):
        return name
    raise FacereduceError("that person has been renamed, merged or removed meanwhile. Load the page again.")


def _two_names(decisions: Decisions, person: int, other: int) -> tuple[str, str]:
    if person == other:
        raise FacereduceError("that takes two people.")
    return name_of(decisions, person), name_of(decisions, other)


def _unchanged(store: Store, shown: Sequence[Shown]) -> dict[Shown, Face]:
    """Those that are still there, and that no later decision is about, as in another tab."""
    found = faces_by_id(store, (id_in(each.key) for each in shown))
    faces = {face_key(id, face.digest, face.box): face for id, face in found.items()}
    on_photo = store.decisions.verdicts_by_digest(face.digest for face in faces.values())

    def is_unchanged(each: Shown, face: Face) -> bool:
        on_face = (verdict for verdict in on_photo[face.digest] if verdict.face.area.coincides_with(face.area))
        return not any(verdict.action > each.last_action or verdict.kind is Kind.FORGOTTEN for verdict in on_face)

    return {each: face for each in shown if (face := faces.get(each.key)) and is_unchanged(each, face)}


def _require_some(faces: Some) -> Some:
    if not faces:
        raise FacereduceError("these faces have been decided elsewhere meanwhile, or have gone. Load the page again.")
    return faces


def _saved(decisions: Decisions, passed_over: int = 0, remarks: Sequence[str] = ()) -> Saved:
    action = action_numbered(decisions, last_action(decisions))
    assert action
    sentences = [f"Saved: {action_in_words(action)}.", *remarks]
    if passed_over:
        sentences.append(f"Passed over {plural(passed_over, 'face')} that had been decided elsewhere, or had gone.")
    return Saved(action.id, " ".join(sentences))
