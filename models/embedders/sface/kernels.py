"""One SFace block as one kernel, with its 1 x 1 convolution in 8 bits.

The 3 x 3 stays in floats. Each pixel of its result is rounded to steps between that pixel's own least and greatest
value. So no range is calibrated in advance, and no face, however odd, can leave one.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from facereduce.models.compute.cpu.compiling import kernel
from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.ir import F32, I32, I64, Function
from facereduce.models.compute.cpu.processor import Processor
from facereduce.models.compute.cpu.products import Products
from facereduce.models.embedders.sface.network import Layer

STEPS = 253  # of a byte's 256, since rounding can add one at each end
LEAST_RANGE = 0.02  # of a pixel, so that its steps to the unit stay within float16
SUMS_SHRINK = 256  # before they become floats: the largest that there can be then fits float16
LEAST_CHANNELS = 64  # of a block's output
TAP_ROWS = 11  # a bias, a slope and nine taps


class Block(NamedTuple):
    side: int  # of its input
    stride: int
    channels: int
    out_channels: int


def _tile(processor: Processor) -> tuple[int, int]:
    """The pixels and output channels whose sums stay in registers."""
    if processor.products == "smmla":
        return 8, 8
    tile = Tile.fitting(LEAST_CHANNELS, processor)
    return tile.pixels, tile.width


def pack(depthwise: Layer, pointwise: Layer, processor: Processor) -> list[np.ndarray]:
    """The kernel's `taps`, `weights` and `outputs`."""
    products, (_, width) = Products(processor), _tile(processor)
    weight = pointwise.weight[:, :, 0, 0]
    # PReLU commutes with a positive factor, so each channel can be scaled to even out the rounding on both sides.
    reach = np.linalg.norm(depthwise.weight.reshape(-1, 9), axis=1) + np.abs(depthwise.bias)
    factor = np.sqrt((np.linalg.norm(weight, axis=0) + 1e-6) / (reach + 1e-6))
    weight = weight / factor
    taps = np.vstack([depthwise.bias * factor, depthwise.slope - 1, depthwise.weight.reshape(-1, 9).T * factor])
    scales = np.abs(weight).max(axis=1).clip(1e-12) / 127
    steps = np.round(weight / scales[:, None])
    outputs = np.stack([steps.sum(axis=1) / SUMS_SHRINK, scales * SUMS_SHRINK, pointwise.bias, pointwise.slope - 1])

    def by_vector(rows: np.ndarray) -> np.ndarray:
        vectors = rows.reshape(len(rows), -1, processor.float_lanes).swapaxes(0, 1)  # [vector, row, lane]
        return np.ascontiguousarray(vectors, processor.dtype)

    words = steps.reshape(len(steps) // width, width, -1, products.depth).swapaxes(1, 2)  # [tile, word, output, input]
    return [by_vector(taps), np.ascontiguousarray(words, f"int{products.number.width}"), by_vector(outputs)]


@kernel
def block(shape: Block, processor: Processor) -> Function:
    """`kernel(source, taps, weights, outputs, target)`

    Maps are [side + 2, side + 2, channels]. The kernel first clears the border of its source.
    """
    products, number, lanes = Products(processor), processor.number, processor.float_lanes
    f = Function([number, number, products.number, number, number], integers=0)
    source, taps, weights, outputs, target = f.args
    (side, stride, channels, out_channels), (pixels, width) = shape, _tile(processor)
    out_side, floats = side // stride, ir.VectorType(number, lanes)
    zero, together = floats(None), pixels // 2  # so many pixels share each load of a tap
    exact = f.scratch(together * channels, number)  # [vector, pixel, lane]
    rounded = f.scratch(pixels * channels, products.number)  # the same
    grids = f.scratch(2 * pixels, number)  # for each pixel, the size of a step and the value of step 0

    def clear_border() -> None:
        with f.loop(0, side + 2) as along, f.loop(0, channels, lanes) as channel:
            for y, x in (0, along), (side + 1, along), (along, 0), (along, side + 1):
                f.store_vector(zero, f.at(source, (y, (side + 2) * channels), (x, channels), channel))

    def row_and_column(cell: ir.Value) -> tuple[ir.Value, ir.Value]:
        cell = f.least(cell, out_side**2 - 1)  # the last tile repeats its last cell
        return f.udiv(cell, I64(out_side)), f.urem(cell, I64(out_side))

    def leaky(value: ir.Value, slope_less_one: ir.Value) -> ir.Value:
        """PReLU in two instructions, where `f.prelu` takes three."""
        return f.multiply_add(f.smaller(value, zero), slope_less_one, value)

    def mix_neighbours(first: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
        """Fills `exact`, and gives each pixel's least and greatest value."""
        places = [row_and_column(f.index(first, pixel)) for pixel in range(together)]
        corners = [f.at(source, (f.index((y, side + 2), x), stride * channels)) for y, x in places]
        ranges = [(f.variable(zero), f.variable(zero)) for _ in corners]
        with f.loop(0, channels, lanes) as channel:
            rows, windows = f.at(taps, (channel, TAP_ROWS)), [f.at(corner, channel) for corner in corners]
            values = [f.load_vector(rows, lanes)] * together
            for k, (dy, dx) in enumerate(np.ndindex(3, 3)):
                tap = f.load_vector(f.at(rows, (2 + k) * lanes), lanes)
                inputs = (f.load_vector(f.at(each, (dy * (side + 2) + dx) * channels), lanes) for each in windows)
                values = [f.multiply_add(each, tap, value) for each, value in zip(inputs, values, strict=True)]
            slope = f.load_vector(f.at(rows, lanes), lanes)
            for pixel, (value, (least, greatest)) in enumerate(zip(values, ranges, strict=True)):
                f.store_vector(value := leaky(value, slope), f.at(exact, (channel, together), pixel * lanes))
                f.store(f.smaller(f.load(least), value), least)
                f.store(f.larger(f.load(greatest), value), greatest)
        return [(f.across("fmin", f.load(least)), f.across("fmax", f.load(greatest))) for least, greatest in ranges]

    def round_pixels(first: ir.Value, ranges: list[tuple[ir.Value, ir.Value]]) -> None:
        """Adding `whole` rounds a float to an integer, which then stands in its lowest bits, with no conversion."""
        whole = 2.0 ** np.finfo(processor.dtype).nmant
        lowest_step = -128 if products.takes_signed_inputs else 0
        step_zero, lines = whole + 256, []
        for pixel, (least, greatest) in enumerate(ranges):
            size = f.fmul(f.fadd(f.fsub(greatest, least), number(LEAST_RANGE)), number(1 / STEPS))
            per_unit = f.fdiv(number(1), size)
            start = f.fsub(number(step_zero + lowest_step + 1), f.fmul(least, per_unit))
            f.store(size, f.at(grids, (first, 2), 2 * pixel))
            f.store(f.fmul(f.fsub(number(step_zero), start), size), f.at(grids, (first, 2), 2 * pixel + 1))
            lines.append((f.splat(per_unit, lanes), f.splat(start, lanes)))
        bits, steps = ir.VectorType(ir.IntType(8 * processor.dtype.itemsize), lanes), f.at(rounded, (first, lanes))
        with f.loop(0, channels, lanes) as channel:
            for pixel, line in enumerate(lines):
                value = f.multiply_add(f.load_vector(f.at(exact, (channel, together), pixel * lanes), lanes), *line)
                low = f.trunc(f.and_(f.bitcast(value, bits), bits(255)), ir.VectorType(products.number, lanes))
                f.store_vector(low, f.at(steps, (channel, pixels), pixel * lanes))

    def sums_for(out_channel: ir.Value) -> list[ir.Value]:
        """For each pixel, a vector of int32 [width]."""
        nothing = ir.VectorType(I32, processor.lanes)(None)
        sums = {
            pixel: [f.variable(nothing) for _ in range(0, width, products.outputs)]
            for pixel in range(0, pixels, products.pixels)
        }
        with f.loop(0, channels, products.depth) as channel:
            lane = f.urem(channel, I64(lanes))
            steps = f.at(rounded, (f.sub(channel, lane), pixels), lane)
            words = f.at(weights, (out_channel, channels), (channel, width))
            row = [products.weights(f, f.at(words, at * products.depth)) for at in range(0, width, products.outputs)]
            for pixel, own in sums.items():
                inputs = products.inputs(f, f.at(steps, pixel * lanes))
                for weight, total in zip(row, own, strict=True):
                    f.store(products.add(f, f.load(total), inputs, weight), total)
        return [vector for own in sums.values() for vector in products.by_pixel(f, [f.load(each) for each in own])]

    def mix_channels(places: list[ir.Value], out_channel: ir.Value) -> None:
        sums, shrink = sums_for(out_channel), f.splat(F32(1 / SUMS_SHRINK), lanes)
        for output in range(0, width, lanes):
            channel = f.index(out_channel, output)
            weight_sum, scale, bias, slope = (
                f.load_vector(f.at(outputs, (channel, 4), row * lanes), lanes) for row in range(4)
            )
            for pixel, (total, place) in enumerate(zip(sums, places, strict=True)):
                size, origin = (f.splat(f.load(f.at(grids, 2 * pixel + k)), lanes) for k in (0, 1))
                own = f.sitofp(f.shuffled(total, total, range(output, output + lanes)), shrink.type)
                value = f.multiply_add(weight_sum, origin, f.fmul(f.fptrunc(f.fmul(own, shrink), floats), size))
                f.store_vector(leaky(f.multiply_add(value, scale, bias), slope), f.at(place, channel))

    clear_border()
    with f.loop(0, out_side**2, pixels) as first:
        with f.loop(0, pixels, together) as pixel:
            round_pixels(pixel, mix_neighbours(f.add(first, pixel)))
        cells = (row_and_column(f.index(first, pixel)) for pixel in range(pixels))
        places = [f.at(target, (f.index((y, out_side + 2), x, out_side + 3), out_channels)) for y, x in cells]
        with f.loop(0, out_channels, width) as out_channel:
            mix_channels(places, out_channel)
    return f
