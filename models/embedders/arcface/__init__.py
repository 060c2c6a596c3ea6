"""A user's ONNX file in the style of ArcFace, as InsightFace and AuraFace publish them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from facereduce.models.compute.protocols import Network
from facereduce.models.core.crop_geometry import five_point
from facereduce.models.core.detections import Detections
from facereduce.models.embedders.arcface.session import SIDE
from facereduce.models.weights.files import UsersFile

if TYPE_CHECKING:
    from facereduce.models.compute.devices import Backend


@dataclass(frozen=True)
class ArcFaceFile:
    file: UsersFile
    name = "onnx"
    side = SIDE
    least_length = 0.0

    def thresholds(self, detector: str) -> None:
        return None

    def windows(self, faces: Detections, photo_sizes: np.ndarray) -> np.ndarray:
        return five_point(faces.landmarks)

    def load(self, backend: "Backend") -> Network:
        from facereduce.models.embedders.arcface.network import fastest_network

        return fastest_network(self.file, backend)
