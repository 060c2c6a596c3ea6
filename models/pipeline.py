"""Encoded photos to faces: decode, detect, crop and embed, in batches bounded by pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from facereduce.models.crops import DIMENSIONS, face_crop
from facereduce.models.detector import Detections, Detector, backend_for
from facereduce.models.devices import open_device
from facereduce.models.embedder import Embedder, load_embedder
from facereduce.models.errors import BadPhoto
from facereduce.models.min_face import MinFace
from facereduce.models.photo import Photo
from facereduce.models.stopwatch import Stopwatch
from facereduce.models.weights import Weights

DETECTABLE = 30  # a JPEG is decoded at reduced size while the smallest wanted face keeps this many pixels,
EMBEDDABLE = 100  # and again in more detail if a face that was found has fewer than this
Choice = Callable[[Detections, tuple[int, int]], Detections]


@dataclass
class Faces:
    """Coordinates are pixels of the full-size, upright photo."""

    size: tuple[int, int]
    found: Detections
    embeddings: np.ndarray | None = None  # [N, 512]


class _Decoded(NamedTuple):
    photo: Photo
    image: Image.Image
    pixels: np.ndarray
    reduction: int


class FacePipeline:
    """With `threads`, decoding and cropping run beside the models, so that a GPU does not wait for them."""

    def __init__(self, detector: Detector, embedder: Embedder | None, threads: int = 0) -> None:
        self.detector, self.embedder, self.stopwatch = detector, embedder, detector.stopwatch
        self._map: Callable[..., Iterator[Any]] = ThreadPoolExecutor(threads).map if threads else map

    def __call__(
        self, files: Sequence[bytes], min_face: MinFace, choose: Choice | None = None
    ) -> list[Faces | BadPhoto]:
        """`choose` may narrow a photo's faces before they are embedded, or raise `BadPhoto`."""
        results: dict[int, Faces | BadPhoto] = {}
        waiting: list[tuple[Faces, list[np.ndarray]]] = []
        for batch in self._decoded_batches(files, min_face, results):
            min_faces = [min_face.pixels(each.photo.shorter_side) / each.reduction for each in batch.values()]
            found = self.detector.detect([each.pixels for each in batch.values()], min_faces)
            kept = []
            for (number, decoded), (boxes, scores, landmarks) in zip(batch.items(), found, strict=True):
                faces = Faces(
                    decoded.photo.size, Detections(boxes * decoded.reduction, scores, landmarks * decoded.reduction)
                )
                try:
                    faces.found = choose(faces.found, faces.size) if choose else faces.found
                    results[number] = faces
                    kept.append((faces, decoded))
                except BadPhoto as error:
                    results[number] = error
            if self.embedder:
                with self.stopwatch("crop"):
                    waiting += self._map(lambda both: (both[0], _crops(both[0].found, both[1])), kept)
                if sum(len(crops) for _, crops in waiting) >= 2 * self.embedder.batch_size:
                    self._embed(waiting)
        self._embed(waiting)
        return [results[number] for number in range(len(files))]

    def _decoded_batches(
        self, files: Sequence[bytes], min_face: MinFace, failures: dict[int, Faces | BadPhoto]
    ) -> Iterator[dict[int, _Decoded]]:
        def decode(number: int, photo: Photo) -> _Decoded | None:
            try:
                image, reduction = photo.decode(min_face.pixels(photo.shorter_side) / DETECTABLE)
            except BadPhoto as error:
                failures[number] = error
                return None
            return _Decoded(photo, image, np.asarray(image), reduction)

        def finished(numbers: Iterable[int], decoding: Iterator[_Decoded | None]) -> dict[int, _Decoded]:
            with self.stopwatch("decode"):
                return {number: each for number, each in zip(numbers, decoding, strict=True) if each}

        ahead = None
        for group in self._groups(files, failures):
            current, ahead = ahead, (group, self._map(decode, group, group.values()))
            if current:
                yield finished(*current)
        if ahead:
            yield finished(*ahead)

    def _groups(self, files: Sequence[bytes], failures: dict[int, Faces | BadPhoto]) -> Iterator[dict[int, Photo]]:
        group: dict[int, Photo] = {}
        pixels = 0
        for number, data in enumerate(files):
            try:
                photo = Photo(data)
            except BadPhoto as error:
                failures[number] = error
                continue
            if group and pixels + photo.pixels > self.detector.backend.batch_pixels:
                yield group
                group, pixels = {}, 0
            group[number], pixels = photo, pixels + photo.pixels
        if group:
            yield group

    def _embed(self, waiting: list[tuple[Faces, list[np.ndarray]]]) -> None:
        crops, at = [crop for _, crops in waiting for crop in crops], 0
        with self.stopwatch("embed"):
            vectors = (
                self.embedder(np.stack(crops)) if crops and self.embedder else np.empty((0, DIMENSIONS), np.float32)
            )
        for faces, own in waiting:
            faces.embeddings, at = vectors[at : at + len(own)], at + len(own)
        waiting.clear()


def _crops(found: Detections, decoded: _Decoded) -> list[np.ndarray]:
    image, reduction = decoded.image, decoded.reduction
    narrowest = np.min(found.boxes[:, 2] - found.boxes[:, 0], initial=np.inf)
    if reduction > 1 and narrowest / reduction < EMBEDDABLE:
        image, reduction = decoded.photo.decode(narrowest / EMBEDDABLE)
    return [face_crop(image, box / reduction, marks) for box, marks in zip(found.boxes, found.landmarks, strict=True)]


@cache
def load_pipeline(device_name: str, weights: Weights | None, threads: int = 4) -> FacePipeline:
    """One for each process and device. Without weights it only detects."""
    device = open_device(device_name)
    detector = Detector(backend_for(device), Stopwatch())
    return FacePipeline(detector, load_embedder(weights, device) if weights else None, threads * (device.type != "cpu"))
