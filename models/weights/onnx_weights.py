"""The constants of an ONNX graph, as NumPy arrays."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def constants_of(graph: GraphProto) -> dict[str, np.ndarray]:
    """By name. Quantized weights are also there as floats, under the name by which the layers read them."""
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if not all(name in known for name in node.input):
            continue
        inputs, attributes = [known[name] for name in node.input], attributes_of(node)
        if node.op_type == "Constant" and "value" in attributes:
            known[node.output[0]] = numpy_helper.to_array(attributes["value"])
        elif node.op_type == "Identity":
            known[node.output[0]] = inputs[0]
        elif node.op_type == "Reshape":
            known[node.output[0]] = inputs[0].reshape(inputs[1])
        elif node.op_type == "DequantizeLinear" and len(inputs) == 3 and (block := attributes.get("block_size")):
            steps, axis = inputs[0].astype(np.float32), attributes.get("axis", 1)
            scale, zero = (np.split(each.repeat(block, axis), [steps.shape[axis]], axis)[0] for each in inputs[1:])
            known[node.output[0]] = (steps - zero) * scale
    return known


def batch_norm_as_line(node: NodeProto, known: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The gain and shift of each channel."""
    scale, shift, mean, variance = (known[name] for name in node.input[1:])
    gain = scale / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
    return gain, shift - mean * gain
