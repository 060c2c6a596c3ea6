"""Which faces are one person's. An uncertain match counts as this person."""

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError, Photos
from facereduce.jobs.faces.gallery import EmbedPortraits, person_of
from facereduce.jobs.faces.model_job import model_errors_are_fatal, models_of
from facereduce.jobs.results.face_rows import FlatFaces, upgraded
from facereduce.jobs.results.forgotten import Spot
from facereduce.jobs.results.names import whole_name
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice, Models
from facereduce.toolkit import InputFile, Location, Options, list_inputs, open_workers

MOST_LEARNT_FROM = 1000  # of the faces that are found at first


class FaceResults(NamedTuple):
    about: dict[str, Any]
    batches: Callable[[], Iterable[pa.Table]]


class Person:
    def __init__(self, photos: str, threshold: float | None, choice: ModelChoice) -> None:
        self.location = Location.parse(photos)
        self._files, self._threshold, self._choice = list_inputs(self.location, Photos()), threshold, choice
        self.name = person_of(posixpath.basename(str(self.location)) + "/" * self.location.is_folder())
        self.names = {self.name}  # and any other that most of their faces carry
        self.spots: set[Spot] = set()
        self._models: list[Models] = []
        self._own_vectors = cache(self._embed_own)

    def find_in(self, results: Sequence[FaceResults]) -> None:
        for each in results:
            if each.about.get("embeddings"):
                self._find_by_likeness(each)
        known = set(map(whole_name, self.names))
        for rows in (rows for each in results for rows in each.batches()):
            names = (faces := FlatFaces.of(rows)).columns["name"].to_pylist()
            self._take(rows, faces, [at for at, name in enumerate(names) if name and whole_name(name) in known])

    def among(self, crops: list[InputFile]) -> list[str]:
        """The ids of those that show this person."""
        with model_errors_are_fatal():
            models = self._models[0] if self._models else self._choice.models(embeds=True)
        ids, vectors, _ = _embedded(crops, models, strict=False)
        gallery = self._gallery(self._own_vectors(models), models)
        return np.array(ids)[gallery.reaches_threshold(gallery.nearest_to(vectors))].tolist() if ids else []

    def _find_by_likeness(self, results: FaceResults) -> None:
        """Twice: the faces that are found at first show the person in more ways than a few portraits do."""
        with model_errors_are_fatal():
            self._models.append(models := models_of(upgraded(results.about), self._choice))
        vectors = self._own_vectors(models)
        for _ in range(2):
            gallery, learnt = self._gallery(vectors, models), [vectors]
            named: Counter[str] = Counter()
            alike: Counter[str] = Counter()
            for rows in results.batches():
                if not (faces := FlatFaces.of(rows)).has_embedding.any():
                    continue
                closest, names = gallery.nearest_to(faces.embeddings), faces.columns["name"]
                is_alike = gallery.reaches_threshold(closest) & faces.has_embedding
                named.update(names.drop_null().to_pylist())
                alike.update(names.filter(is_alike).drop_null().to_pylist())
                # A face that is more like the person whose name it carries is left to them.
                is_free = names.is_null().to_numpy(zero_copy_only=False)
                is_free |= gallery.scores(closest)[1] >= faces.columns["similarity"].fill_null(1).to_numpy()
                self._take(rows, faces, np.flatnonzero(is_alike & is_free).tolist())
                learnt.append(faces.embeddings[is_alike & is_free & faces.recognisable])
            self.names |= {name for name, count in alike.items() if 2 * count > named[name]}
            vectors = np.concatenate(learnt)[:MOST_LEARNT_FROM]

    def _take(self, rows: pa.Table, faces: FlatFaces, chosen: list[int]) -> None:
        for face in chosen:
            row, (left, top, right, bottom) = int(faces.photo[face]), faces.columns["box"][face].as_py()
            digest = rows["digest"][row].as_py() if "digest" in rows.column_names else None
            self.spots.add(Spot(rows[0][row].as_py(), digest, (left + right) / 2, (top + bottom) / 2))

    def _gallery(self, vectors: np.ndarray, models: Models) -> Gallery:
        if not models.thresholds and self._threshold is None:
            raise FacereduceError("no threshold is known for the model of these results. Give one with --threshold.")
        names = [self.name] * len(vectors)
        return Gallery.build(names, names, vectors, models.thresholds, threshold=self._threshold)

    def _embed_own(self, models: Models) -> np.ndarray:
        ids, vectors, warnings = _embedded(self._files, models, strict=True)
        if not ids:
            raise FacereduceError("\n".join([f"{self.location} has no usable photo.", *warnings[:10]]))
        for warning in warnings:
            print(warning, file=sys.stderr)
        return vectors


def _embedded(files: list[InputFile], models: Models, strict: bool) -> tuple[list[str], np.ndarray, list[str]]:
    with open_workers(Options(local=True, quiet=True)) as workers:
        return EmbedPortraits(models, "cpu", strict=strict).embed(files, workers, "person")
