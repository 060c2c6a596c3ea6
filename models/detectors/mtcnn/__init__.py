"""MTCNN, as facenet-pytorch has it. Its weights come with that package."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from facereduce.models.compute.protocols import Detect
from facereduce.models.core.stopwatch import Stopwatch

if TYPE_CHECKING:
    from facereduce.models.compute.devices import Backend


@dataclass(frozen=True)
class Mtcnn:
    name = "mtcnn"
    licence = "MIT"
    file = None
    detectable = 30
    likely_score = 0.9
    sure_score = 0.999

    def load(self, backend: "Backend", stopwatch: Stopwatch) -> Detect:
        from facereduce.models.detectors.mtcnn.cascade import Cascade

        if backend.compiled:
            from facereduce.models.detectors.mtcnn.compiled import CompiledNetworks

            return Cascade(CompiledNetworks(), stopwatch)
        from facereduce.models.detectors.mtcnn.in_torch import TorchNetworks

        return Cascade(TorchNetworks(backend.device), stopwatch)
