"""facenet-pytorch's three MTCNN networks, as plain lists of convolutions that any backend can run."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from facereduce.models.detectors.mtcnn.weights import weights_folder

CELL = 12  # P-Net judges windows of this many pixels,
STRIDE = 2  # this far apart.


@dataclass(frozen=True)
class Layer:
    """An unpadded convolution, then PReLU, then max-pooling with stride 2 that rounds the size up."""

    weight: Tensor  # [out, in, height, width]
    bias: Tensor  # [out]
    slope: Tensor  # [out]; all ones where the layer is linear
    pool: int  # the window's side, or 0 for none


def pooled_size(size: int, window: int) -> int:
    return (size - window + 1) // 2 + 1


@cache
def network(side: int) -> tuple[Layer, ...]:
    """P-Net, R-Net or O-Net, by the side of its input: 12, 24 or 48.

    The last layer joins the heads: the face logit, 4 box offsets and, for O-Net, 5 landmark xs and 5 ys.
    """
    name, pools = {12: ("pnet", (2, 0, 0)), 24: ("rnet", (3, 3, 0, 0)), 48: ("onet", (3, 3, 2, 0, 0))}[side]
    state = _stock_weights(name)
    layers: list[Layer] = []
    for number, pool in enumerate(pools, start=1):
        module = f"conv{number}" if f"conv{number}.weight" in state else f"dense{number}"
        weight = state[f"{module}.weight"]
        if weight.ndim == 2:  # a dense layer over a 3 x 3 map that was flattened as (x, y, channel)
            weight = weight.view(len(weight), 3, 3, -1).permute(0, 3, 2, 1).contiguous()
        layers.append(Layer(weight, state[f"{module}.bias"], state[f"prelu{number}.weight"], pool))

    def joined_heads(kind: str) -> Tensor:
        classes, *rest = (state[key] for key in sorted(state) if "_" in key and key.endswith(kind))
        # A softmax over two classes is the sigmoid of their difference.
        return torch.cat([classes[1:] - classes[:1], *rest])

    bias = joined_heads("bias")
    head = Layer(joined_heads("weight").view(len(bias), -1, 1, 1), bias, torch.ones_like(bias), pool=0)
    return (*layers, head)


def _stock_weights(name: str) -> dict[str, Tensor]:
    return torch.load(weights_folder() / f"{name}.pt", "cpu", weights_only=True)
