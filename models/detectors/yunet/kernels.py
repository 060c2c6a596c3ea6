"""One YuNet unit as one kernel: the 1 x 1 results pass through four rows of cache and never reach memory."""

from functools import reduce

import numpy as np
from llvmlite import ir

from facereduce.models.compute.cpu.compiling import kernel
from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.ir import Function
from facereduce.models.detectors.yunet.network import Unit

ROWS = 4  # of 1 x 1 results, which give two rows of output
COLUMNS = 4  # of output that are summed at once
SPARE_PIXELS = 12  # past the end of each row of scratch, and of the source


def pack(unit: Unit, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The 1 x 1 parameters, and the 3 x 3 ones as [vector, bias + 9 taps, lane]."""
    weight, bias = unit.pointwise
    depthwise = np.vstack([unit.depthwise.bias, unit.depthwise.weight.reshape(-1, 9).T])
    return tile.pack(weight, bias, np.ones_like(bias)), depthwise.reshape(10, -1, tile.lanes).swapaxes(0, 1)


@kernel
def separable(channels: int, tile: Tile, relu: bool, pool: bool, number: ir.Type) -> Function:
    """`kernel(source, pointwise, depthwise, scratch, target, height, width)` on one map [height, width, channels].

    `scratch` is `ROWS` rows of `width + SPARE_PIXELS` pixels. With `pool`, the sides must be even.
    """
    f = Function([number] * 5, integers=2)
    source, pointwise, depthwise, scratch, target, height, width = f.args
    zero = ir.VectorType(number, tile.lanes)(None)

    def scratch_row(y: ir.Value) -> ir.Value:
        place = f.and_(y, y.type(ROWS - 1))
        return f.at(scratch, (f.index((place, f.index(width, SPARE_PIXELS))), tile.channels))

    def clear(row: ir.Value, first: ir.Value | int, stop: ir.Value | int) -> None:
        with f.loop(f.index((first, tile.channels)), f.index((stop, tile.channels)), tile.lanes) as at:
            f.store_vector(zero, f.at(row, at))

    def mix_channels(y: ir.Value) -> None:
        """Fills a row of scratch, with a pixel of zeros at each end."""
        row = scratch_row(y)
        with f.loop(0, width, tile.pixels) as x, f.loop(0, tile.groups) as group:
            parameters = f.at(pointwise, (group, (2 + channels) * tile.width))
            sums = [[f.variable(bias) for bias in tile.row(f, parameters)] for _ in range(tile.pixels)]
            taps = f.variable(f.at(parameters, 2 * tile.width))
            with f.loop(0, channels) as channel:
                first = f.at(source, (f.index((y, width), x), channels), channel)
                tile.accumulate(f, sums, [f.at(first, pixel * channels) for pixel in range(tile.pixels)], taps)
            outputs = f.at(row, (f.index(x, 1), tile.channels), (group, tile.width))
            for pixel, pixel_sums in enumerate(sums):
                for v, total in enumerate(pixel_sums):
                    f.store_vector(f.load(total), f.at(outputs, pixel * tile.channels + v * tile.lanes))
        clear(row, 0, 1)
        clear(row, f.index(width, 1), f.index(width, 2))

    def mix_neighbours(y: ir.Value) -> None:
        """Writes rows y and y + 1, or the one pooled row that they make."""
        rows = [scratch_row(f.index(y, dy - 1)) for dy in range(ROWS)]
        with f.loop(0, width, COLUMNS) as x:
            places = output_places(y, x)
            with f.loop(0, tile.channels, tile.lanes) as channel:
                bias, *taps = (
                    f.load_vector(f.at(depthwise, (channel, 10), k * tile.lanes), tile.lanes) for k in range(10)
                )
                sums = {(down, across): bias for down in range(2) for across in range(COLUMNS)}
                for dy, row in enumerate(rows):
                    for dx in range(COLUMNS + 2):
                        value = f.load_vector(f.at(row, (x, tile.channels), channel, dx * tile.channels), tile.lanes)
                        for (down, across), total in sums.items():
                            if 0 <= dy - down < 3 and 0 <= dx - across < 3:
                                sums[down, across] = f.multiply_add(value, taps[3 * (dy - down) + dx - across], total)
                values = list(sums.values())
                if pool:
                    squares = ([sums[down, at + k] for down in (0, 1) for k in (0, 1)] for at in range(0, COLUMNS, 2))
                    values = [reduce(f.larger, square) for square in squares]
                # A place past the edge repeats the one before it, so the true one is written last.
                for value, place in reversed(list(zip(values, places, strict=True))):
                    f.store_vector(f.larger(value, zero) if relu else value, f.at(place, channel))

    def output_places(y: ir.Value, x: ir.Value) -> list[ir.Value]:
        step = 2 if pool else 1
        y, x, out_height, out_width = (f.udiv(value, value.type(step)) for value in (y, x, height, width))
        ys = [f.least(f.index(y, down), f.index(out_height, -1)) for down in range(2 // step)]
        xs = [f.least(f.index(x, across), f.index(out_width, -1)) for across in range(COLUMNS // step)]
        return [f.at(target, (f.index((row, out_width), column), tile.channels)) for row in ys for column in xs]

    def fill_row(y: ir.Value) -> None:
        with f.if_else(f.icmp_unsigned("<", y, height)) as (inside, outside):
            with inside:
                mix_channels(y)
            with outside:
                clear(scratch_row(y), 0, f.index(width, 2))

    with f.loop(-2, height, 2) as y:  # the first round only fills the scratch
        with f.loop(f.index(y, 1), f.index(y, 3)) as ahead:
            fill_row(ahead)
        with f.if_then(f.icmp_signed(">=", y, y.type(0))):
            mix_neighbours(y)
    return f


@kernel
def merge(channels: int, number: ir.Type) -> Function:
    """`kernel(coarse, fine, height, width)` adds each coarse cell to the four under it. The size is the fine map's."""
    f = Function([number] * 2, integers=2)
    coarse, fine, height, width = f.args
    with f.loop(0, height) as y, f.loop(0, width) as x:
        row, column, coarse_width = (f.lshr(each, each.type(1)) for each in (y, x, width))
        above = f.load_vector(f.at(coarse, (f.index((row, coarse_width), column), channels)), channels)
        place = f.at(fine, (f.index((y, width), x), channels))
        f.store_vector(f.fadd(f.load_vector(place, channels), above), place)
    return f
