"""Runs MTCNN through the compiled kernels, on pieces small enough to stay in the processor's cache."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.cpu import kernels
from facereduce.models.compute.cpu.convolution import Tile, compile_layer
from facereduce.models.compute.cpu.processor import Processor, host
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.detectors.mtcnn.backend import Cells, Level
from facereduce.models.detectors.mtcnn.networks import CELL, STRIDE, network, pooled_size

STRIP_PIXELS = 32_768  # of a pyramid level at once
LEAST_STRIP_ROWS = 128  # neighbouring strips share 10 rows, so thin ones would waste work
CROP_PIXELS = 14_000  # of R-Net and O-Net input at once


class CompiledNetwork:
    """One of the three networks. It reuses two buffers, so a result lasts until the next call."""

    def __init__(self, side: int, processor: Processor) -> None:
        self._steps = []
        pitch = kernels.PIXEL
        for layer in network(side):
            self._outputs, _, kernel_side, _ = layer.weight.shape
            tile = Tile.fitting(self._outputs, processor)
            convolve, packed = compile_layer(layer.weight.numpy(), layer.bias.numpy(), layer.slope.numpy(), pitch, tile)
            pitch = tile.channels
            self._steps.append((convolve, packed, kernel_side, tile, layer.pool))
        self._buffers = [np.empty(0, np.float32), np.empty(0, np.float32)]

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """[images, height, width, PIXEL] -> [images, rows, columns, outputs]"""
        for convolve, packed, side, tile, pool in self._steps:
            images, height, width, _ = maps.shape
            shape = (images, height - side + 1, width - side + 1, tile.channels)
            source, maps = maps, self._spare(shape, slack=tile.pixels * tile.channels)
            convolve(source, packed, maps, images, height, width)
            if pool:
                size = [pooled_size(length, pool) for length in shape[1:3]]
                source, maps = maps, self._spare((images, *size, tile.channels))
                kernels.max_pool(pool, tile.channels)(source, maps, *shape[:3], *size)
        return maps[..., : self._outputs]

    def _spare(self, shape: tuple[int, ...], slack: int = 0) -> np.ndarray:
        self._buffers.reverse()
        if len(self._buffers[0]) < prod(shape) + slack:
            self._buffers[0] = np.empty(prod(shape) + slack, np.float32)
        return self._buffers[0][: prod(shape)].reshape(shape)


class CompiledNetworks:
    device = torch.device("cpu")

    def __init__(self, processor: Processor | None = None) -> None:
        self._networks = {side: CompiledNetwork(side, processor or host()) for side in (CELL, 24, 48)}

    def load(self, frames: HostFrames, photos: np.ndarray) -> "HostBatch":
        return HostBatch([frames.array(photo) for photo in photos], self._networks)


class HostBatch:
    def __init__(self, photos: Sequence[np.ndarray], networks: dict[int, CompiledNetwork]) -> None:
        self._networks = networks
        self._pixels = np.concatenate([*(photo.ravel() for photo in photos), np.zeros(kernels.SPAN, np.uint8)])
        heights, widths = np.array([photo.shape[:2] for photo in photos], np.int64).T
        sizes = 3 * heights * widths
        addresses = self._pixels.ctypes.data + sizes.cumsum() - sizes
        self._whole = np.stack([addresses, 3 * widths, widths, heights], axis=1)  # a region for each photo
        self._sums = np.empty(3 * widths.max() + kernels.SPAN, np.int32)

    def scan(self, levels: Sequence[Level], least_logit: float) -> Cells:
        found = []
        for number, (photo, height, width, _) in enumerate(levels):
            rows = max(LEAST_STRIP_ROWS, STRIP_PIXELS // width // STRIDE * STRIDE)
            for top in range(0, height - CELL + STRIDE, rows):
                bottom = min(top + rows + CELL - STRIDE, height)
                strip = self._resample(self._whole[photo : photo + 1], height, width, range(top, bottom))
                outputs = self._networks[CELL](strip)[0]
                y, x = np.nonzero(outputs[..., 0] >= least_logit)
                found.append((np.full(len(y), number), np.stack([x, y + top // STRIDE], axis=1), outputs[y, x]))
        return Cells(*(torch.from_numpy(np.concatenate(column)) for column in zip(*found, strict=True)))

    def judge(self, photo: Tensor, regions: Tensor, side: int) -> Tensor:
        left, top, right, bottom = regions.numpy().T
        address, row_bytes, _, _ = self._whole[photo.numpy()].T
        crops = np.stack([address + top * row_bytes + 3 * left, row_bytes, right - left, bottom - top], axis=1)
        count = CROP_PIXELS // side**2
        outputs = [
            self._networks[side](self._resample(crops[at : at + count], side, side, range(side)))[:, 0, 0].copy()
            for at in range(0, len(crops), count)
        ]
        return torch.from_numpy(np.concatenate(outputs))

    def _resample(self, regions: np.ndarray, height: int, width: int, rows: range) -> np.ndarray:
        target = np.empty((len(regions), len(rows), width, kernels.PIXEL), np.float32)
        kernels.area_resample()(regions, self._sums, target, len(regions), height, width, rows.start, rows.stop)
        return target
