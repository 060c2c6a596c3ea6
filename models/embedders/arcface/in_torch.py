"""An ONNX graph as torch operators: those that face embedders are made of, in their usual forms."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from onnx import GraphProto
from torch import Tensor

from facereduce.models.weights.onnx_weights import attributes_of, constants_of

Attributes = dict[str, Any]


def _convolution(given: Attributes, maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    padding = given.get("pads", [0, 0])[:2]
    return F.conv2d(
        maps, weight, bias, given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1)
    )


def _batch_norm(given: Attributes, maps: Tensor, gain: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(maps, mean, variance, gain, shift, eps=given.get("epsilon", 1e-5))


def _dense(given: Attributes, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(rows, weight if given.get("transB") else weight.T, bias)


def _max_pool(given: Attributes, maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, given["kernel_shape"], given.get("strides", 1), given.get("pads", [0, 0])[:2])


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, first, second: first + second,
    "BatchNormalization": _batch_norm,
    "Concat": lambda given, *parts: torch.cat(parts, given["axis"]),
    "Conv": _convolution,
    "Div": lambda _, first, second: first / second,
    "Dropout": lambda _, maps, *rest: maps,
    "Flatten": lambda _, maps: maps.flatten(1),
    "Gemm": _dense,
    "GlobalAveragePool": lambda _, maps: maps.mean(dim=(2, 3), keepdim=True),
    "Identity": lambda _, maps: maps,
    "MatMul": lambda _, first, second: first @ second,
    "MaxPool": _max_pool,
    "Mul": lambda _, first, second: first * second,
    "PRelu": lambda _, maps, slope: F.prelu(maps, slope.flatten()),
    "Relu": lambda _, maps: maps.relu(),
    "Reshape": lambda _, maps, shape: maps.reshape(len(maps), *shape[1:].tolist()),  # whatever batch it was saved for
    "Sigmoid": lambda _, maps: maps.sigmoid(),
    "Sub": lambda _, first, second: first - second,
}


class TorchGraph:
    """Attributes that are not read here are not obeyed, so compare its output with ONNX Runtime's before use."""

    def __init__(self, graph: GraphProto, device: torch.device, dtype: torch.dtype) -> None:
        known = constants_of(graph)
        nodes = [node for node in graph.node if node.output[0] not in known]
        last_reader = {name: number for number, node in enumerate(nodes) for name in node.input}
        self._input, self._output = (
            next(each.name for each in graph.input if each.name not in known),
            graph.output[0].name,
        )
        self._steps = [
            (
                OPERATORS[node.op_type],
                attributes_of(node),
                list(node.input),
                node.output[0],
                {name for name in node.input if last_reader[name] == number} - {self._output},
            )
            for number, node in enumerate(nodes)
        ]
        self._constants = {name: torch.tensor(known[name]) for name in known.keys() & last_reader.keys()}
        for name, constant in self._constants.items():
            if constant.is_floating_point():
                layout = torch.channels_last if constant.ndim == 4 else torch.contiguous_format
                self._constants[name] = constant.to(device, dtype, memory_format=layout)

    def __call__(self, crops: Tensor) -> Tensor:
        values = self._constants | {self._input: crops}
        for operator, attributes, inputs, output, spent in self._steps:
            values[output] = operator(attributes, *(values[name] for name in inputs))
            for name in spent:
                del values[name]
        return values[self._output]
