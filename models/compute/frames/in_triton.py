"""Frames whose two busiest operations are one Triton kernel each, where the gathers take dozens."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from facereduce.models.compute.devices import upload
from facereduce.models.compute.frames.device import SPARE_PIXELS, DeviceFrames, samples_across, starts_of

PIXELS = tl.constexpr(256)  # for each program


class TritonFrames(DeviceFrames):
    def reduced(self, photos: np.ndarray, factor: int) -> "TritonFrames":
        sizes = self.sizes[photos] // factor
        areas = sizes.prod(axis=1)
        table = np.column_stack([self._starts[photos], self.sizes[photos, 0], starts_of(sizes), sizes[:, 0], areas])
        pixels = self.pixels.new_zeros(int(areas.sum()) + SPARE_PIXELS)
        grid = triton.cdiv(int(areas.max()), PIXELS.value), len(photos)
        _reduce[grid](self.pixels, upload(table.astype(np.int32), self._device), pixels, factor)
        return TritonFrames(pixels, sizes)

    def cut(self, photos: np.ndarray, windows: np.ndarray, side: int) -> Tensor:
        crops = torch.empty((len(photos), side, side, 3), dtype=torch.uint8, device=self._device)
        table = np.column_stack([self._starts[photos], self.sizes[photos], samples_across(windows, side)])
        tables = upload(table.astype(np.int32), self._device), upload(windows.astype(np.float32), self._device)
        grid = (len(photos) * triton.cdiv(side * side, PIXELS.value),)  # a second axis would end at 65,535
        _cut[grid](self.pixels, *tables, crops, side)
        return crops


@triton.jit
def _reduce(source: tl.tensor, table: tl.tensor, target: tl.tensor, factor: tl.constexpr) -> None:
    row = table + 5 * tl.program_id(1)
    start, width = tl.load(row), tl.load(row + 1)
    new_start, new_width, new_area = tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)
    place = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    corner = start + factor * (place // new_width * width + place % new_width)
    # Red and blue are summed in the two halves of one number. Each sum starts so that its mean is rounded.
    area: tl.constexpr = factor * factor
    red_blue, green = tl.full([PIXELS], area // 2 * 0x10001, tl.int32), tl.full([PIXELS], area // 2 * 0x100, tl.int32)
    for step in tl.static_range(area):
        pixel = tl.load(source + corner + step // factor * width + step % factor, place < new_area, 0)
        red_blue += pixel & 0xFF00FF
        green += pixel & 0xFF00
    tl.store(target + new_start + place, (red_blue // area & 0xFF00FF) | (green // area & 0xFF00), place < new_area)


@triton.jit(do_not_specialize=["side"])
def _cut(source: tl.tensor, table: tl.tensor, windows: tl.tensor, crops: tl.tensor, side: tl.tensor) -> None:
    programs = tl.cdiv(side * side, PIXELS)  # for each crop
    number = tl.program_id(0) // programs
    row, window = table + 4 * number, windows + 6 * number
    start, width, height, across = tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    place = tl.program_id(0) % programs * PIXELS + tl.arange(0, PIXELS)[:, None]
    colour = tl.arange(0, 4)[None, :]
    total, sample = tl.zeros([PIXELS, 4], tl.float32), 0
    while sample < across * across:
        right = (place % side + (sample % across + 0.5) / across) / side  # in the unit square
        down = (place // side + (sample // across + 0.5) / across) / side
        x = tl.load(window) * right + tl.load(window + 1) * down + tl.load(window + 2)
        y = tl.load(window + 3) * right + tl.load(window + 4) * down + tl.load(window + 5)
        total += _bilinear(source + start, width, height, x, y, 8 * colour)
        sample += 1
    target = crops + number.to(tl.int64) * side * side * 3 + place * 3 + colour
    tl.store(target, (total / (across * across) + 0.5).to(tl.uint8), (place < side * side) & (colour < 3))


@triton.jit
def _bilinear(
    photo: tl.tensor, width: tl.tensor, height: tl.tensor, x: tl.tensor, y: tl.tensor, shifts: tl.tensor
) -> tl.tensor:
    """[pixels, colours] for points [pixels, 1]."""
    is_inside = (x >= 0) & (y >= 0) & (x < width) & (y < height)
    x, y = tl.maximum(x - 0.5, 0), tl.maximum(y - 0.5, 0)  # from the first pixel's centre
    left, top = x.to(tl.int32), y.to(tl.int32)
    total = tl.zeros([PIXELS, 4], tl.float32)
    for corner in tl.static_range(4):
        column, row = left + corner % 2, top + corner // 2
        pixel = tl.load(photo + tl.minimum(row, height - 1) * width + tl.minimum(column, width - 1), is_inside, 0)
        total += (1 - tl.abs(x - column)) * (1 - tl.abs(y - row)) * (pixel >> shifts & 255)
    return tl.where(is_inside, total, 0)
