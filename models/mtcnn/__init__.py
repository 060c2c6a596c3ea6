"""MTCNN, as facenet-pytorch has it. Its weights come with that package."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from facereduce.models.protocols import Detect
from facereduce.models.stopwatch import Stopwatch

if TYPE_CHECKING:
    from facereduce.models.devices import Backend


@dataclass(frozen=True)
class Mtcnn:
    name = "mtcnn"
    licence = "MIT"
    file = None
    detectable = 30
    likely_score = 0.9
    sure_score = 0.999

    def load(self, backend: "Backend", stopwatch: Stopwatch) -> Detect:
        from facereduce.models.mtcnn.cascade import Cascade

        if backend.compiled:
            from facereduce.models.mtcnn.compiled import CompiledNetworks

            return Cascade(CompiledNetworks(), stopwatch)
        from facereduce.models.mtcnn.in_torch import TorchNetworks

        return Cascade(TorchNetworks(backend.device), stopwatch)


def weights_folder() -> Path:
    # Found without importing the package, which would cost every worker a second for torchvision.
    package = find_spec("facenet_pytorch")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("facenet-pytorch is not installed")
    return Path(package.origin).parent / "data"
