"""YuNet in torch operators, on a batch of canvases of one shape."""

from math import ceil

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.devices import Backend, bucketed, convolve_with_relu
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.detectors.yunet.network import Convolution, Unit, heads

MERGED_UNITS = 7


class TorchYuNet:
    """Maps are [batch, channels, height, width], channels last.

    In the first `merged_units`, where maps are large, the two convolutions become one full 3 x 3. That is more
    arithmetic, but it runs on the tensor cores and passes through memory once.
    """

    def __init__(
        self, first: Convolution, units: list[Unit], backend: Backend, merged_units: int = MERGED_UNITS
    ) -> None:
        def moved(layer: Convolution) -> tuple[Tensor, Tensor]:
            return backend.constant(layer.weight), backend.constant(layer.bias)

        # A pixel has a fourth, unused byte. It also lets cuDNN use its fast kernels.
        self._first = moved(first._replace(weight=np.pad(first.weight, ((0, 0), (0, 1), (0, 0), (0, 0)))))
        self._units = [(moved(unit.pointwise), moved(unit.depthwise), unit.relu) for unit in units]
        self._merged = [moved(_merged(unit)) for unit in units[:merged_units]]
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
        maps = self._in_one_step(number, maps) if number < len(self._merged) else self._in_two_steps(number, maps)
        return self.pool(maps) if pool else maps

    def _in_two_steps(self, number: int, maps: Tensor) -> Tensor:
        (weight, bias), depthwise, relu = self._units[number]
        maps = F.linear(maps.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
        maps = F.conv2d(maps, *depthwise, padding=1, groups=len(bias))
        return maps.relu_() if relu else maps

    def _in_one_step(self, number: int, maps: Tensor) -> Tensor:
        result = convolve_with_relu(maps, *self._merged[number], padding=1)
        # Merged, the first bias would also reach into the padding. So the outermost cells are done in two steps.
        rows = self._in_two_steps(number, torch.cat([maps[:, :, :2], maps[:, :, -2:]], dim=2))
        columns = self._in_two_steps(number, torch.cat([maps[..., :2], maps[..., -2:]], dim=3))
        result[:, :, :: maps.shape[2] - 1], result[..., :: maps.shape[3] - 1] = rows[:, :, ::3], columns[..., ::3]
        return result

    def pool(self, maps: Tensor) -> Tensor:
        # `max_pool2d` also writes where each maximum was, which is four times the bytes of its result.
        rows = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])

    def merge(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return fine.add_(F.interpolate(coarse, scale_factor=2.0))


def _merged(unit: Unit) -> Convolution:
    pointwise, depthwise, _ = unit
    bias = depthwise.bias + pointwise.bias * depthwise.weight.sum(axis=(1, 2, 3))
    return Convolution(pointwise.weight * depthwise.weight, bias)
