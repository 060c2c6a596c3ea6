"""YuNet-n, by Shiqi Yu and Wei Wu: one small network that finds faces of many sizes in one pass."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from facereduce.models.compute.protocols import Detect
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.weights.files import PublishedFile

if TYPE_CHECKING:
    from facereduce.models.compute.devices import Backend

FILE = PublishedFile(
    "yunet_n_dynamic.onnx",
    322_906,
    "104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12",
    (
        "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
        "0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/yunet_n_dynamic.onnx",
    ),
)


@dataclass(frozen=True)
class YuNet:
    least_score: float = 0.65  # as precise as MTCNN

    name = "yunet"
    licence = "Apache-2.0; trained on WIDER FACE"
    file = FILE
    detectable = 20
    likely_score = 0.8
    sure_score = 0.92

    def load(self, backend: "Backend", stopwatch: Stopwatch) -> Detect:
        from facereduce.models.detectors.yunet.network import read_weights
        from facereduce.models.detectors.yunet.scan import Network, Scan

        weights = read_weights(self.file.checked_path())
        network: Network
        if backend.compiled:
            from facereduce.models.compute.cpu.processor import host
            from facereduce.models.detectors.yunet.compiled import CompiledYuNet

            network = CompiledYuNet(*weights, host())
        elif backend.triton:
            from facereduce.models.detectors.yunet.in_triton import TritonYuNet

            network = TritonYuNet(*weights, backend)
        else:
            from facereduce.models.detectors.yunet.in_torch import TorchYuNet

            network = TorchYuNet(*weights, backend)
        return Scan(network, stopwatch, self.least_score)
