"""Rewrites FaceNet as an 8-bit ONNX model: a scale for each output channel and one for each activation."""

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn

from facereduce.models.embedders.facenet.crops import SIDE

Ranges = dict[fx.Node, tuple[float, float]]


def activation_ranges(trunk: fx.GraphModule, crops: Tensor) -> Ranges:
    ranges: Ranges = {}

    class Recorder(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Tensor:
            result = super().run_node(node)
            ranges[node] = min(0.0, float(result.min())), float(result.max())
            return result

    Recorder(trunk).run(crops)
    return ranges


def quantized(trunk: fx.GraphModule, head: nn.Linear, ranges: Ranges, signed_weights: bool) -> bytes:
    """A model from uint8 `crops` [N, 160, 160, 3] to `vectors` [N, 512] that are not yet of unit length."""
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []
    # For each torch node: the ONNX value that holds it, and that value's scale and zero point.
    held: dict[fx.Node, tuple[str, np.float32, np.uint8]] = {}

    def emit(operator: str, inputs: list, output: str, **attributes: object) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def module_of(node: fx.Node) -> nn.Module | None:
        return trunk.get_submodule(str(node.target)) if node.op == "call_module" else None

    def grid_of(node: fx.Node) -> tuple[np.float32, np.uint8]:
        # Taking the range after a ReLU makes saturation do the ReLU. Taking it after a concatenation
        # makes that a plain copy.
        user, *others = node.users
        if not others and (isinstance(module_of(user), nn.ReLU) or user.target is torch.cat):
            return grid_of(user)
        low, high = ranges[node]
        scale = max(high - low, 1e-6) / 255
        return np.float32(scale), np.uint8(round(-low / scale))

    def convolution(node: fx.Node, conv: nn.Conv2d) -> None:
        (source,) = node.all_input_nodes
        assert conv.bias is not None
        weight, bias = conv.weight.numpy(), conv.bias.numpy()
        if source.op == "placeholder":  # pixels are centred on 127.5, and a zero point is whole
            bias = bias + weight.sum(axis=(1, 2, 3)) / 256
        source_scale = held[source][1]
        # A dead channel's tiny weights must not push its bias past 32 bits.
        scales = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / 127, (np.abs(bias) + 1e-6) / source_scale / 2**30)
        kind, zero = (np.int8, 0) if signed_weights else (np.uint8, 128)
        steps = (np.round(weight / scales[:, None, None, None]) + zero).astype(kind)
        inputs = [*held[source], steps, scales.astype(np.float32), np.full(len(steps), zero, kind), *held[node][1:]]
        inputs.append(np.round(bias / scales / source_scale).astype(np.int32))
        emit("QLinearConv", inputs, node.name, strides=conv.stride, pads=conv.padding * 2)

    for node in trunk.graph.nodes:
        module, sources = module_of(node), [held[source] for source in node.all_input_nodes]
        if node.op == "placeholder":
            held[node] = emit("Transpose", ["crops"], node.name, perm=[0, 3, 1, 2]), np.float32(1 / 128), np.uint8(128)
        elif node.op == "output":
            means = emit(
                "ReduceMean", [emit("DequantizeLinear", [*sources[0]], "maps")], "means", axes=[2, 3], keepdims=0
            )
            emit("Gemm", [means, head.weight.numpy(), head.bias.numpy()], "vectors", transB=1)
        elif isinstance(module, nn.ReLU):
            held[node] = sources[0]
        elif isinstance(module, nn.MaxPool2d):
            value, scale, zero = sources[0]
            held[node] = emit("MaxPool", [value], node.name, kernel_shape=[3, 3], strides=[2, 2]), scale, zero
        else:
            held[node] = node.name, *grid_of(node)
            operands, grid = [part for source in sources for part in source], list(held[node][1:])
            if isinstance(module, nn.Conv2d):
                convolution(node, module)
            elif node.target is torch.cat:
                emit("QLinearConcat", grid + operands, node.name, axis=1, domain="com.microsoft")
            else:
                emit("QLinearAdd", operands + grid, node.name, domain="com.microsoft")

    graph = helper.make_graph(
        nodes,
        "facenet",
        [helper.make_tensor_value_info("crops", TensorProto.UINT8, ["count", SIDE, SIDE, 3])],
        [helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["count", head.out_features])],
        constants,
    )
    operator_sets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=operator_sets, ir_version=9).SerializeToString()
