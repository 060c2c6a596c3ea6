"""A folder of known people to a gallery. Its embeddings stay in memory."""

import hashlib
import posixpath
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from facereduce.cluster.engine import Engine
from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats.base import InputFile
from facereduce.cluster.formats.photos import Photos
from facereduce.cluster.inputs import list_inputs
from facereduce.cluster.storage import Location
from facereduce.cluster.tally import Rejection
from facereduce.jobs.face_rows import matrix
from facereduce.jobs.model_job import ModelJob
from facereduce.models.crops import DIMENSIONS
from facereduce.models.errors import BadPhoto
from facereduce.models.gallery import RUNNER_UP_WEIGHT, Gallery
from facereduce.models.min_face import MinFace
from facereduce.models.weights import Weights

PORTRAIT_FACES = MinFace(share=0.02)
MOST_WARNINGS = 200
_SCHEMA = pa.schema({"file": pa.string(), "error": pa.string(), "embedding": pa.list_(pa.float32())})


class EmbedPortraits(ModelJob):
    """Each photo's main face. With `strict`, a photo that leaves any doubt about which that is gets an error."""

    def __init__(self, weights: Weights, device: str, workers_per_gpu: int = 4, strict: bool = True) -> None:
        super().__init__(weights, device, workers_per_gpu)
        self.strict = strict

    def map_batch(self, batch: pa.Table) -> pa.Table:
        from facereduce.models.main_face import clearly_main, most_prominent

        results = self.find_faces(batch, PORTRAIT_FACES, clearly_main if self.strict else most_prominent)
        errors = [str(each) if isinstance(each, BadPhoto) else None for each in results]
        vectors = [None if isinstance(each, BadPhoto) else np.ravel(each.embeddings) for each in results]  # type: ignore[arg-type]
        return pa.table([batch["key"], errors, vectors], schema=_SCHEMA)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        return pa.Table.from_pylist([{"file": each.key, "error": each.reason} for each in rejections], _SCHEMA)

    def empty_schema(self) -> pa.Schema:
        return _SCHEMA

    def embed(self, files: list[InputFile], engine: Engine, label: str) -> tuple[list[str], np.ndarray, list[str]]:
        """The usable files, their embeddings, and a warning for each other one."""
        table = engine.collect(self, files, label).sort_by("file")
        failed = table.filter(table["error"].is_valid()).to_pylist()
        usable = table.filter(table["error"].is_null())
        warnings = [f"{row['file']} is left out: {row['error']}" for row in failed]
        return usable["file"].to_pylist(), matrix(usable["embedding"], DIMENSIONS), warnings


def person_of(file: str) -> str:
    """`Person/any.jpg` or `Person.jpg`. macOS stores accents decomposed, which would not match a typed name."""
    return normalize("NFC", file.partition("/")[0] if "/" in file else posixpath.splitext(file)[0])


def check_rate(rate: float) -> None:
    if not 0 < rate <= 0.1:
        raise FacereduceError("--false-name-rate must be above 0 and at most 0.1")


def labelled_photos(folder: Location) -> list[InputFile]:
    if not folder.is_folder():
        raise FacereduceError(f"{folder} is not a folder. It should hold a folder or a photo for each person.")
    return list_inputs(folder, Photos())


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
        files = labelled_photos(self.folder)
        # By content, since copying a gallery to another machine changes its dates.
        with ThreadPoolExecutor(16) as pool:
            digests = pool.map(lambda file: hashlib.sha256(file.id.encode() + file.location.read()).digest(), files)
            self.sha256 = hashlib.sha256(b"".join(digests)).hexdigest()

    def enrolled(self, embedder: EmbedPortraits, engine: Engine) -> "Naming":
        files, vectors, warnings = embedder.embed(labelled_photos(self.folder), engine, "gallery")
        if not files:
            raise FacereduceError("\n".join([f"the gallery {self.folder} has no usable photo.", *warnings[:10]]))
        naming = copy(self)
        naming.gallery = Gallery.build(
            list(map(person_of, files)), files, vectors, self.false_name_rate, self.threshold
        )
        naming.gallery.warnings[:0] = warnings
        for warning in naming.gallery.warnings:
            print(f"gallery: {warning}", file=sys.stderr)
        del naming.gallery.warnings[MOST_WARNINGS:]
        return naming

    def fingerprint_fields(self) -> dict[str, Any]:
        return {"gallery": self.sha256, "threshold": self.threshold, "false-name-rate": self.false_name_rate}

    def describe(self) -> dict[str, Any]:
        about: dict[str, Any] = {"gallery": {"folder": str(self.folder), "sha256": self.sha256}}
        if self.gallery:
            about["gallery"] |= {"people": len(self.gallery.names), "warnings": self.gallery.warnings}
            about["threshold"] = round(self.gallery.threshold, 4)
            about["runner_up_weight"] = RUNNER_UP_WEIGHT * self.gallery.uses_evidence
            about["false_name_rate"] = self.false_name_rate if self.gallery.uses_evidence else None
            about["tightened_by"] = round(self.gallery.tightened_by, 3)
        return about
