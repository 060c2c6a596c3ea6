"""`library forget`: one person out of a library, and out of every export that was made from it."""

import os
from hashlib import sha256

import numpy as np

from facereduce import FacereduceError
from facereduce.jobs.forget.command import Tell, remove
from facereduce.jobs.forget.person import Person
from facereduce.jobs.library.finding import faces_where
from facereduce.jobs.library.wording import plural
from facereduce.jobs.results.names import one_spelling_each, tidy_name
from facereduce.jobs.results.spots import Spot
from facereduce.jobs.store import actions
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.portraits import Portraits
from facereduce.jobs.store.roots import drop_export, exists, exports_in
from facereduce.jobs.store.rows import places_where
from facereduce.jobs.store.store import Store, is_library
from facereduce.jobs.store.suggestions import confirmed_vectors
from facereduce.jobs.store.updating import is_being_updated
from facereduce.jobs.store.verdicts import Face, Kind
from facereduce.models.pipeline.catalogue import Models
from facereduce.toolkit import Location

SCRUB_SECONDS = 5
# A face that they would name, if another of theirs were not in its photo, goes too.
_THEIRS = """faces.id IN (SELECT id FROM faces WHERE owner = ?1
    UNION SELECT id FROM claims JOIN faces ON id = face WHERE claims.person = ?1 AND faces.person IS NULL)"""


class _KnownPerson(Person):
    """The library says which faces are theirs, so there are no photos of them to embed."""

    def __init__(self, store: Store, names: list[str], faces: list[Face], vectors: np.ndarray) -> None:
        super().__init__(names[0])
        self.names, self.known = set(names), _spots_of(store, faces)
        self._vectors, self._model = vectors, store.settings.model
        self._forgotten_before = store.decisions.forgotten_names()

    def has_name(self, name: str | None) -> bool:
        """An export that was away during an earlier `forget` may hold any of the names that went then."""
        return super().has_name(name) or self._forgotten_before.has_name(name or "")

    def own_vectors(self, models: Models) -> np.ndarray:
        is_same_model = models.embedder and models.embedder.file.sha256 == self._model
        return self._vectors if is_same_model else np.empty(0)


def forget(store: Store, name: str, yes: bool, tell: Tell, as_shown: str | None = None) -> str:
    """It can be run again, for an export that could not be reached.

    Gives a digest of the names and faces that go. With an earlier one `as_shown`, it refuses to remove any others.
    """
    decisions = store.decisions
    if decisions.forgotten_names().has_name(name := tidy_name(name)) and not decisions.find(name, "is_dropped"):
        who = _KnownPerson(store, [name], [], np.empty(0))
        who.gone = _spots_of(store, [verdict.face for verdict in decisions.verdicts("kind = ?", Kind.FORGOTTEN)])
        _remove_from_exports(store, who, yes, [], [], tell)
        return ""
    person = decisions.find(name) or decisions.find(name, "is_dropped") or decisions.person(name)
    people, names = _rows_and_names(decisions, person)
    faces, vectors = _faces_of(store, person), confirmed_vectors(store.catalogue, Portraits(decisions), person)
    who = _KnownPerson(store, names, faces, vectors)
    digest, left = sha256(repr([people, sorted(faces)]).encode()).hexdigest(), []
    if yes:
        with decisions.transaction():
            if as_shown is not None and (as_shown != digest or store.is_behind()):
                raise FacereduceError("their names or faces have changed. Load the page again, to see what will go.")
            actions.forget(decisions, people, names, faces)
        store.catch_up()
        if not store.scrub(SCRUB_SECONDS):
            left.append(
                "the last traces in the library, since another command is using it. Once that ends, run this again"
            )
    in_library = f"their name, their gallery photos, and the embeddings and crops of {plural(len(faces), 'face')}"
    _remove_from_exports(store, who, yes, [f"{store.folder}: {in_library}"], left, tell)
    return digest


def _rows_and_names(decisions: Decisions, person: int) -> tuple[list[int], list[str]]:
    """A former name that is now somebody else's is not theirs."""
    rows = decisions.rows(
        f"""WITH own AS (SELECT id, name, whole_name, became FROM people WHERE id IN {JSON_LIST})
        SELECT id, name FROM (SELECT * FROM own UNION SELECT id, name, whole_name, 0 FROM people
            WHERE is_dropped AND whole_name IN (SELECT whole_name FROM own)) ORDER BY became""",
        json_list(decisions.with_former(person)),
    )
    names = [name for _, name in rows if decisions.find(name) in (None, person)]
    return [id for id, _ in rows], list(one_spelling_each(names).values())


def _remove_from_exports(
    store: Store, who: Person, yes: bool, also_removed: list[str], also_left: list[str], tell: Tell
) -> None:
    exports, left = [], list(also_left)
    for export in exports_in(store.decisions):
        if is_library(export):
            left.append(f"{export}, a library that took people from this one. Run `library forget` on it too")
        elif obstacle := _obstacle_to(export):
            left.append(f"{export}, which {obstacle}. Once that is mended, run this again")
        else:
            exports.append(export)
    left.append("the gallery's folder, albums, and tags in the sidecars of folders that were not exported to")
    if store.catalogue.is_unfinished() or is_being_updated(store.folder):
        left.append("the photos that an update has yet to name, in which they will be a stranger")
    remove(who, exports, yes, also_removed, left, tell)
    for deleted in (export for export in exports if not exists(export)):
        drop_export(store.decisions, deleted)


def _obstacle_to(export: Location) -> str | None:
    try:
        if not exists(export):
            return "is not there, as when moved or unmounted"
    except (OSError, FacereduceError) as error:
        return f"cannot be reached ({error})"
    folder = export if export.root or export.is_folder() else export.parent
    return None if export.root or os.access(folder.path, os.R_OK | os.W_OK | os.X_OK) else "you may not change"


def _faces_of(store: Store, person: int) -> list[Face]:
    """With those that were last confirmed as theirs in photos that the catalogue does not know."""
    decisions, ids = store.decisions, store.decisions.with_former(person)
    digests = decisions.digests_said_of(ids)
    known = store.catalogue.column(f"SELECT digest FROM photos WHERE digest IN {JSON_LIST}", json_list(digests))
    last = {(each.face.digest, *each.face.box): each for each in decisions.verdicts_on(set(digests) - set(known))}
    unknown = [each.face for each in last.values() if each.kind is Kind.IS and each.person in ids]
    return faces_where(store, _THEIRS, person) + unknown


def _spots_of(store: Store, faces: list[Face]) -> set[Spot]:
    places = places_where(store, f"digest IN {JSON_LIST}", json_list(face.digest for face in faces))
    ids = {place.digest: place.image_id for some in places for place in some}
    return {Spot.at_centre(ids.get(face.digest, ""), face.digest, face.box) for face in faces}
