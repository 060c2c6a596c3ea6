"""A folder of known people to a gallery. Its embeddings stay in memory."""

import hashlib
import posixpath
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError, Photos
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, ModelJob
from facereduce.jobs.index.tokens import whole_name
from facereduce.jobs.results.corrections import FILE_NAME, Corrections, is_corrections
from facereduce.jobs.results.face_rows import matrix
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.models.core.min_face import MinFace
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.pipeline.main_face import clearly_main, most_prominent
from facereduce.toolkit import InputFile, Location, Rejection, Workers, is_photo, list_inputs

PORTRAIT_FACES = MinFace(share=0.02)
MOST_WARNINGS = 200
_SCHEMA = pa.schema({"file": pa.string(), "error": pa.string(), "embedding": pa.list_(pa.float32())})


class EmbedPortraits(ModelJob):
    """Each photo's main face. With `strict`, it must be plain which that is, and it must be recognisable."""

    def __init__(
        self,
        models: Models,
        device: str,
        workers_per_gpu: int = WORKERS_PER_GPU,
        turned: bool = False,
        strict: bool = True,
    ) -> None:
        super().__init__(models, device, workers_per_gpu)
        self.turned, self.strict = turned, strict

    def map_batch(self, batch: pa.Table) -> pa.Table:
        from facereduce.models.pipeline.pipeline import Search

        faces = self.find_faces(
            batch, Search(PORTRAIT_FACES, self.turned, clearly_main if self.strict else most_prominent)
        )
        errors, vectors = faces.errors, {}
        if who := faces.identities:
            vectors = dict(zip(faces.found.photo.tolist(), who.embeddings.cpu().numpy(), strict=True))
            if self.strict:
                errors |= {row: f"its face {flaw}" for row, flaw in zip(vectors, who.flaws, strict=True) if flaw}
        rows = range(len(batch))
        return pa.table([batch["key"], list(map(errors.get, rows)), list(map(vectors.get, rows))], schema=_SCHEMA)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        return pa.Table.from_pylist([{"file": each.key, "error": each.reason} for each in rejections], _SCHEMA)

    def empty_schema(self) -> pa.Schema:
        return _SCHEMA

    def embed(self, files: list[InputFile], workers: Workers, label: str) -> tuple[list[str], np.ndarray, list[str]]:
        """The usable files, their embeddings, and a warning for each other one."""
        table = workers.collect(self, files, label).sort_by("file")
        failed = table.filter(table["error"].is_valid()).to_pylist()
        usable = table.filter(table["error"].is_null())
        warnings = [f"{row['file']} is left out: {row['error']}" for row in failed]
        return usable["file"].to_pylist(), matrix(usable["embedding"]), warnings


def person_of(file: str) -> str:
    """`Person/any.jpg` or `Person.jpg`. macOS stores accents decomposed, which would not match a typed name."""
    return normalize("NFC", file.partition("/")[0] if "/" in file else posixpath.splitext(file)[0])


def mentions(text: str, names: Iterable[str]) -> bool:
    return any(whole_name(name) in whole_name(text) for name in names)


def check_rate(rate: float) -> None:
    if not 0 < rate <= 0.1:
        raise FacereduceError("--false-name-rate must be above 0 and at most 0.1")


def labelled_photos(folder: Location) -> list[InputFile]:
    if not folder.is_folder():
        raise FacereduceError(f"{folder} is not a folder. It should hold a folder or a photo for each person.")
    return list_inputs(folder, Photos())


def _digest(file: InputFile) -> bytes:
    try:
        return hashlib.sha256(file.id.encode() + file.read()).digest()
    except PermissionError:
        return b""  # it is left out, with a warning


@dataclass
class Naming:
    """The options that decide names, and once enrolled the gallery."""

    folder: Location
    false_name_rate: float = 0.001
    threshold: float | None = None
    gallery: Gallery | None = None

    def __post_init__(self) -> None:
        check_rate(self.false_name_rate)
        if self.threshold is not None and not -1 <= self.threshold <= 1:
            raise FacereduceError("--threshold is a cosine, from -1 to 1")
        listed = labelled_photos(self.folder)
        for stray in (file for file in listed if is_corrections(file) and file.name != FILE_NAME):
            print(f"gallery: {stray.id} is not obeyed. Rename it to {FILE_NAME}.", file=sys.stderr)
        files = [file for file in listed if not file.problem and not is_corrections(file)]
        self.people = {person_of(file.id) for file in listed if is_photo(file.name, b"")}
        spellings = {whole_name(person): person for person in self.people}
        self.corrections = Corrections(
            line._replace(name=line.name and spellings.get(whole_name(line.name), line.name))
            for line in Corrections.in_gallery(self.folder).lines
        )
        # By content, since copying a gallery to another machine changes its dates.
        with ThreadPoolExecutor(16) as pool:
            self.sha256 = hashlib.sha256(b"".join(pool.map(_digest, files))).hexdigest()

    def knows(self, name: str | None) -> bool:
        return name in self.people

    def enrolled(self, embedder: EmbedPortraits, workers: Workers) -> "Naming":
        if self.corrections.lines and not self.people:  # groups were named in a report, before anyone had a folder
            return self
        files, vectors, warnings = embedder.embed(labelled_photos(self.folder), workers, "gallery")
        if not files:
            raise FacereduceError("\n".join([f"the gallery {self.folder} has no usable photo.", *warnings[:10]]))
        naming = copy(self)
        naming.gallery = Gallery.build(
            list(map(person_of, files)),
            files,
            vectors,
            embedder.models.thresholds,
            self.false_name_rate,
            self.threshold,
        )
        naming.gallery.warnings[:0] = warnings
        for warning in naming.gallery.warnings:
            print(f"gallery: {warning}", file=sys.stderr)
        del naming.gallery.warnings[MOST_WARNINGS:]
        return naming

    def fingerprint_fields(self) -> dict[str, Any]:
        return {"gallery": self.sha256, "threshold": self.threshold, "false-name-rate": self.false_name_rate}

    def describe(self, forgotten: Forgotten) -> dict[str, Any]:
        about: dict[str, Any] = {"gallery": {"folder": str(self.folder), "sha256": self.sha256}}
        about["gallery"]["corrections"] = len(self.corrections.lines)
        if self.gallery:
            gone = list(filter(forgotten.has_name, self.people))
            warnings = [each for each in self.gallery.warnings if not mentions(each, gone)]
            about["gallery"] |= {"people": len(self.gallery.names), "warnings": warnings}
            about["threshold"] = self.gallery.threshold and round(self.gallery.threshold, 4)
            about["threshold_origin"] = self.gallery.origin
            about["runner_up_weight"] = self.gallery.runner_up_weight
            about["false_name_rate"] = self.false_name_rate if self.threshold is None else None
            about["tightened_by"] = round(self.gallery.tightened_by, 3)
        return about
