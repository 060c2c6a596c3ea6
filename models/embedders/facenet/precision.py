"""FaceNet in the fastest number format that agrees with float32 for the given weights."""

from copy import deepcopy

import torch
from torch import Tensor, fx, nn

from facereduce.models.compute.devices import Backend, padded_to_bucket
from facereduce.models.compute.protocols import Network
from facereduce.models.compute.sample_crops import agree, sample_crops
from facereduce.models.embedders.facenet.crops import SIDE
from facereduce.models.embedders.facenet.network import load_folded, standardised, with_fused_relus
from facereduce.models.weights.files import ModelFile
from facereduce.models.weights.kept import keep, recall
from facereduce.models.weights.onnx_session import cpu_session

INT8_RECIPE = 1  # part of the cached model's name: raise it when quantize.py or the calibration changes
CPU_BATCH, CARD_BATCH = 8, 512


@torch.no_grad()
def fastest_network(weights: ModelFile, backend: Backend) -> Network:
    if backend.compiled and (kept := recall(_int8_name(weights))):
        return _int8(kept)
    trunk, head = load_folded(weights.checked_path())
    exact = in_torch(trunk, head, backend.device, torch.float32)
    if backend.device.type != "cpu":
        half = in_torch(trunk, head, backend.device, torch.float16)
        return half if agree(half, exact, SIDE, backend.device) else exact
    if not backend.compiled:
        return exact

    from facereduce.models.embedders.facenet import quantize

    ranges = quantize.activation_ranges(trunk, standardised(sample_crops(12, SIDE, seed=0)))
    # Signed weights are faster, but their products saturate on x86 processors that lack VNNI.
    for signed_weights in True, False:
        model = quantize.quantized(trunk, head, ranges, signed_weights)
        if agree(network := _int8(model), exact, SIDE, backend.device):
            keep(_int8_name(weights), model)
            return network
    return exact


def in_torch(trunk: fx.GraphModule, head: nn.Linear, device: torch.device, dtype: torch.dtype) -> Network:
    layers = with_fused_relus(trunk).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    head = deepcopy(head).to(device)

    def run(crops: Tensor) -> Tensor:
        maps = layers(standardised(padded_to_bucket(crops)).to(dtype))
        return head(maps.float().mean(dim=(2, 3)))[: len(crops)]

    return Network(run, str(dtype).removeprefix("torch."), CPU_BATCH if device.type == "cpu" else CARD_BATCH)


def _int8(model: bytes) -> Network:
    session = cpu_session(model)
    return Network(lambda crops: torch.from_numpy(session.run(None, {"crops": crops.numpy()})[0]), "int8", CPU_BATCH)


def _int8_name(weights: ModelFile) -> str:
    from llvmlite.binding import get_host_cpu_name

    return f"facenet-{weights.sha256[:16]}-{get_host_cpu_name()}-{INT8_RECIPE}"
