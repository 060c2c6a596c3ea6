"""SFace in torch operators."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.devices import Backend, padded_to_bucket
from facereduce.models.embedders.sface.network import MID_GREY, Layer, Weights


class TorchSFace:
    """Maps are [batch, height, width, channels], so that a 1 x 1 convolution is one matrix product with its bias."""

    def __init__(self, weights: Weights, backend: Backend) -> None:
        def moved(layer: Layer) -> tuple[Tensor, Tensor, Tensor, int]:
            return (
                backend.constant(layer.weight),
                backend.constant(layer.bias),
                backend.constant(layer.slope),
                layer.stride,
            )

        # A fourth, empty colour lets cuDNN use its fast kernels.
        first = weights.first._replace(weight=np.pad(weights.first.weight, ((0, 0), (0, 1), (0, 0), (0, 0))))
        self._layers = [moved(first), *(moved(layer) for block in weights.blocks for layer in block)]
        self._dense = backend.constant(weights.dense), backend.constant(weights.dense_bias)
        self._dtype = backend.dtype

    def __call__(self, crops: Tensor) -> Tensor:
        maps = F.pad(padded_to_bucket(crops).to(self._dtype) - MID_GREY, (0, 1))
        for weight, bias, slope, stride in self._layers:
            if weight.shape[2] == 1:
                maps = F.linear(maps, weight.flatten(1), bias)
            else:
                groups = maps.shape[3] // weight.shape[1]
                maps = F.conv2d(maps.permute(0, 3, 1, 2), weight, bias, stride, 1, 1, groups).permute(0, 2, 3, 1)
            maps = F.prelu(maps.flatten(0, 2), slope).view(maps.shape)
        return F.linear(maps.flatten(1), *self._dense)[: len(crops)].to(torch.float32)
