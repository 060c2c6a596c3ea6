"""SFace, by Yaoyao Zhong and others, as OpenCV's model zoo publishes it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from facereduce.models.compute.protocols import Network
from facereduce.models.core.crop_geometry import five_point
from facereduce.models.core.detections import Detections
from facereduce.models.core.thresholds import StrangerBell, Thresholds
from facereduce.models.weights.files import PublishedFile

if TYPE_CHECKING:
    from facereduce.models.compute.devices import Backend

_NAME = "face_recognition_sface_2021dec_int8bq.onnx"
FILE = PublishedFile(
    _NAME,
    10_667_852,
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    (
        f"https://huggingface.co/opencv/face_recognition_sface/resolve/main/{_NAME}",
        "https://media.githubusercontent.com/media/opencv/opencv_zoo/"
        f"966be4cb6eefc2a4f586ed0581bf4bbaa2533070/models/face_recognition_sface/{_NAME}",
    ),
)

# From benchmarks/calibrate.py, on one half of LFW's people. Each deviation is 0.001 more than between single photos,
# as it is for the mean of several.
STRANGERS = {"yunet": StrangerBell(mean=0.095, deviation=0.089), "mtcnn": StrangerBell(mean=0.104, deviation=0.088)}


@dataclass(frozen=True)
class SFace:
    name = "sface"
    licence = "Apache-2.0; its training data is not disclosed"
    file = FILE
    side = 112
    least_length = 7.0  # no portrait in LFW is under 8.5, and half of the faces that lie upside down are under 7

    def thresholds(self, detector: str) -> Thresholds:
        return Thresholds(
            STRANGERS[detector],
            runner_up_weight=0,
            near_certain=0.6,
            same_person=0.6,
            other_person=0.25,
            same_group=0.5,
        )

    def windows(self, faces: Detections, photo_sizes: np.ndarray) -> np.ndarray:
        return five_point(faces.landmarks)

    def load(self, backend: "Backend") -> Network:
        from facereduce.models.embedders.sface.in_torch import TorchSFace
        from facereduce.models.embedders.sface.network import read_weights

        weights = read_weights(self.file.checked_path())
        if backend.compiled:
            from facereduce.models.compute.cpu.processor import host
            from facereduce.models.embedders.sface.compiled import CompiledSFace

            if host().products:
                return Network(CompiledSFace(weights, self.side, host()), "int8", batch_size=64)
        precision = str(backend.dtype).removeprefix("torch.")
        if backend.triton:
            from facereduce.models.embedders.sface.in_triton import TritonSFace

            return Network(TritonSFace(weights, backend), precision, batch_size=256)
        return Network(TorchSFace(weights, backend), precision, batch_size=4 if backend.device.type == "cpu" else 512)
