"""The face job's results for images in memory, in this process."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from facereduce import FacereduceError
from facereduce.jobs.faces.job import Faces
from facereduce.jobs.faces.name import Galleries
from facereduce.models.images.decode import as_rgb
from facereduce.toolkit import Location, Options, open_workers, photo_digest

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
        waiting: list[tuple[str, bytes]] = []
        size = 0
        for image in images:
            waiting.append(_named_file(image))
            if (size := size + len(waiting[-1][1])) > 64 << 20:
                found += self._find(waiting, len(found))
                waiting, size = [], 0
        return found + self._find(waiting, len(found)) if waiting else found

    def _find(self, files: list[tuple[str, bytes]], first: int) -> list[list[Face]]:
        paths, contents = zip(*files, strict=True)
        scans, errors = self._job.scan(pa.table({"key": list(map(photo_digest, contents)), "value": contents}))
        for row, reason in errors.items():
            raise FacereduceError(f"{paths[row] or f'image {first + row}'}: {reason}")
        scans = scans.add_column(0, "key", [list(map(self._id_for, paths))]).append_column("source", [paths])
        return [[Face(**face) for face in faces] for faces in self._job.rows_for(scans)["faces"].to_pylist()]

    def _id_for(self, path: str) -> str:
        """The longest end of the path that the gallery's corrections speak of."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((each for each in endings if each and normalize("NFC", each) in self._corrected), "")


def _named_file(image: Input) -> tuple[str, bytes]:
    if isinstance(image, str | os.PathLike):
        return str(location := Location.parse(image)), location.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return "", bytes(image)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim not in (2, 3) or image.shape[2:] not in ((), (3,), (4,)):
            raise FacereduceError(f"an array must be uint8, as height x width x 3, not {image.dtype} {image.shape}")
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a path, bytes, a Pillow image or an array, not {type(image).__name__}")
    as_rgb(ImageOps.exif_transpose(image)).save(stream := io.BytesIO(), "PPM")  # the pixels as they are
    return "", stream.getvalue()
