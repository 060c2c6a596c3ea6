"""Runs MTCNN with torch operators alone, on any device.

The count of operator calls follows the pixels in a batch, not its photos or pyramid levels: every level is
cut into tiles of one size, and tiles and crops are all read from one integral image.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.devices import padded_to_bucket, upload
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.detectors.mtcnn.backend import Cells, Level
from facereduce.models.detectors.mtcnn.networks import CELL, STRIDE, Layer, network

TILE_CELLS = 24  # P-Net outputs along a tile's side
TILE = (TILE_CELLS - 1) * STRIDE + CELL
CHUNK_PIXELS = 8_000_000  # of a network's input at once


class TorchNetworks:
    def __init__(self, device: torch.device) -> None:
        self.device = device

        def moved(layer: Layer) -> Layer:
            weight = layer.weight.to(device, memory_format=torch.channels_last)
            return Layer(weight, layer.bias.to(device), layer.slope.to(device), layer.pool)

        self._networks = {side: [moved(layer) for layer in network(side)] for side in (CELL, 24, 48)}

    def load(self, frames: DeviceFrames, photos: np.ndarray) -> "DeviceBatch":
        return DeviceBatch(frames, photos, self._networks, self.device)


class DeviceBatch:
    def __init__(
        self, frames: DeviceFrames, photos: np.ndarray, networks: dict[int, list[Layer]], device: torch.device
    ) -> None:
        self._networks, self._device = networks, device
        self._sizes = frames.sizes[photos, ::-1]  # [photos, 2] height and width
        canvas = frames.canvas(np.column_stack([photos, 0 * self._sizes]), *self._sizes.max(axis=0).tolist())
        # Sums wrap around in a large photo, but the differences that give a window's sum stay exact.
        self._integral = F.pad(canvas[..., :3], (0, 0, 1, 0, 1, 0)).cumsum(2, dtype=torch.int32).cumsum_(1)

    def scan(self, levels: Sequence[Level], least_logit: float) -> Cells:
        photo, *size = np.array([level[:3] for level in levels]).T
        step = TILE_CELLS * STRIDE
        down, across = (-((CELL - STRIDE - length) // step) for length in size)
        level = np.repeat(np.arange(len(levels)), down * across)
        place = np.arange(len(level)) - (np.cumsum(down * across) - down * across)[level]
        corner = np.stack(np.divmod(place, across[level]), axis=1) * step
        windows = [photo[level], np.zeros_like(corner), self._sizes[photo[level]], np.stack(size, axis=1)[level]]
        tiles = upload(np.column_stack([*windows, corner, level]), self._device)

        outputs = self._in_chunks(self._scan_tiles, tiles, TILE)  # [tiles, rows, columns, 5]
        tile, y, x = (outputs[..., 0] >= least_logit).nonzero().T
        return Cells(tiles[tile, 9], torch.stack([x, y], 1) + tiles[tile, 7:9].flip(1) // STRIDE, outputs[tile, y, x])

    def judge(self, photo: Tensor, regions: Tensor, side: int) -> Tensor:
        start, stop = regions[:, :2].flip(1), regions[:, 2:].flip(1)
        crops = torch.cat([photo[:, None], start, stop - start, torch.full_like(start, side), start * 0], dim=1)
        return self._in_chunks(
            lambda chunk: _forward(self._networks[side], self._resample(chunk, side)).flatten(1), crops, side
        )

    def _in_chunks(self, run: Callable[[Tensor], Tensor], windows: Tensor, side: int) -> Tensor:
        chunks = windows.split(1 << max(0, (CHUNK_PIXELS // side**2).bit_length() - 1))
        return torch.cat([run(padded_to_bucket(chunk))[: len(chunk)] for chunk in chunks])

    def _scan_tiles(self, tiles: Tensor) -> Tensor:
        remaining = tiles[:, 5:7] - tiles[:, 7:9]  # [N, 2] rows and columns of the level from the tile's corner

        def beyond(limit: Tensor, side: int) -> Tensor:
            past = torch.arange(side, device=self._device) >= limit[:, :, None]
            return past[:, None, 0, :, None] | past[:, None, 1, None, :]  # [N, 1, side, side]

        first, *rest = self._networks[CELL]
        maps = F.prelu(F.conv2d(self._resample(tiles, TILE), first.weight, first.bias), first.slope)
        # Where a level has an odd size, its last pooling window must not see what lies past the edge.
        maps = F.max_pool2d(maps.masked_fill_(beyond(remaining - 2, TILE - 2), -1e4), 2)
        outputs = _forward(rest, maps)
        cells = (remaining - CELL + 1) // STRIDE + 1
        return outputs.masked_fill_(beyond(cells, TILE_CELLS), -torch.inf).permute(0, 2, 3, 1)

    def _resample(self, windows: Tensor, side: int) -> Tensor:
        """A side x side piece of each region's adaptive average pooling, as [N, 3, side, side].

        A window is the photo and then, as (y, x) pairs: the region's corner, its size, its size once pooled,
        and the corner of the piece.
        """
        corner, size, pooled, offset = (windows[:, at : at + 2, None] for at in (1, 3, 5, 7))
        place = torch.minimum(offset + torch.arange(side, device=self._device), pooled - 1)  # [N, 2, side]
        low, high = corner + place * size // pooled, corner + ((place + 1) * size + pooled - 1) // pooled
        photo = windows[:, 0, None, None]
        top, bottom, left, right = low[:, 0, :, None], high[:, 0, :, None], low[:, 1, None], high[:, 1, None]
        table = self._integral
        sums = table[photo, bottom, right] - table[photo, top, right]
        sums += table[photo, top, left] - table[photo, bottom, left]
        means = sums / ((bottom - top) * (right - left)).unsqueeze(3)
        return ((means - 127.5) / 128).permute(0, 3, 1, 2)


def _forward(layers: Sequence[Layer], maps: Tensor) -> Tensor:
    for layer in layers:
        maps = F.prelu(F.conv2d(maps, layer.weight, layer.bias), layer.slope)
        if layer.pool:
            maps = F.max_pool2d(maps, layer.pool, stride=2, ceil_mode=True)
    return maps
