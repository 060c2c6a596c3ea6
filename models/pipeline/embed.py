"""Faces that were found to who they are: crop, embed, score against a gallery and check, all on the device."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.devices import Backend, upload
from facereduce.models.compute.frames import Frames
from facereduce.models.compute.protocols import Detect, Detector, Embedder
from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.people.gallery import RUNNERS_UP, Gallery, Nearest, nearest_on_device
from facereduce.models.pipeline.quality import flaws_in_boxes, flaws_in_pixels


class Wanted(Enum):
    """What the caller needs of faces that are scored against a gallery. Each takes less work than the one before."""

    EMBEDDINGS = auto()  # Every face is embedded and checked.
    FLAWS = auto()  # A face that is too small or doubtful to be named is not embedded.
    NAMES = auto()  # Also skips the checks of pixels for a face that would get no name.


class Identities(NamedTuple):
    embeddings: Tensor  # [N, length] unit vectors, still on the device
    is_embedded: np.ndarray  # [N] or else its vector and its cosines are zeros
    flaws: np.ndarray  # [N] why a face cannot be recognised, or an empty text
    people: np.ndarray  # [N, 4] the nearest in the gallery, if there is one,
    cosines: np.ndarray  # [N, 4] and how near

    @classmethod
    def joined(cls, parts: Sequence["Identities"], order: np.ndarray) -> "Identities":
        embeddings, *columns = zip(*parts, strict=True)
        in_order = torch.cat(embeddings)[upload(order, embeddings[0].device)]
        return cls(in_order, *(np.concatenate(column)[order] for column in columns))


class Identifier:
    def __init__(
        self, embedder: Embedder, detector: Detector, detect: Detect, backend: Backend, stopwatch: Stopwatch
    ) -> None:
        self.network = embedder.load(backend)
        self.crops_at_once = self.network.batch_size
        self._embedder, self._detector, self._detect, self._stopwatch = embedder, detector, detect, stopwatch
        self._device, self._on_host = backend.device, backend.compiled
        self._uploaded: tuple[Gallery, Tensor] | None = None

    def __call__(
        self, frames: Frames, reductions: np.ndarray, faces: Detections, gallery: Gallery | None, wanted: Wanted
    ) -> Identities:
        """`faces` are in pixels of the full-size photos."""
        in_frames, flaws = faces.scaled(1 / reductions), flaws_in_boxes(self._detector, faces)
        if gallery and wanted is not Wanted.EMBEDDINGS and (flaws != "").any():
            is_embedded, vectors = flaws == "", torch.zeros(len(flaws), gallery.people.shape[1], device=self._device)
            if len(chosen := np.flatnonzero(is_embedded)):
                vectors[upload(chosen, self._device)] = self._vectors(frames, in_frames.take(chosen))
        else:
            is_embedded, vectors = np.ones(len(flaws), bool), self._vectors(frames, in_frames)
        with self._stopwatch("embed"):
            lengths = vectors.norm(dim=1)
            embeddings = vectors / lengths.clamp(min=1e-12)[:, None]
            closest = self._closest(embeddings, gallery)
            flaws[is_embedded & (lengths.cpu().numpy() <= self._embedder.least_length)] = "shows too little"
        if gallery and wanted is Wanted.NAMES:
            flaws[~gallery.reaches_threshold(closest)] = "is a stranger's"
        with self._stopwatch("check"):
            if len(left := np.flatnonzero(flaws == "")):
                flaws[left] = flaws_in_pixels(self._detector, self._detect, frames, in_frames.take(left))
        return Identities(embeddings, is_embedded, flaws, *closest)

    def _vectors(self, frames: Frames, faces: Detections) -> Tensor:
        windows, vectors = self._embedder.windows(faces, frames.sizes[faces.photo]), []
        for start in range(0, len(windows), self.crops_at_once):
            batch = slice(start, start + self.crops_at_once)
            with self._stopwatch("crop"):
                crops = frames.cut(faces.photo[batch], windows[batch], self._embedder.side)
            with self._stopwatch("embed"):
                vectors.append(self.network.run(crops))
        return torch.cat(vectors).nan_to_num(0, 0, 0)

    def _closest(self, embeddings: Tensor, gallery: Gallery | None) -> Nearest:
        if not gallery:
            return np.empty((len(embeddings), 0), int), np.empty((len(embeddings), 0))
        if self._on_host:  # as `match` does it
            return gallery.nearest_to(embeddings.numpy())
        if not self._uploaded or self._uploaded[0] is not gallery:
            self._uploaded = gallery, embeddings.new_tensor(gallery.people)
        return nearest_on_device(embeddings, self._uploaded[1], 1 + RUNNERS_UP)
