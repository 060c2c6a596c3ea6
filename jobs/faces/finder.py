"""The face job's results for images in memory, in this process."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from facereduce import FacereduceError
from facereduce.jobs.faces.job import Faces
from facereduce.jobs.faces.name import Galleries
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import as_rgb
from facereduce.toolkit import Location, Options, Rejection, open_workers, photo_digest

BYTES_AT_ONCE = 64 << 20
Input = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


@dataclass(frozen=True)
class Face:
    """As in a row of `faces`."""

    box: list[float]
    score: float
    landmarks: list[list[float]]
    name: str | None
    similarity: float | None
    embedding: list[float] | None = field(default=None, repr=False)  # with `keep_embeddings`
    recognisable: bool | None = None  # the same


class FaceFinder:
    """Takes the options of `Faces`. The models are loaded, and the gallery embedded, once."""

    def __init__(self, gallery: Galleries | None = None, **options: Any) -> None:
        self._job = Faces(gallery, **options)
        with open_workers(Options(local=True, quiet=True)) as workers:
            self._job.prepare_on_driver(workers)
            self._job.prepare_scan(workers)
        self._job.setup()
        self._corrected = {normalize("NFC", line.image_id) for line in self._job.naming.corrections.lines}

    def __call__(self, image: Input) -> list[Face]:
        """Largest first. `image` is a path, a file's bytes, a Pillow image or an RGB array."""
        return self.batch([image])[0]

    def batch(self, images: Iterable[Input]) -> list[list[Face]]:
        found: list[list[Face]] = []
        for rows in self.rows(map(_named_file, images)):
            for row in rows.select(["source", "error", "faces"]).to_pylist():
                if row["error"]:
                    raise FacereduceError(f"{row['source'] or f'image {len(found)}'}: {row['error']}")
                found.append([Face(**face) for face in row["faces"]])
        return found

    @property
    def schema(self) -> pa.Schema:
        return self._job.face_schema

    def rows(self, files: Iterable[tuple[str, bytes | BadPhoto]]) -> Iterator[pa.Table]:
        """From paths and contents to face rows, in order and a few at a time. A bad photo's has its `error`."""
        waiting, size = [], 0
        for path, content in files:
            waiting.append((path, content))
            if (size := size + (len(content) if isinstance(content, bytes) else 0)) > BYTES_AT_ONCE:
                yield self._rows_for(waiting)
                waiting, size = [], 0
        if waiting:
            yield self._rows_for(waiting)

    def _rows_for(self, files: list[tuple[str, bytes | BadPhoto]]) -> pa.Table:
        contents = [content if isinstance(content, bytes) else b"" for _, content in files]
        scans, errors = self._job.scan(pa.table({"key": list(map(photo_digest, contents)), "value": contents}))
        errors |= {at: str(content) for at, (_, content) in enumerate(files) if isinstance(content, BadPhoto)}
        good = [at for at in range(len(files)) if at not in errors]
        paths = [files[at][0] for at in good]
        scans = scans.add_column(0, "key", pa.array(map(self._id_for, paths), pa.string()))
        found = self._job.rows_for(scans.append_column("source", pa.array(paths, pa.string())))
        failed = self._job.rejected_rows([Rejection("", files[at][0], reason) for at, reason in errors.items()])
        return pa.concat_tables([found, failed]).take(np.argsort([*good, *errors]))

    def _id_for(self, path: str) -> str:
        """The longest end of the path that the gallery's corrections speak of."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((each for each in endings if each and normalize("NFC", each) in self._corrected), "")


def _named_file(image: Input) -> tuple[str, bytes]:
    if isinstance(image, str | os.PathLike):
        return str(location := Location.parse(image)), location.read()
    return "", as_file(image)


def as_file(image: bytes | Image.Image | np.ndarray) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim not in (2, 3) or image.shape[2:] not in ((), (3,), (4,)):
            raise FacereduceError(f"an array must be uint8, as height x width x 3, not {image.dtype} {image.shape}")
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a path, bytes, a Pillow image or an array, not {type(image).__name__}")
    as_rgb(ImageOps.exif_transpose(image)).save(stream := io.BytesIO(), "PPM")  # the pixels as they are
    return stream.getvalue()
