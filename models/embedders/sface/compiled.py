"""SFace through kernels compiled for this processor, one face at a time so that its maps stay in cache."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.cpu import stem
from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.ir import F32, Processor
from facereduce.models.embedders.sface import kernels
from facereduce.models.embedders.sface.network import MID_GREY, Weights


class CompiledSFace:
    def __init__(self, weights: Weights, side: int, processor: Processor) -> None:
        weight, bias, slope, _ = weights.first
        self._side, tile = side, Tile.fitting(len(bias), processor)
        self._first = stem.stem(1, tile, F32), tile.pack(weight, bias - MID_GREY * weight.sum(axis=(1, 2, 3)), slope)
        self._block = kernels.block(processor)
        self._blocks = [
            (kernels.pack(depthwise, pointwise, processor), depthwise.stride, len(depthwise.bias), len(pointwise.bias))
            for depthwise, pointwise in weights.blocks
        ]
        self._dense = torch.from_numpy(weights.dense), torch.from_numpy(weights.dense_bias)
        self._canvas = stem.blank_canvas(side, side, round(MID_GREY))
        self._zeros = np.zeros(kernels.MOST_CHANNELS, np.float32)
        self._maps = np.zeros((2, (side + 1) ** 2 * kernels.LEAST_CHANNELS), np.float32)  # the largest, and spare

    def __call__(self, crops: Tensor) -> Tensor:
        features = np.empty((len(crops), self._dense[0].shape[1]), np.float32)
        for number, crop in enumerate(crops.numpy()):
            features[number] = self._last_maps(crop)[: features.shape[1]]
        return F.linear(torch.from_numpy(features), *self._dense)

    def _last_maps(self, crop: np.ndarray) -> np.ndarray:
        side, (source, target), (first, packed) = self._side, self._maps, self._first
        self._canvas[1 : 1 + side, 1 : 1 + side] = crop
        first(self._canvas, packed, target, source, side, side, self._canvas[0].size)
        for parameters, stride, channels, out_channels in self._blocks:
            self._block(source, self._zeros, *parameters, target, side, stride, channels, out_channels)
            source, target, side = target, source, side // stride
        return source
