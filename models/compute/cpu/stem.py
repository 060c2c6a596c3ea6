"""The first layer of YuNet and of SFace: a padded 3 x 3 convolution of RGB bytes, and PReLU."""

import numpy as np
from llvmlite import ir

from facereduce.models.compute.cpu.compiling import kernel
from facereduce.models.compute.cpu.convolution import Tile
from facereduce.models.compute.cpu.ir import U8, Function

SPAN = 16  # bytes that are converted at once
SPARE_COLUMNS = 24  # the last tile of a row reads past its end


def blank_canvas(height: int, width: int, value: int) -> np.ndarray:
    """The kernel's input: uint8 [rows, columns, 3], with room for a picture of this size at [1:, 1:]."""
    return np.full((height + 3, width + SPARE_COLUMNS, 3), value, np.uint8)


@kernel
def stem(stride: int, tile: Tile, number: ir.Type) -> Function:
    """`kernel(canvas, packed, rows, target, out_height, out_width, pitch, row_bytes)`

    `packed` is from `Tile.pack`, and `rows` is scratch for four rows of the canvas. The target's rows are `pitch`
    pixels apart, and up to `tile.pixels` pixels after the last are overwritten.
    """
    f = Function([U8, number, number, number], integers=4)
    canvas, packed, rows, target, out_height, out_width, pitch, row_bytes = f.args
    with f.loop(0, out_height) as y:
        with f.loop(0, f.index((row_bytes, 3)), SPAN) as byte:
            values = f.load_vector(f.at(canvas, (f.index((y, stride)), row_bytes), byte), SPAN)
            f.store_vector(f.uitofp(values, ir.VectorType(number, SPAN)), f.at(rows, byte))
        with f.loop(0, out_width, tile.pixels) as x, f.loop(0, tile.groups) as group:
            parameters = f.at(packed, (group, (2 + 27) * tile.width))
            sums = [[f.variable(bias) for bias in tile.row(f, parameters)] for _ in range(tile.pixels)]
            taps = f.variable(f.at(parameters, 2 * tile.width))
            with f.loop(0, 3) as dy, f.loop(0, 9) as along:  # three pixels of three colours
                first = f.at(rows, (dy, row_bytes), (x, 3 * stride), along)
                tile.accumulate(f, sums, [f.at(first, 3 * stride * pixel) for pixel in range(tile.pixels)], taps)
            outputs = f.at(target, (f.index((y, pitch), x), tile.channels), (group, tile.width))
            tile.store_through_prelu(f, sums, f.at(parameters, tile.width), outputs)
    return f
