"""The detector's three inner loops, compiled at start-up for the processor at hand.

MTCNN's layers have 3 to 64 channels. General libraries spend more time rearranging such thin tensors than
multiplying them; a direct convolution that keeps its sums in registers runs near the processor's peak.
Feature maps are float32 [images, height, width, channels], with channels padded to whole vectors.
"""

from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np
from llvmlite import ir

from facereduce.models.cpu.ir import F32, I32, I64, U8, Function, Kernel, Processor

PIXEL = 4  # floats in a resampled pixel: red, green, blue and one unused
SPAN = 16  # bytes of a photo that `area_resample` reads at once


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
    def channels(self) -> int:
        return self.groups * self.vectors * self.lanes

    def pack(self, weight: np.ndarray, bias: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Parameters in the order that `convolution` reads them: [group, bias + slope + taps, channel]."""
        taps = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        rows = np.pad(np.vstack([bias, slope, taps]), ((0, 0), (0, self.channels - len(weight))))
        return np.ascontiguousarray(rows.reshape(len(rows), self.groups, -1).swapaxes(0, 1), np.float32)


@cache
def convolution(side: int, channels: int, pitch: int, tile: Tile) -> Kernel:
    """Convolution + PReLU: `kernel(source, packed, target, images, height, width)`.

    A source pixel takes `pitch` floats, of which `channels` count. The target needs room for `tile.pixels`
    more pixels than the result has. Each output is summed in one fixed order, whatever the batch.
    """
    f = Function([F32, F32, F32], integers=3)
    source, packed, target, images, height, width = f.args
    lanes, block = tile.lanes, tile.vectors * tile.lanes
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

    def vectors(pointer: ir.Value) -> list[ir.Value]:
        return [f.load_vector(f.at(pointer, v * lanes), lanes) for v in range(tile.vectors)]

    with f.loop(0, f.mul(images, f.mul(out_height, out_width)), tile.pixels) as first:
        windows = [next_window() for _ in range(tile.pixels)]
        with f.loop(0, tile.groups) as group:
            parameters = f.at(packed, (group, (2 + side * side * channels) * block))
            biases = vectors(parameters)
            sums = [[f.variable(bias) for bias in biases] for _ in windows]
            taps = f.variable(f.at(parameters, 2 * block))
            with f.loop(0, side) as dy, f.loop(0, side) as dx, f.loop(0, channels) as channel:
                offset = f.index((f.index((dy, width), dx), pitch), channel)
                weights = vectors(f.load(taps))
                for window, pixel_sums in zip(windows, sums, strict=True):
                    value = f.splat(f.load(f.at(window, offset)), lanes)
                    for weight, total in zip(weights, pixel_sums, strict=True):
                        f.store(f.multiply_add(value, weight, f.load(total)), total)
                f.store(f.at(f.load(taps), block), taps)
            outputs = f.at(target, (first, tile.channels), (group, block))
            for v, slope in enumerate(vectors(f.at(parameters, block))):
                for pixel, pixel_sums in enumerate(sums):
                    total = f.load(pixel_sums[v])
                    active = f.select(f.fcmp_ordered(">", total, total.type(None)), total, f.fmul(total, slope))
                    f.store_vector(active, f.at(outputs, pixel * tile.channels + v * lanes))
    return f.compile()


@cache
def max_pool(window: int, channels: int) -> Kernel:
    """Stride 2: `kernel(source, target, images, height, width, out_height, out_width)`."""
    f = Function([F32, F32], integers=5)
    source, target, images, height, width, out_height, out_width = f.args
    cursor = f.variable(target)
    with f.loop(0, images) as image, f.loop(0, out_height) as y:
        # A window that hangs over the edge repeats the last row or column, which leaves the maximum alone.
        ys = [f.least(f.index((y, 2), dy), f.index(height, -1)) for dy in range(window)]
        rows = [f.at(source, (f.index((image, height), row), f.index((width, channels)))) for row in ys]
        with f.loop(0, out_width) as x:
            xs = [f.least(f.index((x, 2), dx), f.index(width, -1)) for dx in range(window)]
            best, *rest = (f.load_vector(f.at(row, (col, channels)), channels) for row in rows for col in xs)
            for value in rest:
                larger = f.fcmp_ordered(">", value, best, flags=["nnan", "nsz"])
                best = f.select(larger, value, best, flags=["nnan", "nsz"])
            f.store_vector(best, f.load(cursor))
            f.store(f.at(f.load(cursor), channels), cursor)
    return f.compile()


@cache
def area_resample() -> Kernel:
    """Adaptive average pooling: `kernel(regions, sums, target, count, out_height, out_width, first, stop)`.

    A region is int64 (address of its first RGB pixel, bytes in a photo row, width, height), and `SPAN` bytes
    after it must be readable. Rows `first` to `stop` of each result are written, scaled to about [-1, 1].
    `sums` is int32 scratch for one row of the widest region, and `SPAN` more.
    """
    f = Function([I64, I32, F32], integers=5)
    regions, sums, target, count, out_height, out_width, first, stop = f.args
    cursor = f.variable(target)

    def covered(place: ir.Value, size: ir.Value, out_size: ir.Value) -> tuple[ir.Value, ir.Value]:
        start = f.udiv(f.mul(place, size), out_size)
        return start, f.udiv(f.index((place, size), size, out_size, -1), out_size)

    def constant(value: float) -> ir.Value:
        return f.splat(F32(value), PIXEL)

    with f.loop(0, count) as number:
        address, row_bytes, width, height = (f.load(f.at(regions, (number, 4), k)) for k in range(4))
        pixels = f.inttoptr(address, U8.as_pointer())
        with f.loop(first, stop) as y:
            top, bottom = covered(y, height, out_height)
            with f.loop(0, f.index((width, 3)), SPAN) as byte:
                column = f.variable(ir.VectorType(I32, SPAN)(None))
                with f.loop(top, bottom) as row:
                    values = f.load_vector(f.at(pixels, (row, row_bytes), byte), SPAN)
                    f.store(f.add(f.load(column), f.zext(values, ir.VectorType(I32, SPAN))), column)
                f.store_vector(f.load(column), f.at(sums, byte))
            with f.loop(0, out_width) as x:
                left, right = covered(x, width, out_width)
                total = f.variable(ir.VectorType(I32, PIXEL)(None))
                with f.loop(left, right) as col:
                    f.store(f.add(f.load(total), f.load_vector(f.at(sums, (col, 3)), PIXEL)), total)
                area = f.sitofp(f.mul(f.sub(right, left), f.sub(bottom, top)), F32)
                mean = f.fdiv(f.uitofp(f.load(total), ir.VectorType(F32, PIXEL)), f.splat(area, PIXEL))
                f.store_vector(f.fmul(f.fsub(mean, constant(127.5)), constant(1 / 128)), f.load(cursor))
                f.store(f.at(f.load(cursor), PIXEL), cursor)
    return f.compile()
