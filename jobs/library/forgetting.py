"""`library forget`: one person out of a library, and out of every export that was made from it."""

import numpy as np

from facereduce.jobs.forget.command import remove
from facereduce.jobs.forget.person import Person
from facereduce.jobs.library.finding import faces_where
from facereduce.jobs.library.status import of
from facereduce.jobs.results.spots import Spot
from facereduce.jobs.store.database import LISTED, listed
from facereduce.jobs.store.decisions import Face, Kind
from facereduce.jobs.store.roots import exists, exports_in
from facereduce.jobs.store.rows import places_where
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.suggestions import confirmed_vectors
from facereduce.jobs.store.updating import is_being_updated
from facereduce.models.pipeline.catalogue import Models

# A face that they would name, if another of theirs were not in its photo, goes too.
_THEIRS = """faces.id IN (SELECT id FROM faces WHERE owner = ?1
    UNION SELECT id FROM claims JOIN faces ON id = face WHERE claims.person = ?1 AND faces.person IS NULL)"""


class _KnownPerson(Person):
    """The library says which faces are theirs, so there are no photos of them to embed."""

    def __init__(self, names: list[str], spots: set[Spot], vectors: np.ndarray, model: str) -> None:
        super().__init__(names[0])
        self.names, self.known = set(names), spots
        self._vectors, self._model = vectors, model

    def own_vectors(self, models: Models) -> np.ndarray:
        is_same_model = models.embedder and models.embedder.file.sha256 == self._model
        return self._vectors if is_same_model else np.empty(0)


def forget(store: Store, name: str, yes: bool) -> None:
    """It can be run again, for an export that could not be reached."""
    decisions = store.decisions
    is_again = not decisions.find(name) and decisions.forgotten_names().has_name(name)
    person = None if is_again else decisions.person(name)
    if person:
        names = decisions.column(
            f"SELECT name FROM people WHERE id IN {LISTED} ORDER BY became", listed(decisions.with_former(person))
        )
        faces, vectors = (
            _faces_of(store, person),
            confirmed_vectors(store.catalogue, decisions, person, decisions.successors()),
        )
    else:
        names, faces, vectors = (
            [name],
            [each.face for each in decisions.verdicts("kind = ?", Kind.FORGOTTEN)],
            np.empty(0),
        )
    exports = exports_in(decisions)
    in_library = f"{store.folder}: their name, their gallery photos, and the embeddings of {of(len(faces), 'face')}"
    left = [
        f"{each}, which is not there. If it is on an unmounted disk, mount that and run this again"
        for each in exports
        if not exists(each)
    ]
    left += ["the gallery's folder, albums, and tags in the sidecars of folders that were not exported to"]
    if (
        store.catalogue.setting("is_unfinished")
        or not store.catalogue.setting("counts")
        or is_being_updated(store.folder)
    ):
        left += ["the photos that an update has yet to name, in which they will be a stranger"]
    who = _KnownPerson(names, _spots_of(store, faces), vectors, store.settings.model)
    # The exports come first, since a kill must not lose the former names. But none can hold up the library's part.
    try:
        remove(who, list(filter(exists, exports)), yes, [in_library] * bool(person), left)
    finally:
        if yes and person:
            decisions.forget(person, faces)
            store.catch_up()
            store.scrub()


def _faces_of(store: Store, person: int) -> list[Face]:
    """With those that were last confirmed as theirs in photos that the catalogue does not know."""
    decisions, ids = store.decisions, store.decisions.with_former(person)
    digests = decisions.column(f"SELECT DISTINCT digest FROM verdicts WHERE person IN {LISTED}", listed(ids))
    known = store.catalogue.column(f"SELECT digest FROM photos WHERE digest IN {LISTED}", listed(digests))
    last = {(each.face.digest, *each.face.box): each for each in decisions.verdicts_on(set(digests) - set(known))}
    unknown = [each.face for each in last.values() if each.kind is Kind.IS and each.person in ids]
    return faces_where(store, _THEIRS, person) + unknown


def _spots_of(store: Store, faces: list[Face]) -> set[Spot]:
    places = places_where(store, f"digest IN {LISTED}", listed(face.digest for face in faces))
    ids = {place.digest: place.image_id for some in places for place in some}
    return {Spot.at_centre(ids.get(face.digest, ""), face.digest, face.box) for face in faces}
