"""YuNet in torch operators, on a batch of canvases of one shape."""

from math import ceil

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.devices import Backend, bucketed, convolve_with_relu
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.detectors.yunet.network import Convolution, Unit, heads


class TorchYuNet:
    """Maps are [batch, channels, height, width], channels last."""

    def __init__(self, first: Convolution, units: list[Unit], backend: Backend) -> None:
        def moved(layer: Convolution) -> tuple[Tensor, Tensor]:
            return backend.constant(layer.weight), backend.constant(layer.bias)

        # A pixel has a fourth, unused byte. It also lets cuDNN use its fast kernels.
        self._first = moved(first._replace(weight=np.pad(first.weight, ((0, 0), (0, 1), (0, 0), (0, 0)))))
        self._units = [(moved(unit.pointwise), moved(unit.depthwise), unit.relu) for unit in units]
        self._dtype = backend.dtype

    def canvas_side(self, length: int) -> int:
        """There are few, since each shape costs its own operator calls and cuDNN plans."""
        return next((side for side in (64, 96, 256, 512) if side >= length), ceil(length / 256) * 256)

    def __call__(self, frames: DeviceFrames, canvases: np.ndarray) -> list[Tensor]:
        new_shapes = np.flatnonzero(np.diff(canvases[:, 3:], axis=0).any(axis=1)) + 1
        outputs = [self._of_one_shape(frames, alike) for alike in np.split(canvases, new_shapes)]
        return [torch.cat(maps) for maps in zip(*outputs, strict=True)]

    def _of_one_shape(self, frames: DeviceFrames, canvases: np.ndarray) -> list[Tensor]:
        tiles, (width, height) = canvases[:, :3], canvases[0, 3:].tolist()
        canvas = frames.canvas(bucketed(tiles), height, width).permute(0, 3, 1, 2).to(self._dtype)
        maps = convolve_with_relu(canvas, *self._first, stride=2, padding=1)
        return [output[: len(tiles)].permute(0, 2, 3, 1).flatten(0, 2) for output in heads(self, maps)]

    def unit(self, number: int, maps: Tensor, pool: bool = False) -> Tensor:
        (weight, bias), depthwise, relu = self._units[number]
        maps = F.linear(maps.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
        maps = F.conv2d(maps, *depthwise, padding=1, groups=len(bias))
        maps = maps.relu_() if relu else maps
        return self.pool(maps) if pool else maps

    def pool(self, maps: Tensor) -> Tensor:
        return F.max_pool2d(maps, 2)

    def merge(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return fine.add_(F.interpolate(coarse, scale_factor=2.0))
