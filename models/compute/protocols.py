"""What a face model must offer. Until `load`, a model is a small value that needs no torch and travels to workers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from facereduce.models.compute.frames import Frames
from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.core.thresholds import Thresholds
from facereduce.models.weights.files import ModelFile

if TYPE_CHECKING:
    from torch import Tensor

    from facereduce.models.compute.devices import Backend


class Detect(Protocol):
    def __call__(self, frames: Frames, min_faces: np.ndarray, everywhere: bool = False) -> Detections:
        """The faces, in any order, that reach each photo's least size.

        Unless `everywhere`, it may pass over the parts of a photo where a smaller picture shows no hint of a face.
        """


class Detector(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def file(self) -> ModelFile | None:
        """None if it needs no download."""

    @property
    def detectable(self) -> float:
        """A JPEG is decoded at reduced size while the smallest wanted face keeps this many pixels."""

    @property
    def likely_score(self) -> float:
        """Below it, too many of its finds are not faces for any to be named."""

    @property
    def sure_score(self) -> float:
        """From here on, a find is a face, and the right way up."""

    def load(self, backend: "Backend", stopwatch: Stopwatch) -> Detect: ...


class Network(NamedTuple):
    run: Callable[["Tensor"], "Tensor"]  # uint8 crops [N, side, side, 3] to float32 vectors of any length
    precision: str
    batch_size: int


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def file(self) -> ModelFile:
        """Its SHA-256 is the embedder's id: only embeddings with one id can be compared."""

    @property
    def side(self) -> int:
        """Of its crops."""

    @property
    def least_length(self) -> float:
        """For a model whose vectors are shorter the less it sees: up to here, a face cannot be recognised."""

    def thresholds(self, detector: str) -> Thresholds | None:
        """None unless they were measured on these very weights. The detector counts, since it places the crops."""

    def windows(self, faces: Detections, photo_sizes: np.ndarray) -> np.ndarray:
        """Its alignment: where to cut each face from its photo, whose size is [N, 2]."""

    def load(self, backend: "Backend") -> Network: ...
