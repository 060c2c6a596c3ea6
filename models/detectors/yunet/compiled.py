"""YuNet through kernels compiled for this processor, one photo at a time."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.cpu import stem
from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.kernels import max_pool
from facereduce.models.compute.cpu.processor import Processor
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.detectors.yunet import kernels
from facereduce.models.detectors.yunet.network import Convolution, Unit, heads
from facereduce.models.detectors.yunet.tiles import on_grid


class CompiledYuNet:
    """Maps are [height, width, channels]: float16 where the processor can multiply those, and else float32."""

    canvas_side = staticmethod(on_grid)

    def __init__(self, first: Convolution, units: list[Unit], processor: Processor) -> None:
        self._number, self._dtype = processor.number, processor.dtype
        processor = processor.in_own_floats()
        self._first_tile = Tile.fitting(len(first.bias), processor)
        self._first = self._first_tile.pack(*first, slope=np.zeros_like(first.bias)).astype(self._dtype)
        self._units = []
        for unit in units:
            tile = Tile.fitting(len(unit.pointwise.bias), processor)
            packed = [np.ascontiguousarray(each, self._dtype) for each in kernels.pack(unit, tile)]
            self._units.append((tile, packed, unit.relu))

    def __call__(self, frames: HostFrames, canvases: np.ndarray) -> list[Tensor]:
        outputs = []
        for photo, left, top, width, height in canvases.tolist():
            picture = frames.array(photo, (left, top, left + width, top + height))
            outputs.append(heads(self, self._first_layer(picture)))
        return [
            torch.from_numpy(np.concatenate([each.reshape(-1, 16) for each in maps]))
            for maps in zip(*outputs, strict=True)
        ]

    def _first_layer(self, picture: np.ndarray) -> np.ndarray:
        height, width, _ = picture.shape
        canvas = stem.blank_canvas(height, width, 0)
        canvas[1 : 1 + height, 1 : 1 + width] = picture
        maps, rows = self._empty(height // 2, width // 2, self._first_tile.channels), self._empty(4, *canvas.shape[1:])
        kernel = stem.stem(2, self._first_tile, self._number)
        kernel(canvas, self._first, rows, maps, *maps.shape[:2], maps.shape[1], canvas[0].size)
        return maps

    def unit(self, number: int, maps: np.ndarray, pool: bool = False) -> np.ndarray:
        (tile, packed, relu), (height, width, channels) = self._units[number], maps.shape
        step = 2 if pool else 1
        scratch = self._empty(kernels.ROWS, width + kernels.SPARE_PIXELS, tile.channels)
        target = self._empty(height // step, width // step, tile.channels)
        kernels.separable(channels, tile, relu, pool, self._number)(maps, *packed, scratch, target, height, width)
        return target

    def pool(self, maps: np.ndarray) -> np.ndarray:
        height, width, channels = maps.shape
        target = self._empty(height // 2, width // 2, channels)
        max_pool(2, channels, self._number)(maps, target, 1, height, width, *target.shape[:2])
        return target

    def merge(self, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        kernels.merge(fine.shape[2], self._number)(coarse, fine, *fine.shape[:2])
        return fine

    def _empty(self, *shape: int) -> np.ndarray:
        room = np.empty(prod(shape) + kernels.SPARE_PIXELS * shape[-1], self._dtype)
        return np.ndarray(shape, self._dtype, room)
