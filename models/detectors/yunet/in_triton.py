"""YuNet in Triton kernels. Each layer is one launch, for any number of canvases of any shapes."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from facereduce.models.compute.devices import Backend, upload
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.detectors.yunet.network import Convolution, Unit, heads
from facereduce.models.detectors.yunet.tiles import GRID, on_grid

CELLS = tl.constexpr(128)  # for each program
SQUARE = tl.constexpr(GRID * GRID)  # pixels. Every canvas has a whole number of them.


class Maps(NamedTuple):
    """The cells of all canvases lie end to end, row by row."""

    cells: Tensor  # [cells, channels]
    stride: int  # pixels across a cell
    owners: Tensor  # [pixels / SQUARE] the canvas that each stretch of pixels belongs to
    canvases: Tensor  # [N, 3] first pixel, width and height

    def launch(self, kernel: triton.JITFunction, *arguments: object) -> "Maps":
        """The kernel fills these maps."""
        count, channels = self.cells.shape
        grid = (triton.cdiv(count, CELLS.value),)
        kernel[grid](self.cells, count, channels, self.stride, self.owners, self.canvases, *arguments)
        return self

    def emptied(self, channels: int, shrink: int = 1) -> "Maps":
        cells = self.cells.new_empty((len(self.cells) // shrink**2, channels))
        return self._replace(cells=cells, stride=self.stride * shrink)


class TritonYuNet:
    canvas_side = staticmethod(on_grid)

    def __init__(self, first: Convolution, units: list[Unit], backend: Backend) -> None:
        taps = first.weight.transpose(2, 3, 1, 0).reshape(27, -1)  # [rows x columns x colours, out]
        self._first = backend.constant(np.pad(taps, ((0, 5), (0, 0)))), backend.constant(first.bias)
        self._units = [(tuple(map(backend.constant, _as_nine_taps(unit))), unit.relu) for unit in units]
        self._backend = backend

    def __call__(self, frames: DeviceFrames, canvases: np.ndarray) -> list[Tensor]:
        areas = canvases[:, 3:].prod(axis=1)
        owners = np.arange(len(canvases)).repeat(areas // SQUARE.value)
        tables = owners, np.column_stack([areas.cumsum() - areas, canvases[:, 3:]]), frames.extents(canvases[:, :3])
        *layout, extents = (upload(table.astype(np.int32), self._backend.device) for table in tables)
        cells = self._first[1].new_empty((int(areas.sum()) // 4, len(self._first[1])))
        maps = Maps(cells, 2, *layout).launch(_first_layer, frames.pixels, extents, *self._first)
        return [output.cells for output in heads(self, maps)]

    def unit(self, number: int, maps: Maps, pool: bool = False) -> Maps:
        (weights, biases), relu = self._units[number]
        maps = maps.emptied(weights.shape[2]).launch(_unit, maps.cells, weights.shape[1], weights, biases, relu)
        return self.pool(maps) if pool else maps

    def pool(self, maps: Maps) -> Maps:
        return maps.emptied(maps.cells.shape[1], shrink=2).launch(_pool, maps.cells)

    def merge(self, fine: Maps, coarse: Maps) -> Maps:
        return fine.emptied(fine.cells.shape[1]).launch(_merge, fine.cells, coarse.cells)


def _as_nine_taps(unit: Unit) -> tuple[np.ndarray, np.ndarray]:
    """Both convolutions as one full 3 x 3: more arithmetic, but on the tensor cores and in one pass through memory.

    Weights are [9, in, out]. Biases are [16, out], since the first bias must not count for a tap in the padding.
    """
    pointwise, depthwise, _ = unit
    taps = depthwise.weight.reshape(-1, 9).T  # [9, out]
    biases = np.pad(taps * pointwise.bias, ((0, 7), (0, 0)))
    biases[4] += depthwise.bias  # the centre
    return taps[:, None] * pointwise.weight[:, :, 0, 0].T, biases


kernel = triton.jit(do_not_specialize=["count", "stride"])  # or it would be compiled again for some of their values


@triton.jit
def _own_cells(count: tl.tensor, stride: tl.tensor, owners: tl.tensor, canvases: tl.tensor) -> tuple[tl.tensor, ...]:
    """Each is [CELLS, 1]. Past the last cell, that one is repeated."""
    cell = tl.minimum(tl.program_id(0) * CELLS + tl.arange(0, CELLS), count - 1)[:, None]
    canvas = tl.load(owners + cell * stride * stride // SQUARE)
    start = tl.load(canvases + 3 * canvas) // (stride * stride)
    width, height = tl.load(canvases + 3 * canvas + 1) // stride, tl.load(canvases + 3 * canvas + 2) // stride
    return cell, canvas, (cell - start) % width, (cell - start) // width, width, height


@triton.jit
def _is_within(x: tl.tensor, y: tl.tensor, width: tl.tensor, height: tl.tensor) -> tl.tensor:
    return (x >= 0) & (y >= 0) & (x < width) & (y < height)


@kernel
def _first_layer(
    target: tl.tensor, count: tl.tensor, OUT: tl.constexpr, stride: tl.tensor, owners: tl.tensor, canvases: tl.tensor,
    pixels: tl.tensor, extents: tl.tensor, weights: tl.tensor, bias: tl.tensor,
) -> None:  # fmt: skip
    cell, canvas, x, y, _, _ = _own_cells(count, stride, owners, canvases)
    extent, tap, out = extents + 4 * canvas, tl.arange(0, 32)[None, :], tl.arange(0, OUT)[None, :]
    x, y = 2 * x + tap // 3 % 3 - 1, 2 * y + tap // 9 - 1
    is_seen = _is_within(x, y, tl.load(extent + 2), tl.load(extent + 3)) & (tap < 27)
    pixel = tl.load(pixels + tl.load(extent) + y * tl.load(extent + 1) + x, is_seen, 0)
    levels = (pixel >> 8 * (tap % 3) & 255).to(target.dtype.element_ty)
    total = tl.dot(levels, tl.load(weights + tl.arange(0, 32)[:, None] * OUT + out)) + tl.load(bias + out)
    tl.store(target + cell * OUT + out, tl.maximum(total, 0))


@kernel
def _unit(
    target: tl.tensor, count: tl.tensor, OUT: tl.constexpr, stride: tl.tensor, owners: tl.tensor, canvases: tl.tensor,
    source: tl.tensor, IN: tl.constexpr, weights: tl.tensor, biases: tl.tensor, RELU: tl.constexpr,
) -> None:  # fmt: skip
    cell, _, x, y, width, height = _own_cells(count, stride, owners, canvases)
    taps, channel, out = tl.arange(0, 16), tl.arange(0, IN), tl.arange(0, OUT)[None, :]
    counts = _is_within(x + taps[None, :] % 3 - 1, y + taps[None, :] // 3 - 1, width, height)
    total = tl.dot(counts.to(target.dtype.element_ty), tl.load(biases + taps[:, None] * OUT + out))
    for tap in range(9):
        across, down = tap % 3 - 1, tap // 3 - 1
        is_seen = _is_within(x + across, y + down, width, height)
        maps = tl.load(source + (cell + down * width + across) * IN + channel[None, :], is_seen, 0)
        total = tl.dot(maps, tl.load(weights + (tap * IN + channel[:, None]) * OUT + out), total)
    tl.store(target + cell * OUT + out, tl.maximum(total, 0) if RELU else total)


@kernel
def _pool(
    target: tl.tensor, count: tl.tensor, OUT: tl.constexpr, stride: tl.tensor, owners: tl.tensor, canvases: tl.tensor,
    source: tl.tensor,
) -> None:  # fmt: skip
    cell, _, x, _, width, _ = _own_cells(count, stride, owners, canvases)
    out = tl.arange(0, OUT)[None, :]
    upper = source + (4 * (cell - x) + 2 * x) * OUT + out  # each cell before this row stands for four
    lower = upper + 2 * width * OUT
    left, right = tl.maximum(tl.load(upper), tl.load(lower)), tl.maximum(tl.load(upper + OUT), tl.load(lower + OUT))
    tl.store(target + cell * OUT + out, tl.maximum(left, right))


@kernel
def _merge(
    target: tl.tensor, count: tl.tensor, OUT: tl.constexpr, stride: tl.tensor, owners: tl.tensor, canvases: tl.tensor,
    fine: tl.tensor, coarse: tl.tensor,
) -> None:  # fmt: skip
    cell, _, x, y, width, _ = _own_cells(count, stride, owners, canvases)
    out, above = tl.arange(0, OUT)[None, :], (cell - x - y % 2 * width) // 4 + x // 2
    tl.store(target + cell * OUT + out, tl.load(fine + cell * OUT + out) + tl.load(coarse + above * OUT + out))
