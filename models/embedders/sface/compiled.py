"""SFace through kernels compiled for this processor, one face at a time so that its maps stay in cache."""

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.cpu import stem
from facereduce.models.compute.cpu.convolution import Tile, compile_layer
from facereduce.models.compute.cpu.processor import Processor
from facereduce.models.embedders.sface import kernels
from facereduce.models.embedders.sface.network import MID_GREY, Weights


class CompiledSFace:
    def __init__(self, weights: Weights, side: int, processor: Processor) -> None:
        weight, bias, slope, _ = weights.first
        self._side, tile = side, Tile.fitting(len(bias), processor.in_own_floats())
        packed = tile.pack(weight, bias - MID_GREY * weight.sum(axis=(1, 2, 3)), slope).astype(processor.dtype)
        self._first = stem.stem(1, tile, processor.number), packed, tile.channels
        self._canvas = stem.blank_canvas(side, side, round(MID_GREY))
        self._blocks, largest = [], 0
        for depthwise, pointwise in weights.blocks:
            shape = kernels.Block(side, depthwise.stride, len(depthwise.bias), len(pointwise.bias))
            self._blocks.append((kernels.block(shape, processor), kernels.pack(depthwise, pointwise, processor)))
            side //= shape.stride
            largest = max(largest, (side + 2) ** 2 * shape.out_channels)
        self._last_shape = side + 2, side + 2, shape.out_channels
        self._maps = np.zeros((2, largest), processor.dtype)
        # To a batch of faces, the dense layer is a 1 x 1 convolution. A library would repack its 25 MB at each call.
        dense, self._length = weights.dense[:, :, None, None], len(weights.dense)
        self._tile = Tile.fitting(self._length, processor)
        self._dense = compile_layer(dense, weights.dense_bias, np.ones(self._length), dense.shape[1], self._tile)

    def __call__(self, crops: Tensor) -> Tensor:
        side, _, channels = self._last_shape
        features = np.empty((len(crops), side - 2, side - 2, channels), np.float32)
        for number, crop in enumerate(crops.numpy()):
            features[number] = self._last_maps(crop)[1:-1, 1:-1]
        vectors, (dense, packed) = np.empty((len(crops) + self._tile.pixels, self._length), np.float32), self._dense
        dense(features, packed, vectors, len(crops), 1, 1)
        return torch.from_numpy(vectors[: len(crops)])

    def _last_maps(self, crop: np.ndarray) -> np.ndarray:
        side, (source, target), (first, packed, channels) = self._side, self._maps, self._first
        self._canvas[1 : 1 + side, 1 : 1 + side] = crop
        inside_border = source[(side + 3) * channels :]
        first(self._canvas, packed, target, inside_border, side, side, side + 2, self._canvas[0].size)
        for block, parameters in self._blocks:
            block(source, *parameters, target)
            source, target = target, source
        return source[: np.prod(self._last_shape)].reshape(self._last_shape)
