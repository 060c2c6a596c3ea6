"""FaceNet in the fastest number format that agrees with float32 for the given weights."""

from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, fx, nn

from facereduce.models.compute.devices import Backend, padded_to_bucket
from facereduce.models.compute.protocols import Network
from facereduce.models.compute.sample_crops import agree, sample_crops
from facereduce.models.embedders.facenet.crops import SIDE
from facereduce.models.embedders.facenet.network import load_folded, standardised, with_fused_relus
from facereduce.models.weights.disk_cache import digest_of_code, made_once
from facereduce.models.weights.files import ModelFile
from facereduce.models.weights.onnx_session import cpu_session

_CODE = digest_of_code(*sorted(Path(__file__).parent.glob("*.py")), Path(sample_crops.__code__.co_filename))
CPU_BATCH, CARD_BATCH = 8, 512


@torch.no_grad()
def fastest_network(weights: ModelFile, backend: Backend) -> Network:
    if backend.compiled:
        import onnxruntime

        from facereduce.models.compute.cpu.processor import host_target

        recipe = f"{weights.sha256} {host_target()} {onnxruntime.__version__} {_CODE}"
        if model := made_once(lambda: _in_8_bits(weights), recipe):
            return _int8(model)
    trunk, head = load_folded(weights.checked_path())
    exact = in_torch(trunk, head, backend.device, torch.float32)
    if backend.device.type == "cpu":
        return exact
    half = in_torch(trunk, head, backend.device, torch.float16)
    return half if agree(half, exact, SIDE, backend.device) else exact


def _in_8_bits(weights: ModelFile) -> bytes | None:
    """An ONNX model, unless none agrees with float32 on this processor."""
    from facereduce.models.embedders.facenet import quantize

    cpu, (trunk, head) = torch.device("cpu"), load_folded(weights.checked_path())
    exact = in_torch(trunk, head, cpu, torch.float32)
    ranges = quantize.activation_ranges(trunk, standardised(sample_crops(12, SIDE, seed=0)))
    # Signed weights are faster, but their products saturate on x86 processors that lack VNNI.
    models = (quantize.quantized(trunk, head, ranges, signed_weights) for signed_weights in (True, False))
    return next((model for model in models if agree(_int8(model), exact, SIDE, cpu)), None)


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
