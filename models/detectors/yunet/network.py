"""YuNet's weights and the order of its layers, for any code that can run one layer."""

from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from facereduce.models.weights.disk_cache import read_once

STRIDES = (8, 16, 32)
BACKBONE_UNITS = 17
Maps = TypeVar("Maps")


class Convolution(NamedTuple):
    weight: np.ndarray  # [out, in, height, width]
    bias: np.ndarray  # [out]


class Unit(NamedTuple):
    """A 1 x 1 convolution, then a padded 3 x 3 one on each channel alone."""

    pointwise: Convolution
    depthwise: Convolution
    relu: bool


@read_once
def read_weights(path: Path) -> tuple[Convolution, list[Unit]]:
    """The first convolution, which takes RGB, and the units. The last three are the heads, one for each stride."""
    import onnx

    from facereduce.models.weights.onnx_weights import constants_of

    graph = onnx.load(path).graph
    known = constants_of(graph)
    first, *rest = (Convolution(*(known[name] for name in n.input[1:])) for n in graph.node if n.op_type == "Conv")
    units = [Unit(*pair, relu=True) for pair in zip(rest[::2], rest[1::2], strict=True)]
    faces, boxes, objects, landmarks = (units[at : at + 3] for at in range(BACKBONE_UNITS, len(units), 3))
    heads = [_side_by_side(parts) for parts in zip(faces, objects, boxes, landmarks, strict=True)]
    return Convolution(first.weight[:, ::-1].copy(), first.bias), units[:BACKBONE_UNITS] + heads


def _side_by_side(units: tuple[Unit, ...]) -> Unit:
    def joined(parts: list[Convolution]) -> Convolution:
        return Convolution(np.concatenate([p.weight for p in parts]), np.concatenate([p.bias for p in parts]))

    return Unit(joined([unit.pointwise for unit in units]), joined([unit.depthwise for unit in units]), relu=False)


class Layers(Protocol[Maps]):
    def unit(self, number: int, maps: Maps, pool: bool = False) -> Maps: ...

    def pool(self, maps: Maps) -> Maps:
        """The largest of each 2 x 2."""

    def merge(self, fine: Maps, coarse: Maps) -> Maps:
        """Adds each coarse cell to the four fine ones under it."""


def heads(layers: Layers[Maps], maps: Maps) -> list[Maps]:
    """From the first convolution's output to the outputs for each stride."""

    def chain(maps: Maps, *numbers: int) -> Maps:
        for number in numbers:
            maps = layers.unit(number, maps)
        return maps

    maps = chain(layers.unit(0, maps, pool=True), 1, 2, 3)
    fine = chain(layers.unit(4, maps, pool=True), 5, 6)
    middle = chain(layers.pool(fine), 7, 8)
    coarse = chain(layers.pool(middle), 9, 10, 11)
    middle = chain(layers.merge(middle, coarse), 12)
    fine = chain(layers.merge(fine, middle), 13)
    return [chain(fine, 14, 17), chain(middle, 15, 18), chain(coarse, 16, 19)]
