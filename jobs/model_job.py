"""What the jobs that run the face models share: choosing a device and loading the pipeline on it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from facereduce.cluster.engine import Engine
from facereduce.cluster.errors import FacereduceError, TransientError
from facereduce.cluster.formats.base import Format
from facereduce.cluster.formats.photos import Photos
from facereduce.cluster.job import Job
from facereduce.models.errors import BadPhoto, ModelError
from facereduce.models.min_face import MinFace
from facereduce.models.weights import Weights

if TYPE_CHECKING:
    from facereduce.models.pipeline import Choice, Faces


@contextmanager
def model_errors_are_fatal() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise FacereduceError(str(error)) from None


class ModelJob(Job):
    input_format: Format = Photos()

    def __init__(self, weights: Weights | None, device: str = "auto", workers_per_gpu: int = 4) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise FacereduceError(f"--device must be auto, cpu, mps, cuda or cuda:N, not {device!r}")
        self.weights, self.device, self.workers_per_gpu = weights, device, workers_per_gpu

    def prepare_on_driver(self, engine: Engine) -> None:
        if self.device == "auto":
            self.device = "cuda" if _has_cuda(engine) else "cpu"
        if self.device == "cpu":
            return
        if engine.is_one_machine:
            from facereduce.models.devices import open_device

            with model_errors_are_fatal():
                open_device(self.device)
        elif self.device != "cuda":
            raise FacereduceError(f"--device {self.device} is for one machine. On a cluster, use --device cuda.")
        if self.device == "cuda":
            self.num_gpus = int(10_000 / self.workers_per_gpu) / 10_000  # Ray counts in ten-thousandths
        else:
            self.max_workers = 1 if self.device == "mps" else self.workers_per_gpu

    def setup(self) -> None:
        from facereduce.models.pipeline import load_pipeline

        device = f"cuda:{self.gpu_index or 0}" if self.device == "cuda" else self.device
        with model_errors_are_fatal():
            self._pipeline = load_pipeline(device, self.weights)

    def find_faces(
        self, batch: pa.Table, min_face: MinFace, choose: "Choice | None" = None
    ) -> "list[Faces | BadPhoto]":
        try:
            results = self._pipeline(batch["value"].to_pylist(), min_face, choose)
        except RuntimeError as error:  # from torch: the device failed, which must not be blamed on a photo
            raise TransientError(f"{self.device}: {error}") from error
        while self._pipeline.stopwatch.seconds:
            self.add_seconds(*self._pipeline.stopwatch.seconds.popitem())
        return results

    def describe_model(self) -> dict[str, Any]:
        return {"model": self.weights and {"file": self.weights.path.name, "sha256": self.weights.sha256}}


def _has_cuda(engine: Engine) -> bool:
    """Ray is asked first, since importing torch takes seconds."""
    if not engine.is_one_machine:
        return engine.gpus() > 0
    if not engine.options.local and not engine.gpus():
        return False
    import torch

    return torch.cuda.is_available()
