"""Which faces are one person's: for sure, in doubt, and those that look like them but are somebody else's."""

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError, Photos
from facereduce.jobs.faces.gallery import EmbedPortraits, labelled_photos, person_of
from facereduce.jobs.faces.model_job import model_errors_are_fatal, models_of
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FlatFaces, digests_of, upgraded
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice, Models
from facereduce.toolkit import InputFile, Location, Options, list_inputs, open_workers

MOST_LEARNT_FROM = 1000  # of the sure faces
SURE_ABOVE = 0.17  # the threshold. A brother's faces lie between the two.
BETTER_BY = 0.05  # a cosine, for one match to count as better than another
SAME_FACE = 0.8  # the cosine of a face with a crop of it


class FaceResults(NamedTuple):
    about: dict[str, Any]
    batches: Callable[[], Iterable[pa.Table]]
    corrections: Corrections


class Likeness(NamedTuple):
    cosine: float  # with the person's own photos
    best: float  # or with their sure faces too
    is_sure: bool
    embedding: np.ndarray | None  # if it is one to learn from
    model: Models


class _Seen(NamedTuple):
    """A face in some results that looks like the person, or has one of their names."""

    spot: Spot
    like: Spot | None  # as it is among those that look like them
    name: str | None
    similarity: float | None
    is_confirmed: bool


class Person:
    location: Location | None = None  # of their photos

    def __init__(self, name: str, threshold: float | None = None, choice: ModelChoice | None = None) -> None:
        self.name, self._threshold, self._choice = name, threshold, choice or ModelChoice()
        self.names = {name}  # and any other under which the results have them
        self.known: set[Spot] = set()  # faces that are theirs whatever the results say
        self.gone: set[Spot] = set()  # faces that were forgotten before, and may be anyone's
        self.sure: set[Spot] = set()
        self.doubtful: dict[Spot, float] = {}  # with their cosines
        self.others: dict[Spot, str | None] = {}  # with their names
        self._learnt: dict[Models, list[np.ndarray]] = {}

    def own_vectors(self, models: Models) -> np.ndarray:
        """Of their own photos, [N, length]. There may be none by these models."""
        raise NotImplementedError

    def find_in(self, results: Sequence[FaceResults]) -> None:
        """Twice: the sure faces show the person in more ways than a few portraits do."""
        for is_first in True, False:
            alike = dict(each for some in results if some.about.get("embeddings") for each in self._alike(some))
            if is_first:
                self.names |= {name for some in results for name in self._other_names(some, alike)}
            self._sort_out(results, alike)
            for spot in sorted(self.sure & alike.keys(), key=repr)[:MOST_LEARNT_FROM] if is_first else ():
                if (embedding := alike[spot].embedding) is not None:
                    self._learnt[alike[spot].model].append(embedding)

    def has_name(self, name: str | None) -> bool:
        return whole_name(name or "") in map(whole_name, self.names)

    def among(self, crops: list[InputFile]) -> list[str]:
        """The ids of those that show this person."""
        with model_errors_are_fatal():
            models = next(iter(self._learnt), None) or self._choice.models(embeds=True)
        ids, vectors, _ = _embedded(crops, models, strict=False)
        if not ids or not len(self.own_vectors(models)):
            return []
        gallery = self._gallery(self.own_vectors(models), models)
        is_theirs = gallery.reaches_threshold(gallery.nearest_to(vectors))
        for embedding in self._learnt.get(models, ()):
            is_theirs |= vectors @ embedding >= SAME_FACE
        return np.array(ids)[is_theirs].tolist()

    def _alike(self, results: FaceResults) -> Iterator[tuple[Spot, Likeness]]:
        with model_errors_are_fatal():
            models = models_of(upgraded(results.about), self._choice)
        if not len(portraits := self.own_vectors(models)):
            return
        own = self._gallery(portraits, models)
        learnt = self._gallery(np.vstack([portraits, *self._learnt.setdefault(models, [])]), models)
        for rows in results.batches():
            if not (faces := FlatFaces.of(rows)).has_embedding.any():
                continue
            vectors, recognisable = faces.embeddings, faces.recognisable
            closest = [gallery.nearest_to(vectors) for gallery in (own, learnt)]
            cosines, best = own.scores(closest[0])[1], learnt.scores(closest[1])[1]
            is_alike = own.reaches_threshold(closest[0]) | learnt.reaches_threshold(closest[1])
            is_named = _among(faces, self.has_name)
            for face, spot in _spots_of(rows, faces, (is_alike | is_named) & faces.has_embedding):
                is_sure = cosines[face] >= (own.threshold or 0) + SURE_ABOVE
                embedding = vectors[face].copy() if recognisable[face] else None
                yield spot, Likeness(cosines[face], max(cosines[face], best[face]), is_sure, embedding, models)

    def _other_names(self, results: FaceResults, alike: dict[Spot, Likeness]) -> Iterator[str]:
        """Those that the gallery mostly gave to sure faces, if it does not have the person under their own."""
        named = Counter(name for rows in results.batches() for name in FlatFaces.of(rows).columns["name"].to_pylist())
        if self._is_from_gallery_of(results) or any(map(self.has_name, named)):
            return
        seen = {each.spot: each for each in self._seen_in(results, alike) if each.like and not each.is_confirmed}
        sure = Counter(each.name for each in seen.values() if each.like and alike[each.like].is_sure)
        for name in (name for name, count in sure.items() if name and 2 * count > named[name]):
            if not self._is_another_in_gallery(name, results, next(iter(alike.values())).model):
                yield name

    def _is_another_in_gallery(self, name: str, results: FaceResults, models: Models) -> bool:
        """Such as a brother, whose name the faces of someone outside the gallery may have got."""
        folder = gallery_of(results.about)
        listed = labelled_photos(folder) if folder and folder.is_folder() else []
        files = [file for file in listed if whole_name(person_of(file.id)) == whole_name(name)]
        if not files or not len(theirs := _embedded(files, models, strict=True)[1]):
            return False
        own, other = (self._gallery(each, models) for each in (self.own_vectors(models), theirs))
        least = models.thresholds.same_person if models.thresholds else (own.threshold or 0) + SURE_ABOVE
        return bool(own.scores(own.nearest_to(other.people))[1][0] < least)

    def _sort_out(self, results: Sequence[FaceResults], alike: dict[Spot, Likeness]) -> None:
        named: set[Spot] = set()
        disputed: set[Spot] = set()
        self.others = {}
        for some in results:
            seen = list(self._seen_in(some, alike))
            # An unnamed face's similarity is to the nearest in the gallery, who may be this person in other photos.
            knows_rivals = self._is_from_gallery_of(some) or not any(self.has_name(each.name) for each in seen)
            for spot, like, name, similarity, is_confirmed in seen:
                if self.has_name(name):
                    named |= {spot, like or spot}
                elif like and name and (is_confirmed or (similarity or 1) + BETTER_BY > alike[like].cosine):
                    self.others[like] = name
                elif like and name:
                    disputed.add(like)
                elif like and knows_rivals and (similarity or -1) > alike[like].best + BETTER_BY:
                    self.others.setdefault(like, None)
        self.others = {spot: name for spot, name in self.others.items() if spot not in named}
        left = {spot: likeness for spot, likeness in alike.items() if spot not in self.others}
        self.sure = (
            self.known | named | {spot for spot, likeness in left.items() if likeness.is_sure and spot not in disputed}
        )
        self.doubtful = {spot: likeness.cosine for spot, likeness in left.items() if spot not in self.sure}

    def _seen_in(self, results: FaceResults, alike: dict[Spot, Likeness]) -> Iterator[_Seen]:
        spots = Spots(alike)
        for rows in results.batches():
            faces = FlatFaces.of(rows)
            likes = dict.fromkeys((face, spot) for spot, face in faces.at(spots, rows))
            likes_or_names = [*likes, *((int(face), None) for face in np.flatnonzero(_among(faces, self.has_name)))]
            confirmed = {face: line.name for line, face in results.corrections.matches(faces, rows)}
            own = dict(_spots_of(rows, faces, np.isin(np.arange(len(faces.photo)), [at for at, _ in likes_or_names])))
            for face, like in likes_or_names:
                name, similarity = (faces.columns[column][face].as_py() for column in ("name", "similarity"))
                yield _Seen(own[face], like, name, similarity, bool(confirmed.get(face)))

    def _is_from_gallery_of(self, results: FaceResults) -> bool:
        return bool(self.location and str(self.location.parent) == str(gallery_of(results.about)))

    def _gallery(self, vectors: np.ndarray, models: Models) -> Gallery:
        if not models.thresholds and self._threshold is None:
            raise FacereduceError("no threshold is known for the model of these results. Give one with --threshold.")
        names = [self.name] * len(vectors)
        return Gallery.build(names, names, vectors, models.thresholds, threshold=self._threshold)


class PersonInPhotos(Person):
    """One person's folder or photo, as in a gallery."""

    location: Location

    def __init__(self, photos: str, threshold: float | None, choice: ModelChoice) -> None:
        self.location = Location.parse(photos)
        self._files, self._embedded = list_inputs(self.location, Photos()), cache(self._embed_own)
        super().__init__(
            person_of(posixpath.basename(str(self.location)) + "/" * self.location.is_folder()), threshold, choice
        )

    def own_vectors(self, models: Models) -> np.ndarray:
        return self._embedded(models)

    def _embed_own(self, models: Models) -> np.ndarray:
        ids, vectors, warnings = _embedded(self._files, models, strict=True)
        if not ids:
            raise FacereduceError("\n".join([f"{self.location} has no usable photo.", *warnings[:10]]))
        for warning in warnings:
            print(warning, file=sys.stderr)
        return vectors


def gallery_of(about: dict[str, Any]) -> Location | None:
    folder = (about.get("gallery") or {}).get("folder")
    return Location.parse(folder) if folder else None


def _among(faces: FlatFaces, is_theirs: Callable[[str | None], bool]) -> np.ndarray:
    names = faces.columns["name"].dictionary_encode(null_encoding="encode")
    return np.array(list(map(is_theirs, names.dictionary.to_pylist())), bool)[names.indices.to_numpy()]


def _spots_of(rows: pa.Table, faces: FlatFaces, is_chosen: np.ndarray) -> Iterator[tuple[int, Spot]]:
    digests = digests_of(rows) if is_chosen.any() else []
    for face in np.flatnonzero(is_chosen).tolist():
        row = int(faces.photo[face])
        yield face, Spot.at_centre(rows[0][row].as_py() or "", digests[row], faces.columns["box"][face].as_py())


def _embedded(files: list[InputFile], models: Models, strict: bool) -> tuple[list[str], np.ndarray, list[str]]:
    with open_workers(Options(local=True, quiet=True)) as workers:
        return EmbedPortraits(models, "cpu", strict=strict).embed(files, workers, "person")
