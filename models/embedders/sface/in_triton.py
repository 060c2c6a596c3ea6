"""SFace with its 3 x 3 convolutions and every PReLU in Triton kernels. The 1 x 1 ones are matrix products in torch."""

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from facereduce.models.compute.devices import Backend, padded_to_bucket
from facereduce.models.embedders.sface.network import MID_GREY, Weights

CELLS, CHANNELS = tl.constexpr(128), tl.constexpr(32)  # for each program. The first layer has as many channels.


class TritonSFace:
    """Maps are [cells, channels], and lack their PReLU, which the next kernel applies as it reads them."""

    def __init__(self, weights: Weights, backend: Backend) -> None:
        first, slope = weights.first, weights.first.slope
        taps = first.weight.transpose(2, 3, 1, 0).reshape(27, -1)  # [rows x columns x colours, out]
        self._first = backend.constant(np.pad(taps, ((0, 5), (0, 0)))), backend.constant(first.bias)
        self._blocks = []
        for depthwise, pointwise in weights.blocks:
            rows = np.vstack([depthwise.weight.reshape(-1, 9).T, slope, depthwise.bias, depthwise.slope])
            product = backend.constant(pointwise.weight[:, :, 0, 0]), backend.constant(pointwise.bias)
            self._blocks.append((backend.constant(rows), depthwise.stride, product))
            slope = pointwise.slope
        self._last_slope = backend.constant(slope)
        self._dense = backend.constant(weights.dense), backend.constant(weights.dense_bias)

    def __call__(self, crops: Tensor) -> Tensor:
        padded = padded_to_bucket(crops)
        count, side = padded.shape[:2]
        maps = self._last_slope.new_empty((count * side**2, CHANNELS.value))
        _first_layer[(triton.cdiv(len(maps), CELLS.value),)](padded, *self._first, maps, len(maps), side, MID_GREY)
        for rows, stride, product in self._blocks:
            side, channels = side // stride, maps.shape[1]
            target = maps.new_empty((count * side**2, channels))
            grid = (triton.cdiv(len(target), CELLS.value) * channels // CHANNELS.value,)
            _depthwise[grid](maps, rows, target, len(target), side, stride, channels, num_warps=8)
            maps = F.linear(target, *product)
        features = F.prelu(maps, self._last_slope).view(count, -1)
        return F.linear(features, *self._dense)[: len(crops)].to(torch.float32)


@triton.jit(do_not_specialize=["count"])
def _first_layer(
    crops: tl.tensor, weights: tl.tensor, bias: tl.tensor, target: tl.tensor, count: tl.tensor,
    SIDE: tl.constexpr, ZERO: tl.constexpr,
) -> None:  # fmt: skip
    cell = tl.minimum(tl.program_id(0) * CELLS + tl.arange(0, CELLS), count - 1)[:, None]
    tap, out = tl.arange(0, 32)[None, :], tl.arange(0, CHANNELS)[None, :]
    across, down = tap // 3 % 3 - 1, tap // 9 - 1
    x, y = cell % SIDE + across, cell // SIDE % SIDE + down
    is_seen = (x >= 0) & (y >= 0) & (x < SIDE) & (y < SIDE) & (tap < 27)
    levels = tl.load(crops + (cell + down * SIDE + across) * 3 + tap % 3, is_seen, 0)
    levels = tl.where(is_seen, levels.to(tl.float32) - ZERO, 0).to(target.dtype.element_ty)
    total = tl.dot(levels, tl.load(weights + tl.arange(0, 32)[:, None] * CHANNELS + out)) + tl.load(bias + out)
    tl.store(target + cell * CHANNELS + out, total)


@triton.jit(do_not_specialize=["count", "side", "stride"])
def _depthwise(
    source: tl.tensor, rows: tl.tensor, target: tl.tensor, count: tl.tensor, side: tl.tensor, stride: tl.tensor,
    channels: tl.tensor,
) -> None:  # fmt: skip
    """`rows` [12, channels] are the nine taps, the source's slope, the bias and the slope. `side` is the target's."""
    groups, source_side = channels // CHANNELS, side * stride
    cell = tl.minimum(tl.program_id(0) // groups * CELLS + tl.arange(0, CELLS), count - 1)[:, None]
    channel = tl.program_id(0) % groups * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    x, y = cell % side * stride, cell // side % side * stride
    centre = source + (cell // side * stride * source_side + x) * channels + channel
    source_slope, total = tl.load(rows + 9 * channels + channel), tl.zeros([CELLS, CHANNELS], tl.float32)
    for tap in tl.static_range(9):
        across, down = tap % 3 - 1, tap // 3 - 1
        is_seen = (x + across >= 0) & (y + down >= 0) & (x + across < source_side) & (y + down < source_side)
        maps = tl.load(centre + (down * source_side + across) * channels, is_seen, 0)
        total += _prelu(maps, source_slope).to(tl.float32) * tl.load(rows + tap * channels + channel)
    total += tl.load(rows + 10 * channels + channel)
    tl.store(target + cell * channels + channel, _prelu(total, tl.load(rows + 11 * channels + channel)))


@triton.jit
def _prelu(maps: tl.tensor, slope: tl.tensor) -> tl.tensor:
    return tl.where(maps > 0, maps, maps * slope)
