"""One SFace block as one kernel, with its 1 x 1 convolution in 8 bits.

The 3 x 3 stays in float32. Each pixel of its result is rounded to 256 steps between that pixel's own least and
greatest value. So no range is calibrated in advance, and no face, however odd, can leave one.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir

from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.ir import F32, I32, I64, Function, Kernel, Processor
from facereduce.models.embedders.sface.network import Layer

MOST_CHANNELS = 1024
LEAST_CHANNELS = 64  # of a block's output
_INTRINSICS: dict[tuple[str | None, int], str] = {
    ("sdot", 4): "llvm.aarch64.neon.sdot.v4i32.v16i8",
    ("vnni", 8): "llvm.x86.avx512.vpdpbusd.256",
    ("vnni", 16): "llvm.x86.avx512.vpdpbusd.512",
    ("pmaddwd", 8): "llvm.x86.avx2.pmadd.wd",
    ("pmaddwd", 16): "llvm.x86.avx512.pmaddw.d.512",
}


def tile_for(processor: Processor) -> Tile:
    """One group of it. A block runs as many as its channels need."""
    return Tile.fitting(LEAST_CHANNELS, processor)


def _steps_per_word(processor: Processor) -> int:
    """Without VNNI, x86's products of bytes saturate, so there a step takes two."""
    return 2 if processor.products == "pmaddwd" else 4


def pack(depthwise: Layer, pointwise: Layer, processor: Processor) -> list[np.ndarray]:
    """The kernel's `taps`, `weights` and `outputs`."""
    width, per_word = tile_for(processor).width, _steps_per_word(processor)
    weight = pointwise.weight[:, :, 0, 0]
    # PReLU commutes with a positive factor, so each channel can be scaled to even out the rounding on both sides.
    reach = np.linalg.norm(depthwise.weight.reshape(-1, 9), axis=1) + np.abs(depthwise.bias)
    factor = np.sqrt((np.linalg.norm(weight, axis=0) + 1e-6) / (reach + 1e-6))
    weight = weight / factor
    taps = np.vstack([depthwise.bias * factor, depthwise.slope, depthwise.weight.reshape(-1, 9).T * factor])
    scales = np.abs(weight).max(axis=1).clip(1e-12) / 127
    steps = np.round(weight / scales[:, None])
    words = steps.reshape(len(steps) // width, width, -1, per_word).swapaxes(1, 2)  # [group, word, output, input]
    outputs = np.stack([scales, steps.sum(axis=1) * scales, pointwise.bias, pointwise.slope])
    return [
        np.ascontiguousarray(taps.reshape(11, -1, processor.lanes).swapaxes(0, 1), np.float32),
        np.ascontiguousarray(words, np.int8 if per_word == 4 else np.int16),
        np.ascontiguousarray(outputs.reshape(4, -1, processor.lanes).swapaxes(0, 1), np.float32),
    ]


@cache
def block(processor: Processor) -> Kernel:
    """`kernel(source, zeros, taps, weights, outputs, target, side, stride, channels, out_channels)`

    Maps are float32 [side, side, channels], and the target needs room for a tile's more pixels. `zeros` is one pixel.
    """
    f = Function([F32, F32, F32, I32, F32, F32], integers=4)
    source, zeros, taps, weights, outputs, target, side, stride, channels, out_channels = f.args
    tile, lanes = tile_for(processor), processor.lanes
    floats, integers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
    per_word = _steps_per_word(processor)
    step_type = ir.IntType(32 // per_word)
    lowest_step = -128 if processor.products == "sdot" else 0  # it takes signed bytes
    words = f.udiv(channels, I64(per_word))
    exact, rounded = f.scratch(MOST_CHANNELS), f.bitcast(f.scratch(tile.pixels * MOST_CHANNELS), I32.as_pointer())
    word_pitch = MOST_CHANNELS // 2 + 16  # not a power of two, so that the pixels do not share cache sets
    grids = f.scratch(2 * tile.pixels)  # for each pixel, the size of a step and the value of step 0
    out_side = f.udiv(side, stride)

    def neighbours(cell: ir.Value) -> list[ir.Value]:
        y, x = f.mul(f.udiv(cell, out_side), stride), f.mul(f.urem(cell, out_side), stride)
        places = [(f.index(y, dy), f.index(x, dx)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
        return [
            f.select(
                f.and_(f.icmp_unsigned("<", row, side), f.icmp_unsigned("<", column, side)),
                f.gep(source, [f.index((f.index((row, side), column), channels))]),
                zeros,
            )
            for row, column in places
        ]

    def across_lanes(choose: Callable[[ir.Value, ir.Value], ir.Value], vector: ir.Value) -> ir.Value:
        """The choice among all the lanes, in every lane."""
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            vector = choose(vector, f.shuffle_vector(vector, vector, integers([k ^ distance for k in range(lanes)])))
        return vector

    def mix_neighbours(cell: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Fills `exact`, and gives its least and greatest value."""
        pixels, least, greatest = neighbours(cell), f.variable(floats(None)), f.variable(floats(None))
        with f.loop(0, channels, lanes) as channel:
            bias, slope, *own = (f.load_vector(f.at(taps, (channel, 11), k * lanes), lanes) for k in range(11))
            value = bias
            for pixel, tap in zip(pixels, own, strict=True):
                value = f.multiply_add(f.load_vector(f.at(pixel, channel), lanes), tap, value)
            value = f.prelu(value, slope)
            f.store_vector(value, f.at(exact, channel))
            f.store(f.smaller(f.load(least), value), least)
            f.store(f.larger(f.load(greatest), value), greatest)
        return across_lanes(f.smaller, f.load(least)), across_lanes(f.larger, f.load(greatest))

    def round_pixel(pixel: ir.Value, least: ir.Value, greatest: ir.Value) -> None:
        least, greatest = (f.extract_element(each, I32(0)) for each in (least, greatest))
        size = f.fdiv(f.fadd(f.fsub(greatest, least), F32(1e-20)), F32(255))
        per_unit = f.fdiv(F32(1), size)
        start = f.fsub(F32(0.5), f.fmul(least, per_unit))
        f.store(size, f.at(grids, (pixel, 2)))
        f.store(f.multiply_add(size, F32(-lowest_step), least), f.at(grids, (pixel, 2), 1))
        steps = f.bitcast(f.at(rounded, (pixel, word_pitch)), step_type.as_pointer())
        with f.loop(0, channels, 16) as channel:
            value = f.multiply_add(f.load_vector(f.at(exact, channel), 16), f.splat(per_unit, 16), f.splat(start, 16))
            whole = f.trunc(f.fptosi(value, ir.VectorType(I32, 16)), ir.VectorType(step_type, 16))
            f.store_vector(f.add(whole, f.splat(step_type(lowest_step), 16)), f.at(steps, channel))

    def add_products(total: ir.Value, steps: ir.Value, weight: ir.Value) -> ir.Value:
        """In each lane, the sum of the products of one word's steps and weights."""
        name, words = _INTRINSICS[processor.products, lanes], [f.splat(steps, lanes), weight]
        if processor.products == "vnni":  # as whole words, which is the form that every LLVM takes
            return f.intrinsic(name, integers, total, *words)
        operands = [f.bitcast(each, ir.VectorType(step_type, per_word * lanes)) for each in words]
        if processor.products == "pmaddwd":
            return f.add(total, f.intrinsic(name, integers, *operands))
        return f.intrinsic(name, integers, total, *operands)

    def mix_channels(first: ir.Value, out_channel: ir.Value) -> None:
        sums = [[f.variable(integers(None)) for _ in range(tile.vectors)] for _ in range(tile.pixels)]
        with f.loop(0, words) as word:
            row = tile.row(f, f.at(weights, (out_channel, words), (word, tile.width)))
            for pixel, pixel_sums in enumerate(sums):
                steps = f.load(f.at(rounded, pixel * word_pitch, word))
                for weight, total in zip(row, pixel_sums, strict=True):
                    f.store(add_products(f.load(total), steps, weight), total)
        for v in range(tile.vectors):
            channel = f.index(out_channel, v * lanes)
            scale, weight_sum, bias, slope = (
                f.load_vector(f.at(outputs, (channel, 4), k * lanes), lanes) for k in range(4)
            )
            for pixel, pixel_sums in enumerate(sums):
                size, origin = (f.splat(f.load(f.at(grids, 2 * pixel + k)), lanes) for k in (0, 1))
                products = f.fmul(f.sitofp(f.load(pixel_sums[v]), floats), size)
                value = f.multiply_add(products, scale, f.multiply_add(weight_sum, origin, bias))
                f.store_vector(f.prelu(value, slope), f.at(target, (f.index(first, pixel), out_channels), channel))

    with f.loop(0, f.mul(out_side, out_side), tile.pixels) as first:
        with f.loop(0, tile.pixels) as pixel:
            round_pixel(pixel, *mix_neighbours(f.add(first, pixel)))
        with f.loop(0, out_channels, tile.width) as out_channel:
            mix_channels(first, out_channel)
    return f.compile()
