"""What the jobs that run the face models share: choosing a device and loading the pipeline on it."""

import copy
import gc
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from facereduce import FacereduceError, Photos, TransientError
from facereduce.models.core.errors import ModelError
from facereduce.models.pipeline.catalogue import ModelChoice, Models, how_to_name
from facereduce.toolkit import ExtendedJob, Format, Workers

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces, Search

WORKERS_PER_GPU = 4
CARD_BATCH_BYTES = 64 << 20  # the decoding threads run dry at the end of each batch


@contextmanager
def model_errors_are_fatal() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise FacereduceError(str(error)) from None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing torch makes no garbage, and looking for some would add a sixth to its second."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class ModelJob(ExtendedJob):
    input_format: Format = Photos()

    def __init__(self, models: Models, device: str = "auto", workers_per_gpu: int = WORKERS_PER_GPU) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise FacereduceError(f"--device must be auto, cpu, mps, cuda or cuda:N, not {device!r}")
        self.models, self.device, self.workers_per_gpu = models, device, workers_per_gpu

    def choose_device(self, workers: Workers) -> None:
        if workers.is_one_machine:  # on a cluster, each node fetches what it lacks
            with model_errors_are_fatal():
                self.models.fetch()
        if self.device == "auto":
            self.device = "cuda" if _has_cuda(workers) else "cpu"
        if self.device == "cpu":
            return
        if workers.is_one_machine:
            from facereduce.models.compute.devices import checked_device

            with model_errors_are_fatal():
                checked_device(self.device)
        elif self.device != "cuda":
            raise FacereduceError(f"--device {self.device} is for one machine. On a cluster, use --device cuda.")
        self.input_format = copy.copy(self.input_format)
        self.input_format.batch_bytes = CARD_BATCH_BYTES
        if self.device == "cuda":
            self.num_gpus = int(10_000 / self.workers_per_gpu) / 10_000  # Ray counts in ten-thousandths
        else:
            self.max_workers = 1 if self.device == "mps" else self.workers_per_gpu

    def setup(self) -> None:
        with _without_garbage_collection():
            from facereduce.models.pipeline.pipeline import load_pipeline

        device = f"cuda:{self.gpu_index or 0}" if self.device == "cuda" else self.device
        with model_errors_are_fatal():
            self._pipeline = load_pipeline(self.models, device)

    def find_faces(self, batch: pa.Table, search: "Search") -> "Faces":
        with self.device_errors_are_transient():
            faces = self._pipeline(batch["value"].to_pylist(), search)
        for stage in list(seconds := self._pipeline.stopwatch.seconds):
            self.add_seconds(stage, seconds.pop(stage, 0))  # another thread may have taken them
        return faces

    @contextmanager
    def device_errors_are_transient(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:  # from torch: the device failed, which must not be blamed on a photo
            raise TransientError(f"{self.device}: {error}") from error


def models_of(recorded: dict[str, Any], wanted: ModelChoice) -> Models:
    models = wanted.models(embeds=True, earlier=recorded)
    if models.embedder and models.embedder.file.sha256 != recorded["model"]["sha256"]:
        raise FacereduceError(
            f"these embeddings are of another model than {models.embedder.file.name}. {how_to_name(recorded['model'])}"
        )
    return models


def fingerprint_of(models: Models, turned: bool) -> dict[str, Any]:
    weights = models.embedder and models.embedder.file.sha256
    return {"weights": weights, "detector": models.detector.name, "turned": turned}


def _has_cuda(workers: Workers) -> bool:
    """Ray is asked first, since importing torch takes seconds."""
    if not workers.is_one_machine:
        return workers.gpus() > 0
    is_counted = workers.options.local or workers.gpus() > 0  # Ray counts no card whose driver is broken
    if not is_counted and not shutil.which("nvidia-smi"):
        return False
    from facereduce.models.compute.devices import why_no_cuda

    cause = why_no_cuda() or (None if is_counted else "Ray sees no GPU.")
    if cause and (workers.gpus() or shutil.which("nvidia-smi")):
        print(f"Running on the CPU, since {cause}", file=sys.stderr)
    return not cause
