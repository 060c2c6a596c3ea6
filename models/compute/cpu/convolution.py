"""Convolution + PReLU, compiled for the processor at hand.

MTCNN's layers have 3 to 64 channels. General libraries spend more time rearranging such thin tensors than
multiplying them, while a kernel that keeps its sums in registers runs near the processor's peak.

Both kernels are called as `kernel(source, packed, target, images, height, width)`. Feature maps are float32
[images, height, width, channels], with channels padded to whole vectors: a source pixel takes `pitch` floats, of
which `channels` count. Each output is summed in one fixed order, whatever the batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from math import ceil

import numpy as np
from llvmlite import ir

from facereduce.models.compute.cpu.compiling import Kernel, kernel
from facereduce.models.compute.cpu.ir import F32, I64, Function
from facereduce.models.compute.cpu.processor import Processor

Vectors = list[ir.Value]


@dataclass(frozen=True)
class Tile:
    """The block of a convolution's output that is summed in registers."""

    pixels: int
    vectors: int
    lanes: int
    groups: int  # tiles side by side that cover the output channels

    @classmethod
    def fitting(cls, channels: int, processor: Processor) -> "Tile":
        needed = ceil(channels / processor.lanes)
        groups = ceil(needed / (processor.registers // 8))
        vectors = ceil(needed / groups)
        pixels = min(8, (processor.registers - vectors - 2) // vectors)
        return cls(pixels, vectors, processor.lanes, groups)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def channels(self) -> int:
        return self.groups * self.width

    def pack(self, weight: np.ndarray, bias: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Parameters in the order that the kernels read them: [group, bias + slope + taps, channel]."""
        taps = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        rows = np.zeros((self.channels, 2 + taps.shape[1]), np.float32)
        rows[: len(weight), 0], rows[: len(weight), 1], rows[: len(weight), 2:] = bias, slope, taps
        return np.ascontiguousarray(rows.reshape(self.groups, self.width, -1).swapaxes(1, 2))

    def row(self, f: Function, pointer: ir.Value) -> Vectors:
        return [f.load_vector(f.at(pointer, v * self.lanes), self.lanes) for v in range(self.vectors)]

    def accumulate(self, f: Function, sums: list[Vectors], inputs: list[ir.Value], taps: ir.Value) -> None:
        """Adds each pixel's input times the next row of taps, and moves `taps` on."""
        weights = self.row(f, f.load(taps))
        for pointer, pixel_sums in zip(inputs, sums, strict=True):
            value = f.splat(f.load(pointer), self.lanes)
            for weight, total in zip(weights, pixel_sums, strict=True):
                f.store(f.multiply_add(value, weight, f.load(total)), total)
        f.store(f.at(f.load(taps), self.width), taps)

    def store_through_prelu(self, f: Function, sums: list[Vectors], slopes: ir.Value, outputs: ir.Value) -> None:
        for v, slope in enumerate(self.row(f, slopes)):
            for pixel, pixel_sums in enumerate(sums):
                place = f.at(outputs, pixel * self.channels + v * self.lanes)
                f.store_vector(f.prelu(f.load(pixel_sums[v]), slope), place)


def compile_layer(
    weight: np.ndarray, bias: np.ndarray, slope: np.ndarray, pitch: int, tile: Tile
) -> tuple[Kernel, np.ndarray]:
    """The kernel and its packed parameters. The target needs room for `tile.pixels` more pixels than the result."""
    _, channels, side, _ = weight.shape
    if side != 3 or channels < 8:  # with fewer, the transforms cost more than they save
        return _direct(side, channels, pitch, tile), tile.pack(weight, bias, slope)
    spread = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    return _winograd(channels, pitch, tile), tile.pack(spread @ weight @ spread.T, bias, slope)


@kernel
def _direct(side: int, channels: int, pitch: int, tile: Tile) -> Function:
    f = Function([F32, F32, F32], integers=3)
    source, packed, target, images, height, width = f.args
    out_height, out_width = f.index(height, 1 - side), f.index(width, 1 - side)
    last = f.index((f.mul(images, height), width), (width, 1 - side), -side)
    x, y, corner = (f.variable(I64(0)) for _ in range(3))

    def next_window() -> ir.Value:
        """Walks the outputs in order, across rows and images, so that small maps fill a tile too."""
        here, column = f.load(corner), f.index(f.load(x), 1)
        row_ends = f.icmp_signed("==", column, out_width)
        row = f.add(f.load(y), f.zext(row_ends, I64))
        image_ends = f.icmp_signed("==", row, out_height)
        f.store(f.select(row_ends, I64(0), column), x)
        f.store(f.select(image_ends, I64(0), row), y)
        step = f.select(image_ends, f.index((width, side - 1), side), f.select(row_ends, I64(side), I64(1)))
        f.store(f.add(here, step), corner)
        return f.at(source, (f.least(here, last), pitch))

    with f.loop(0, f.mul(images, f.mul(out_height, out_width)), tile.pixels) as first:
        windows = [next_window() for _ in range(tile.pixels)]
        with f.loop(0, tile.groups) as group:
            parameters = f.at(packed, (group, (2 + side * side * channels) * tile.width))
            biases = tile.row(f, parameters)
            sums = [[f.variable(bias) for bias in biases] for _ in windows]
            taps = f.variable(f.at(parameters, 2 * tile.width))
            with f.loop(0, side) as dy, f.loop(0, side) as dx, f.loop(0, channels) as channel:
                offset = f.index((f.index((dy, width), dx), pitch), channel)
                tile.accumulate(f, sums, [f.at(window, offset) for window in windows], taps)
            outputs = f.at(target, (first, tile.channels), (group, tile.width))
            tile.store_through_prelu(f, sums, f.at(parameters, tile.width), outputs)
    return f


@kernel
def _winograd(channels: int, pitch: int, tile: Tile) -> Function:
    """Winograd's F(2x2, 3x3): a 4 x 4 patch gives 2 x 2 outputs from 16 products for each channel, not 36."""
    f = Function([F32, F32, F32], integers=3)
    source, packed, target, images, height, width = f.args
    patches, products = f.scratch(16 * tile.pixels * pitch), f.scratch(16 * tile.pixels * tile.width)
    down, across = (f.udiv(f.index(size, -1), I64(2)) for size in (height, width))
    count = f.mul(images, f.mul(down, across))

    def square(maps: ir.Value, number: ir.Value, side: int, step: int, shrunk: int) -> list[list[ir.Value]]:
        """Pointers to a patch's pixels, in maps that are `shrunk` smaller than the source. Edges repeat."""
        number, rows, columns = f.least(number, f.index(count, -1)), f.index(height, -shrunk), f.index(width, -shrunk)
        line, x = f.udiv(number, across), f.urem(number, across)
        image, y = f.udiv(line, down), f.urem(line, down)
        ys = [f.index((image, rows), f.least(f.index((y, 2), dy), f.index(rows, -1))) for dy in range(side)]
        xs = [f.least(f.index((x, 2), dx), f.index(columns, -1)) for dx in range(side)]
        return [[f.at(maps, (f.index((row, columns), column), step)) for column in xs] for row in ys]

    def spread(a: ir.Value, b: ir.Value, c: ir.Value, d: ir.Value) -> Vectors:
        return [f.fsub(a, c), f.fadd(b, c), f.fsub(c, b), f.fsub(b, d)]

    def gathered(a: ir.Value, b: ir.Value, c: ir.Value, d: ir.Value) -> Vectors:
        return [f.fadd(f.fadd(a, b), c), f.fsub(f.fsub(b, c), d)]

    def on_both_axes(transform: Callable[..., Vectors], grid: list[Vectors]) -> Vectors:
        columns = [transform(*column) for column in zip(*grid, strict=True)]
        return [value for row in zip(*columns, strict=True) for value in transform(*row)]

    with f.loop(0, count, tile.pixels) as first:
        with f.loop(0, tile.pixels) as patch:
            pixels = square(source, f.add(first, patch), 4, pitch, shrunk=0)
            with f.loop(0, channels, tile.lanes) as channel:
                grid = [[f.load_vector(f.at(pixel, channel), tile.lanes) for pixel in row] for row in pixels]
                for part, value in enumerate(on_both_axes(spread, grid)):
                    f.store_vector(value, f.at(patches, (patch, pitch), channel, part * tile.pixels * pitch))
        with f.loop(0, tile.groups) as group:
            parameters = f.at(packed, (group, (2 + 16 * channels) * tile.width))
            taps, zero = f.variable(f.at(parameters, 2 * tile.width)), ir.VectorType(F32, tile.lanes)(None)
            with f.loop(0, 16) as part:
                sums = [[f.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.pixels)]
                with f.loop(0, channels) as channel:
                    inputs = f.at(patches, (part, tile.pixels * pitch), channel)
                    tile.accumulate(f, sums, [f.at(inputs, at * pitch) for at in range(tile.pixels)], taps)
                own = f.at(products, (part, tile.pixels * tile.width))
                for at, total in enumerate(chain(*sums)):
                    f.store_vector(f.load(total), f.at(own, at * tile.lanes))
            with f.loop(0, tile.pixels) as patch:
                pixels = square(f.at(target, (group, tile.width)), f.add(first, patch), 2, tile.channels, shrunk=2)
                with f.loop(0, tile.width, tile.lanes) as channel:
                    own, apart = f.at(products, (patch, tile.width), channel), tile.pixels * tile.width
                    grid = [
                        [f.load_vector(f.at(own, (4 * y + x) * apart), tile.lanes) for x in range(4)] for y in range(4)
                    ]
                    bias, slope = (f.load_vector(f.at(parameters, channel, at), tile.lanes) for at in (0, tile.width))
                    # Backwards, so that where a patch hangs over the edge, the real output is written last.
                    for value, pixel in reversed(list(zip(on_both_axes(gathered, grid), chain(*pixels), strict=True))):
                        f.store_vector(f.prelu(f.fadd(value, bias), slope), f.at(pixel, channel))
    return f
