"""SFace's weights, with batch norm folded in. It is a MobileNet: one convolution, 13 blocks and a dense layer."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from facereduce.models.weights.disk_cache import read_once

MID_GREY = 127.5  # the network's zero


class Layer(NamedTuple):
    """A convolution that keeps or halves the size, and PReLU."""

    weight: np.ndarray  # [out, in, height, width]
    bias: np.ndarray  # [out]
    slope: np.ndarray  # [out]
    stride: int


class Weights(NamedTuple):
    first: Layer  # takes pixels less `MID_GREY`
    blocks: list[tuple[Layer, Layer]]  # a 3 x 3 on each channel alone, then a 1 x 1
    dense: np.ndarray  # [outputs, inputs], for maps that are flattened as (row, column, channel)
    dense_bias: np.ndarray


@read_once
def read_weights(path: Path) -> Weights:
    import onnx

    from facereduce.models.weights.onnx_weights import attributes_of, batch_norm_as_line, constants_of

    graph = onnx.load(path).graph
    known = constants_of(graph)
    convolutions, norms, prelus, (dense,), (scaling,) = (
        [node for node in graph.node if node.op_type == kind]
        for kind in ("Conv", "BatchNormalization", "PRelu", "Gemm", "Mul")
    )
    *lines, (gain_in, shift_in), (gain_out, shift_out) = (batch_norm_as_line(node, known) for node in norms)
    first, *rest = (
        Layer(
            known[node.input[1]] * gain[:, None, None, None],
            shift,
            known[prelu.input[1]].ravel(),
            attributes_of(node)["strides"][0],
        )
        for node, (gain, shift), prelu in zip(convolutions, lines, prelus, strict=True)
    )
    weight = known[dense.input[1]].reshape(len(gain_out), len(gain_in), -1).swapaxes(1, 2)  # [outputs, cells, channels]
    bias = known[dense.input[2]].ravel() + weight.sum(axis=1) @ shift_in
    return Weights(
        first._replace(weight=first.weight * known[scaling.input[1]]),
        list(zip(rest[::2], rest[1::2], strict=True)),
        (weight * gain_in).reshape(len(weight), -1) * gain_out[:, None],
        bias * gain_out + shift_out,
    )
