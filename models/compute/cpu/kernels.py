"""Pooling and resampling for the CPU detectors, on the feature maps that convolution.py describes."""

from llvmlite import ir

from facereduce.models.compute.cpu.compiling import kernel
from facereduce.models.compute.cpu.ir import F32, I32, I64, U8, Function

PIXEL = 4  # floats in a resampled pixel: red, green, blue and one unused
SPAN = 16  # bytes of a photo that `area_resample` reads at once


@kernel
def max_pool(window: int, channels: int, number: ir.Type = F32) -> Function:
    """Stride 2: `kernel(source, target, images, height, width, out_height, out_width)`."""
    f = Function([number, number], integers=5)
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
                best = f.larger(value, best)
            f.store_vector(best, f.load(cursor))
            f.store(f.at(f.load(cursor), channels), cursor)
    return f


@kernel
def area_resample() -> Function:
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
    return f
