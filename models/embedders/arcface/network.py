"""Runs a user's file: in ONNX Runtime on a CPU, and on a card in torch, once that has given the same vectors."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from facereduce.models.compute.devices import Backend, is_out_of_memory, padded_to_bucket
from facereduce.models.compute.protocols import Network
from facereduce.models.compute.sample_crops import agree
from facereduce.models.embedders.arcface.in_torch import TorchGraph
from facereduce.models.embedders.arcface.session import SIDE, checked_session
from facereduce.models.weights.files import UsersFile


def fastest_network(file: UsersFile, backend: Backend) -> Network:
    exact = _in_onnx_runtime(checked_session(file))
    if backend.compiled:
        return exact
    graph = onnx.load(file.path).graph
    for dtype in dict.fromkeys([backend.dtype, torch.float32]):
        with suppress(KeyError, IndexError, TypeError, ValueError):  # an operator, or a use of one, that it lacks
            try:
                if agree(network := _in_torch(graph, backend.device, dtype), exact, SIDE, backend.device):
                    return network
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
    print(
        f"{file.path} has layers that facereduce cannot run on {backend.device}. It runs on the CPU.", file=sys.stderr
    )
    return exact


def _scaled(crops: Tensor) -> Tensor:
    return (crops / 127.5 - 1).permute(0, 3, 1, 2)


def _in_onnx_runtime(session: Any) -> Network:
    name = session.get_inputs()[0].name

    def run(crops: Tensor) -> Tensor:
        # One at a time: many files take no more, and on one core more is no faster.
        vectors = [session.run(None, {name: crop[None]})[0] for crop in _scaled(crops.cpu()).contiguous().numpy()]
        return torch.from_numpy(np.concatenate(vectors)).to(crops.device, torch.float32)

    return Network(run, "float32 in ONNX Runtime", batch_size=64)


def _in_torch(graph: onnx.GraphProto, device: torch.device, dtype: torch.dtype) -> Network:
    layers = TorchGraph(graph, device, dtype)

    def run(crops: Tensor) -> Tensor:
        return layers(_scaled(padded_to_bucket(crops)).to(dtype))[: len(crops)].float()

    return Network(run, str(dtype).removeprefix("torch."), batch_size=4 if device.type == "cpu" else 256)
