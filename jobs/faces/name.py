"""Giving scanned faces their names: from a gallery, then by its corrections, and never those of the forgotten."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, check_rate, labelled_photos, person_of
from facereduce.jobs.results.corrections import Corrections, ListPhotos
from facereduce.jobs.results.corrections_file import FILE_NAME, is_corrections
from facereduce.jobs.results.face_rows import FaceJob, FlatFaces, count_faces
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.names import mentions, one_spelling_each
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import InputFile, Kind, Location, Workers, is_photo, photo_digest, sniff

MOST_PRINTED, MOST_RECORDED = 10, 200  # of a gallery's warnings
GALLERY_CACHE, GALLERY_WARNINGS = "cache/gallery.rows", "cache/gallery.txt"  # in an output's `_facereduce`


class _Digests(NamedTuple):
    with_name: bytes
    content: str
    holds_photos: bool


class Naming:
    """The options that decide names, and once enrolled the gallery. With no folder, nobody is named."""

    def __init__(self, folder: Path | None, false_name_rate: float = 0.001, threshold: float | None = None) -> None:
        check_rate(false_name_rate)
        if threshold is not None and not -1 <= threshold <= 1:
            raise FacereduceError("--threshold is a cosine, from -1 to 1")
        self.folder = Location.parse(folder) if folder else None
        self.false_name_rate, self.threshold = false_name_rate, threshold
        self.gallery: Gallery | None = None
        listed = labelled_photos(self.folder) if self.folder else []
        for stray in (file for file in listed if is_corrections(file) and file.name != FILE_NAME):
            print(f"gallery: {stray.id} is not obeyed. Rename it to {FILE_NAME}.", file=sys.stderr)
        people = sorted(person_of(file.id) for file in listed if is_photo(file.name, b""))
        self._spelt = one_spelling_each(people)
        self.people = set(self._spelt.values())
        self.corrections = Corrections(self.folder, self.people)
        # By content, since copying a gallery to another machine changes its dates.
        files = [file for file in listed if not is_corrections(file)]
        with ThreadPoolExecutor(16) as pool:
            digests = dict(zip(files, pool.map(_digest, files), strict=True))
        self.sha256 = hashlib.sha256(b"".join(each.with_name for each in digests.values())).hexdigest()
        self._contents = {file: each.content for file, each in digests.items() if each.holds_photos}

    def enrolled(
        self, embedder: EmbedPortraits, workers: Workers, cache: Location | None = None, *forgotten: Forgotten
    ) -> "Naming":
        """A copy that has the gallery. Its embeddings stay in memory, unless there is a `cache` for them."""
        if not self.folder or (self.corrections.lines and not self.people):  # as when groups were named in a report
            return self
        if cache:
            keep = {f.id for f in self._contents if not any(each.has_name(person_of(f.id)) for each in forgotten)}
            files, vectors, left_out = embedder.embed_new(self._contents, workers, cache, keep)
        else:
            files, vectors, left_out = embedder.embed(list(self._contents), workers, "gallery")
        if not files:
            raise FacereduceError("\n".join([f"the gallery {self.folder} has no usable photo.", *left_out[:10]]))
        naming, people = copy(self), [self._spelt.get(name, name) for name in map(person_of, files)]
        naming._contents = {}  # which the workers do not need
        naming.gallery = gallery = Gallery.build(
            people, files, vectors, embedder.models.thresholds, self.false_name_rate, self.threshold
        )
        gallery.warnings += left_out
        gallery.findings["photos are left out"] = len(left_out)
        return naming

    def report(self, state: Location | None = None, forgotten: Forgotten | None = None) -> None:
        """Prints the first of the gallery's warnings and their sum. The `state` of an output gets them all."""
        if not (gallery := self.gallery):
            return
        gone = list(filter(forgotten.has_name, self.people)) if forgotten else []
        said, recorded = gallery.warnings[:MOST_PRINTED], [w for w in gallery.warnings if not mentions(w, gone)]
        if len(gallery.warnings) > MOST_PRINTED:
            counts = ", ".join(f"{count:,} {finding}" for finding, count in gallery.findings.items() if count)
            said.append(f"in all, {counts}." + (f" They are listed in {state / GALLERY_WARNINGS}" if state else ""))
            if state:
                (state / GALLERY_WARNINGS).write("".join(f"{each}\n" for each in recorded).encode(), private=True)
        elif state:
            (state / GALLERY_WARNINGS).delete()
        if round(gallery.tightened_by, 3):
            said.append(
                f"its people resemble each other more than strangers do, so the threshold is raised by "
                f"{gallery.tightened_by:.3f} to {gallery.threshold:.3f}, and fewer faces are named."
            )
        print("".join(f"gallery: {each}\n" for each in said), end="", file=sys.stderr)
        gallery.warnings = recorded[:MOST_RECORDED]

    def name(self, rows: pa.Table, forgotten: Forgotten) -> FlatFaces:
        """`rows` begin with the id. Faces that were scanned without embeddings have the gallery's names already."""
        (faces := FlatFaces.of(rows)).forget(forgotten, rows)
        if has_embeddings := "embedding" in faces.columns:
            faces.blank(np.ones(len(faces.photo), bool), "name", "similarity")
            if self.gallery and faces.has_embedding.any():
                faces.name_from(self.gallery, self.gallery.nearest_to(faces.embeddings))
        self.corrections.apply(faces, rows)
        if has_embeddings:
            faces.blank(~faces.has_embedding, "name", "similarity")  # they were forgotten before
        faces.forget(forgotten, rows)
        return faces

    def settings(self) -> dict[str, Any]:
        """What the gallery's names depend on."""
        if not self.folder:
            return {"gallery": None}
        return {"gallery": self.sha256, "threshold": self.threshold, "false-name-rate": self.false_name_rate}

    def revision(self) -> str:
        """It changes whenever a name may."""
        return f"{self.settings()} {self.corrections.revision()}"

    def describe(self, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
        """What an `earlier` run said of this very gallery holds, if it has not been enrolled."""
        if not self.folder:
            return {}
        about: dict[str, Any] = {"gallery": {}}
        if gallery := self.gallery:
            about["gallery"] = {"people": len(gallery.names), "warnings": gallery.warnings}
            about["threshold"] = gallery.threshold and round(gallery.threshold, 4)
            about["threshold_origin"] = gallery.origin
            about["runner_up_weight"] = gallery.runner_up_weight
            about["false_name_rate"] = self.false_name_rate if self.threshold is None else None
            about["tightened_by"] = round(gallery.tightened_by, 3)
        elif earlier and earlier.get("gallery", {}).get("sha256") == self.sha256:
            about = dict(earlier)
        own = {"folder": str(self.folder), "sha256": self.sha256, "corrections": len(self.corrections.lines)}
        return about | {"gallery": about["gallery"] | own}


class NamesFaces(FaceJob):
    """It writes face rows."""

    naming: Naming
    _state: Location | None = None

    def begin_at(self, state: Location) -> None:
        super().begin_at(state)
        self._state = state
        self.naming.corrections.recall(state)

    def place_corrections(self, photos: ListPhotos, earlier_rows: Iterable[pa.Table] = ()) -> None:
        self.naming.corrections.place(photos, earlier_rows)
        self.revision = self.naming.revision()

    def enrol(self, portraits: EmbedPortraits, workers: Workers, cache_in: Location | None) -> None:
        """The gallery's embeddings may be kept only in the `_facereduce` of an output that holds others already."""
        cache = cache_in and cache_in / GALLERY_CACHE
        forgotten = Forgotten.at(cache_in) if cache_in else Forgotten()
        self.naming = self.naming.enrolled(portraits, workers, cache, self.forgotten, forgotten)
        self.naming.report(self._state, self.forgotten)

    def named_rows(self, rows: pa.Table) -> pa.Table:
        schema = self.output_settings.schema
        faces = self.naming.name(rows, self.forgotten).as_column(len(rows), schema)
        return pa.table([faces if name == "faces" else rows[name] for name in schema.names], schema=schema)

    def counted(self, rows: pa.Table) -> pa.Table:
        for counter, count in count_faces(rows).items():
            self.increment(counter, count)
        return rows

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        self.naming.corrections.report(self.naming.corrections.remember(rows, self._state))


def _digest(file: InputFile) -> _Digests:
    with suppress(PermissionError):
        if not file.problem:
            data = file.read()
            holds_photos = is_photo(file.name, data) or sniff(file) is not Kind.OTHER
            return _Digests(hashlib.sha256(file.id.encode() + data).digest(), photo_digest(data), holds_photos)
    return _Digests(b"", "", holds_photos=True)  # it is left out, with a warning
