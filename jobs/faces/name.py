"""Giving scanned faces their names: from a gallery, then by its corrections, and never those of the forgotten."""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, GalleryFolder, check_rate, person_of
from facereduce.jobs.faces.learnt import LearntNames
from facereduce.jobs.results.corrections import Corrections, ListPhotos
from facereduce.jobs.results.face_rows import FaceJob, FlatFaces, count_faces
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.names import mentions, one_spelling_each, whole_name
from facereduce.jobs.results.spots import Spot
from facereduce.jobs.store.as_gallery import LibraryPeople
from facereduce.jobs.store.roots import as_list
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import Models, Path, how_to_name
from facereduce.toolkit import Location, Workers, is_clutter

MOST_PRINTED, MOST_RECORDED = 10, 200  # of a gallery's warnings
# Of strangers who are taken for one of a gallery's people, where hardly any of those may be missed.
CAUTIOUS_FALSE_RATE = 0.02
GALLERY_WARNINGS = "cache/gallery.txt"  # in an output's `_facereduce`
Galleries = Path | Sequence[Path]  # each is a folder, `LIB` or `LIB:Name`
Portrait = tuple[str, str, np.ndarray]  # a person, a file and its embedding


def open_gallery(path: Path) -> LibraryPeople | GalleryFolder:
    return LibraryPeople.at(str(path)) or GalleryFolder(Location.parse(path))


class Naming:
    """The options that decide names, and once enrolled the gallery. With no galleries, nobody is named."""

    def __init__(
        self, galleries: Galleries | None, false_name_rate: float = 0.001, threshold: float | None = None
    ) -> None:
        check_rate(false_name_rate)
        if threshold is not None and not -1 <= threshold <= 1:
            raise FacereduceError("--threshold is a cosine, from -1 to 1")
        self.false_name_rate, self.threshold = false_name_rate, threshold
        self.gallery: Gallery | None = None
        self.learnt: LearntNames | None = None
        sources = [open_gallery(each) for each in dict.fromkeys(as_list(galleries or None))]
        self._folders = [each for each in sources if isinstance(each, GalleryFolder)]
        self._libraries = [each for each in sources if isinstance(each, LibraryPeople)]
        # Messages and records name one. A folder is preferred, since it may hold corrections.
        self.folder = (self._folders or sources)[0].location if sources else None
        people = [name for each in sources for name in each.people]
        self._spelt = one_spelling_each(people)
        self.people = set(self._spelt.values())
        self.corrections = Corrections([each.location for each in self._folders], self.people, self._decided())
        digests = [each.digest for each in self._folders] + [each.digest() for each in self._libraries]
        self.sha256 = hashlib.sha256(b"".join(digests)).hexdigest()

    def _decided(self) -> dict[Spot, str | None]:
        """The libraries' verdicts. A face that is confirmed as someone outside the gallery gets no name."""
        spelt = {whole_name(name): name for name in self.people}
        rejected = (spot for each in self._libraries for spot, name in each.rejected if whole_name(name or "") in spelt)
        confirmed = {spot: spelt.get(whole_name(name or "")) for each in self._libraries for spot, name in each.decided}
        return dict.fromkeys(rejected) | confirmed

    def enrolled(
        self,
        embedder: EmbedPortraits,
        workers: Workers,
        state: Location | None = None,
        forgotten: Sequence[Forgotten] = (),
        learn_from: Iterable[tuple[FlatFaces, pa.Table]] | None = None,
    ) -> "Naming":
        """A copy that has the gallery. Its embeddings stay in memory, unless an output's `state` is to keep them."""
        if not self.folder or (self.corrections.lines and not self.people):  # it has only corrections
            return self
        portraits, left_out = self._embed_folders(embedder, workers, state, forgotten)
        looks, person_of_look = self._looks_in_libraries(embedder.models)
        if not portraits and not looks:
            whose = f" of {min(self.people)}" if len(self.people) == 1 else ""
            raise FacereduceError("\n".join([f"the gallery {self.folder} has no usable photo{whose}.", *left_out[:10]]))
        people, files, embeddings = zip(*portraits, *looks, strict=True)
        naming, vectors, measured = copy(self), np.stack(embeddings), embedder.models.thresholds
        naming._folders, naming._libraries = [], []  # which the workers do not need
        naming.gallery = gallery = Gallery.build(people, files, vectors, measured, self.false_name_rate, self.threshold)
        gallery.names = [person_of_look.get(name, name) for name in gallery.names]
        gallery.warnings += left_out
        gallery.findings["photos are left out"] = len(left_out)
        if learn_from is not None and measured:
            kept = np.delete(np.arange(len(people)), gallery.misfiled)
            names = [person_of_look.get(people[at], people[at]) for at in kept]
            naming.learnt = LearntNames(
                names, vectors[kept], learn_from, self.corrections, measured, self.false_name_rate, self.threshold
            )
        return naming

    def _embed_folders(
        self, embedder: EmbedPortraits, workers: Workers, state: Location | None, forgotten: Sequence[Forgotten]
    ) -> tuple[list[Portrait], list[str]]:
        """With a warning for each photo that is left out."""
        portraits: list[Portrait] = []
        warnings: list[str] = []
        for number, contents in enumerate(folder.contents for folder in self._folders):
            if state:
                keep = {
                    file.id for file in contents if not any(each.has_name(person_of(file.id)) for each in forgotten)
                }
                cache = state / f"cache/gallery{number or ''}.rows"
                files, vectors, left_out = embedder.embed_new(contents, workers, cache, keep)
            else:
                files, vectors, left_out = embedder.embed(list(contents), workers, "gallery")
            people = [self._spelt.get(name, name) for name in map(person_of, files)]
            portraits += zip(people, files, vectors, strict=True)
            warnings += left_out
        return portraits, warnings

    def _looks_in_libraries(self, models: Models) -> tuple[list[Portrait], dict[str, str]]:
        """A person's second look is enrolled as somebody else. Also gives whose each is."""
        portraits, person_of_look, counts = [], {}, Counter[str]()
        for library in self._libraries:
            if models.embedder and models.embedder.file.sha256 != library.model["sha256"]:
                raise FacereduceError(
                    f"the faces in {library.location} are of another model. {how_to_name(library.model)}"
                )
            for spelling, vectors in library.looks:
                counts[name := self._spelt[spelling]] += 1
                person_of_look[look := name + f" (look {counts[name]})" * (counts[name] > 1)] = name
                portraits += [(look, f"a face in {library.location}", vector) for vector in vectors]
        return portraits, person_of_look

    def empty_folders(self) -> list[Location]:
        """Before `enrolled`: those in a gallery that are named as a person's would be, and hold no photo."""
        places = ((each, name) for each in self._folders for name in each.location.names() if not is_clutter(name))
        others = (each.location / name for each, name in places if person_of(f"{name}/") not in each.people)
        return [location for location in others if location.is_folder()]

    def require_everyone(self, fate: str) -> None:
        """After `enrolled`, for a gallery whose people must not be missed."""
        if missing := self.people - set(self.gallery.names if self.gallery else ()):
            raise FacereduceError(f"{self.folder} has no usable photo of {min(missing)}, who would not be {fate}.")
        if self.gallery and self.gallery.threshold is None:
            raise FacereduceError(
                f"with no threshold nobody is recognised, so nobody would be {fate}. Give --threshold."
            )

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
                if self.learnt:
                    self.learnt.name(faces)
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
            about["gallery"] = {"people": len(set(gallery.names)), "warnings": gallery.warnings}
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

    def enrol(
        self,
        portraits: EmbedPortraits,
        workers: Workers,
        cache_in: Location | None,
        learn_from: Iterable[pa.Table] | None = None,
    ) -> None:
        """The gallery's embeddings may be kept only in the `_facereduce` of an output that holds others already."""
        results = None if learn_from is None else ((self.faces_of(rows), rows) for rows in learn_from)
        forgotten = Forgotten.at(cache_in) if cache_in else Forgotten()
        self.naming = self.naming.enrolled(portraits, workers, cache_in, [self.forgotten, forgotten], results)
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
