"""FaceNet: facenet-pytorch's InceptionResnetV1, with the VGGFace2 weights or any others."""

import hashlib
import zipfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from facereduce.models.compute.protocols import Network
from facereduce.models.core.detections import Detections
from facereduce.models.core.thresholds import StrangerTable, Thresholds
from facereduce.models.embedders.facenet.crops import SIDE, face_windows
from facereduce.models.weights.files import ModelFile, PublishedFile

if TYPE_CHECKING:
    from facereduce.models.compute.devices import Backend

VGGFACE2 = PublishedFile(
    "20180402-114759-vggface2.pt",
    111_898_327,
    "281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b",
    ("https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt",),
    in_torch_cache=True,
)

# David Sandberg's weights from CASIA-WebFace, the only ones that have been measured.
CASIA_TENSORS = "dedb2081ab6a198a"
# From benchmarks/calibrate.py --table. Past 100 people too few strangers are left to show the rare cases, so there
# those are not let fall.
CASIA_STRANGERS = {
    "mtcnn": {
        1: (0.223, 0.391, 0.514, 0.610),
        2: (0.273, 0.427, 0.546, 0.629),
        3: (0.296, 0.440, 0.553, 0.633),
        5: (0.302, 0.437, 0.545, 0.622),
        10: (0.296, 0.419, 0.515, 0.578),
        20: (0.300, 0.413, 0.496, 0.550),
        50: (0.310, 0.409, 0.474, 0.514),
        100: (0.318, 0.404, 0.461, 0.497),
        300: (0.328, 0.397, 0.461, 0.497),
        600: (0.334, 0.393, 0.461, 0.497),
    },
    "yunet": {
        1: (0.236, 0.402, 0.523, 0.616),
        2: (0.285, 0.434, 0.548, 0.631),
        3: (0.304, 0.445, 0.554, 0.642),
        5: (0.304, 0.437, 0.540, 0.614),
        10: (0.299, 0.420, 0.512, 0.579),
        20: (0.307, 0.421, 0.506, 0.559),
        50: (0.314, 0.409, 0.477, 0.526),
        100: (0.322, 0.408, 0.469, 0.508),
        300: (0.331, 0.398, 0.469, 0.508),
        600: (0.336, 0.396, 0.469, 0.508),
    },
}


@dataclass(frozen=True)
class FaceNet:
    file: ModelFile = VGGFACE2
    name = "facenet"
    licence = "MIT; the weights' training sets are for research"
    side = SIDE
    least_length = 0.0

    def thresholds(self, detector: str) -> Thresholds | None:
        if _tensors_id(self.file) != CASIA_TENSORS:
            return None
        strangers = StrangerTable(CASIA_STRANGERS[detector])
        return Thresholds(
            strangers, runner_up_weight=0.5, near_certain=0.75, same_person=0.72, other_person=0.25, same_group=0.64
        )

    def windows(self, faces: Detections, photo_sizes: np.ndarray) -> np.ndarray:
        return face_windows(faces, photo_sizes)

    def load(self, backend: "Backend") -> Network:
        from facereduce.models.embedders.facenet.precision import fastest_network

        return fastest_network(self.file, backend)


def _tensors_id(weights: ModelFile) -> str | None:
    """`torch.save` writes other bytes each time, but a zip in which each tensor has the same checksum."""
    if not zipfile.is_zipfile(weights.path):
        return None
    with zipfile.ZipFile(weights.path) as archive:
        checksums = sorted({entry.CRC for entry in archive.infolist() if "/data/" in entry.filename})
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]
