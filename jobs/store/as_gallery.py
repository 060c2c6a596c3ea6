"""A library where a gallery is asked for: `LIB` for all its people, or `LIB:Name` for one."""

import hashlib
import os
from typing import Any, NamedTuple

import numpy as np

from facereduce.jobs.results.spots import Spot
from facereduce.jobs.store.portraits import Portraits
from facereduce.jobs.store.store import Store, is_library
from facereduce.jobs.store.suggestions import confirmed_vectors
from facereduce.models.people.learning import looks_of
from facereduce.models.people.packing import unit, unpack
from facereduce.toolkit import Location

MOST_FACES = 20  # of a person's confirmed ones, and as many of their sure ones
SURE = 0.55  # cosine


class LibraryPeople(NamedTuple):
    location: Location
    model: dict[str, str]  # that made the embeddings
    people: list[str]  # some may have no face that can be recognised
    looks: list[tuple[str, np.ndarray]]  # a name and its embeddings [N, length]. A child and the adult are two looks.
    decided: list[tuple[Spot, str | None]]  # faces and their confirmed names, whoever's, or no name
    rejected: list[tuple[Spot, str]]  # faces that have neither, and a name that is not theirs

    @classmethod
    def at(cls, text: "str | os.PathLike[str]") -> "LibraryPeople | None":
        if not (found := library_in(text)):
            return None
        with Store.open(found[0]) as store, store.catalogue.transaction(writes=False):
            names = store.decisions.names()
            if found[1] is not None:
                names = {(person := store.decisions.person(found[1])): names[person]}
            portraits = Portraits(store.decisions)
            looks = [(name, each) for person, name in names.items() for each in _looks(store, portraits, person)]
            model = store.settings.models["model"]
            return cls(found[0], model, list(names.values()), looks, *_verdicts(store))

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(name.encode() + vectors.tobytes() for name, vectors in self.looks)).digest()


def library_in(text: "str | os.PathLike[str]") -> tuple[Location, str | None] | None:
    """With the name after it, if there is one. Both may hold colons."""
    if "://" in (text := os.fspath(text).removeprefix("file://")):
        return None
    ends = [len(text)] + [at for at, character in enumerate(text) if character == ":" and not os.path.exists(text)]
    found = ((Location.parse(text[:end]), text[end + 1 :] if end < len(text) else None) for end in ends if end)
    return next((each for each in found if is_library(each[0])), None)


def _looks(store: Store, portraits: Portraits, person: int) -> list[np.ndarray]:
    if not len(confirmed := confirmed_vectors(store.catalogue, portraits, person)):
        return []
    sure = store.catalogue.column("SELECT id FROM faces WHERE owner = ? AND similarity >= ? ORDER BY id", person, SURE)
    means = unit(np.stack([look.confirmed for look in looks_of(person, confirmed)]))
    sure_vectors = unpack(store.catalogue.vectors_of(sure[:: len(sure) // MOST_FACES + 1])).reshape(-1, means.shape[1])
    of_confirmed, of_sure = ((each @ means.T).argmax(axis=1) for each in (confirmed, sure_vectors))
    looks = ((confirmed[of_confirmed == look], sure_vectors[of_sure == look]) for look in np.unique(of_confirmed))
    return [np.vstack([own[:: len(own) // MOST_FACES + 1], more]) for own, more in looks]


def _verdicts(store: Store) -> tuple[list[tuple[Spot, Any]], list[tuple[Spot, Any]]]:
    names = store.decisions.names()

    def faces(table: str, condition: str) -> list[tuple[Spot, Any]]:
        rows = store.catalogue.rows(
            f"""SELECT digest, said.person, x1, y1, x2, y2 FROM {table} CROSS JOIN photos ON photos.id = photo
            WHERE score IS NOT NULL AND {condition}"""
        )
        return [(Spot.at_centre("", digest, box), names.get(person)) for digest, person, *box in rows]

    rejected = faces("rejections AS said CROSS JOIN faces ON faces.id = face", "verdict IS NULL")
    return faces("faces AS said", "verdict IS NOT NULL"), rejected
