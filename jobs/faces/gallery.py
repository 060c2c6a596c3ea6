"""A folder of known people's photos to their embeddings."""

import hashlib
import io
import json
import posixpath
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facereduce import FacereduceError, Photos
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, ModelJob, fingerprint_of
from facereduce.jobs.results.corrections_file import FILE_NAME, is_corrections
from facereduce.jobs.results.face_rows import matrix
from facereduce.models.core.min_face import MinFace
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.pipeline.main_face import clearly_main, most_prominent
from facereduce.toolkit import (
    InputFile,
    Kind,
    Location,
    Output,
    Rejection,
    Workers,
    is_photo,
    list_inputs,
    photo_digest,
    sniff,
)

PORTRAIT_FACES = MinFace(share=0.02)
_SCHEMA = pa.schema(
    {"file": pa.string(), "error": pa.string(), "embedding": pa.list_(pa.float32()), "is_cacheable": pa.bool_()}
)
Embedded = tuple[list[str], np.ndarray, list[str]]  # the usable files, their embeddings, and a warning for each other


class EmbedPortraits(ModelJob):
    """Each photo's main face. With `strict`, it must be plain which that is, and it must be recognisable."""

    output_settings = Output(schema=_SCHEMA)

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

    def prepare_on_driver(self, workers: Workers) -> None:
        self.choose_device(workers)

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
        columns = [batch["key"], list(map(errors.get, rows)), list(map(vectors.get, rows)), [True] * len(rows)]
        return pa.table(columns, schema=_SCHEMA)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        return pa.Table.from_pylist([{"file": each.key, "error": each.reason} for each in rejections], _SCHEMA)

    def embed(self, files: list[InputFile], workers: Workers, label: str) -> Embedded:
        return _usable(workers.collect(self, files, label))

    def embed_new(self, digests: dict[InputFile, str], workers: Workers, cache: Location, keep: set[str]) -> Embedded:
        """The `cache` has, by digest, what these models made of a gallery. It is left with the files to `keep`."""
        made_by = {b"facereduce.models": json.dumps(fingerprint_of(self.models, self.turned)).encode()}
        known = _cached(cache, made_by)
        rows = [known[digest] | {"file": file.id} for file, digest in digests.items() if digest in known]
        if new := [file for file, digest in digests.items() if digest not in known]:
            rows += workers.collect(self, new, "gallery").to_pylist()
        by_id = {row["file"]: row for row in rows}
        cacheable = {
            digest: row | {"file": digest}
            for file, digest in digests.items()
            if digest and file.id in keep and (row := by_id.get(file.id, {})).get("is_cacheable")
        }
        if cacheable.keys() != known.keys():
            table = pa.Table.from_pylist(list(cacheable.values()), _SCHEMA.with_metadata(made_by))
            pq.write_table(table, stream := io.BytesIO())
            with suppress(OSError):  # as beside results that may only be read
                cache.parent.make_folder()
                cache.write(stream.getvalue(), private=True)
        return _usable(pa.Table.from_pylist(rows, _SCHEMA))


def _cached(cache: Location, made_by: dict[bytes, bytes]) -> dict[str, dict[str, Any]]:
    with suppress(OSError, pa.ArrowInvalid):
        table = pq.ParquetFile(pa.BufferReader(cache.read()), pre_buffer=False).read(use_threads=False)
        if made_by.items() <= table.schema.metadata.items():
            return {row["file"]: row for row in table.to_pylist()}
    return {}


def _usable(table: pa.Table) -> Embedded:
    table = table.sort_by("file")
    failed, usable = table.filter(table["error"].is_valid()), table.filter(table["error"].is_null())
    warnings = [f"{row['file']} is left out: {row['error']}" for row in failed.to_pylist()]
    return usable["file"].to_pylist(), matrix(usable["embedding"]), warnings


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


class GalleryFolder:
    """By content, since copying a gallery to another machine changes its dates."""

    def __init__(self, location: Location) -> None:
        listed = labelled_photos(location)
        for stray in (file for file in listed if is_corrections(file) and file.name != FILE_NAME):
            print(f"gallery: {stray.id} is not obeyed. Rename it to {FILE_NAME}.", file=sys.stderr)
        self.location, self.people = location, sorted(person_of(file.id) for file in listed if is_photo(file.name, b""))
        files = [file for file in listed if not is_corrections(file)]
        with ThreadPoolExecutor(16) as pool:
            digests = dict(zip(files, pool.map(_digests, files), strict=True))
        self.digest = b"".join(each.with_name for each in digests.values())
        self.contents = {file: each.content for file, each in digests.items() if each.holds_photos}


class _Digests(NamedTuple):
    with_name: bytes
    content: str
    holds_photos: bool


def _digests(file: InputFile) -> _Digests:
    with suppress(PermissionError):
        if not file.problem:
            data = file.read()
            holds_photos = is_photo(file.name, data) or sniff(file) is not Kind.OTHER
            return _Digests(hashlib.sha256(file.id.encode() + data).digest(), photo_digest(data), holds_photos)
    return _Digests(b"", "", holds_photos=True)  # it is left out, with a warning
