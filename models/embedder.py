"""Face crops to unit vectors, in the fastest number format that agrees with float32 for the given weights."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import fx, nn

from facereduce.models import facenet
from facereduce.models.crops import DIMENSIONS
from facereduce.models.devices import padded_to_bucket, upload
from facereduce.models.weights import Weights, cache_folder

LEAST_COSINE = 0.993  # with float32, on every one of the sample crops
INT8_RECIPE = 1  # part of the cached model's name: raise it when quantize.py or the calibration changes

Network = Callable[[np.ndarray], np.ndarray]


class Embedder:
    def __init__(self, network: Network, precision: str, batch_size: int) -> None:
        self._network, self.precision, self.batch_size = network, precision, batch_size

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        """uint8 [N, 160, 160, 3] -> float32 [N, 512]"""
        vectors, done = np.empty((len(crops), DIMENSIONS), np.float32), 0
        while done < len(crops):
            batch = slice(done, done + self.batch_size)
            try:
                vectors[batch] = self._network(np.ascontiguousarray(crops[batch]))
                done = batch.stop
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def agrees_with(self, crops: np.ndarray, expected: np.ndarray) -> bool:
        return bool(np.all(np.sum(self(crops) * expected, axis=1) >= LEAST_COSINE))


def load_embedder(weights: Weights, device: torch.device) -> Embedder:
    if device.type == "cpu" and (cached := _int8_path(weights)).exists():
        return _int8(cached.read_bytes())
    trunk, head = facenet.load_folded(weights.checked_path())
    exact = in_torch(trunk, head, device, torch.float32)
    crops = facenet.sample_crops(6, seed=1)
    expected = exact(crops)
    if device.type != "cpu":
        half = in_torch(trunk, head, device, torch.float16)
        return half if half.agrees_with(crops, expected) else exact

    from facereduce.models.cpu import quantize

    ranges = quantize.activation_ranges(trunk, facenet.standardised(torch.from_numpy(facenet.sample_crops(12, 0))))
    # Signed weights are faster, but their products saturate on x86 processors that lack VNNI.
    for signed_weights in True, False:
        model = quantize.quantized(trunk, head, ranges, signed_weights)
        if (embedder := _int8(model)).agrees_with(crops, expected):
            _keep(model, _int8_path(weights))
            return embedder
    return exact


def in_torch(trunk: fx.GraphModule, head: nn.Linear, device: torch.device, dtype: torch.dtype) -> Embedder:
    layers = deepcopy(trunk).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    head = deepcopy(head).to(device)

    @torch.inference_mode()
    def network(crops: np.ndarray) -> np.ndarray:
        maps = layers(facenet.standardised(padded_to_bucket(upload(crops, device))).to(dtype))
        return head(maps.float().mean(dim=(2, 3)))[: len(crops)].cpu().numpy()

    return Embedder(network, str(dtype).removeprefix("torch."), batch_size=8 if device.type == "cpu" else 512)


def _int8(model: bytes) -> Embedder:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker on each core
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return Embedder(lambda crops: session.run(None, {"crops": crops})[0], "int8", batch_size=8)


def _int8_path(weights: Weights) -> Path:
    from llvmlite.binding import get_host_cpu_name

    return cache_folder() / f"facenet-{weights.sha256[:16]}-{get_host_cpu_name()}-{INT8_RECIPE}.onnx"


def _keep(model: bytes, path: Path) -> None:
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    with suppress(OSError):  # a read-only home costs three seconds at each start, and nothing else
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(model)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
