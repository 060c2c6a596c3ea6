"""Sums of products of small integers, by whichever instruction the processor has for them."""

from dataclasses import dataclass

from llvmlite import ir

from facereduce.models.compute.cpu.ir import I32, Function
from facereduce.models.compute.cpu.processor import Processor

_INTRINSICS: dict[tuple[str | None, int], str] = {
    ("sdot", 4): "llvm.aarch64.neon.sdot.v4i32.v16i8",
    ("smmla", 4): "llvm.aarch64.neon.smmla.v4i32.v16i8",
    ("vnni", 8): "llvm.x86.avx512.vpdpbusd.256",
    ("vnni", 16): "llvm.x86.avx512.vpdpbusd.512",
    ("pmaddwd", 8): "llvm.x86.avx2.pmadd.wd",
    ("pmaddwd", 16): "llvm.x86.avx512.pmaddw.d.512",
}


@dataclass(frozen=True)
class Products:
    """One instruction multiplies `depth` inputs of each of `pixels` pixels by the weights of `outputs` outputs."""

    processor: Processor

    @property
    def pixels(self) -> int:
        return 2 if self.processor.products == "smmla" else 1

    @property
    def outputs(self) -> int:
        return self.processor.lanes // self.pixels

    @property
    def number(self) -> ir.IntType:
        """Without VNNI, x86's products of bytes saturate, so there a number takes two."""
        return ir.IntType(16 if self.processor.products == "pmaddwd" else 8)

    @property
    def depth(self) -> int:
        return self.pixels * 32 // self.number.width

    @property
    def takes_signed_inputs(self) -> bool:
        return self.processor.products in ("sdot", "smmla")

    def inputs(self, f: Function, pointer: ir.Value) -> ir.Value:
        """From [pixel, depth]."""
        if self.pixels == 1:
            return f.splat(f.load(f.bitcast(pointer, I32.as_pointer())), self.processor.lanes)
        return self.weights(f, pointer)

    def weights(self, f: Function, pointer: ir.Value) -> ir.Value:
        """From [output, depth]."""
        return f.load_vector(f.bitcast(pointer, I32.as_pointer()), self.processor.lanes)

    def add(self, f: Function, sums: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
        """`sums` is int32 [pixel, output]."""
        name = _INTRINSICS[self.processor.products, self.processor.lanes]
        if self.processor.products == "vnni":  # as whole words, which is the form that every LLVM takes
            return f.intrinsic(name, sums.type, sums, inputs, weights)
        numbers = ir.VectorType(self.number, self.depth * self.outputs)
        operands = f.bitcast(inputs, numbers), f.bitcast(weights, numbers)
        if self.processor.products == "pmaddwd":
            return f.add(sums, f.intrinsic(name, sums.type, *operands))
        return f.intrinsic(name, sums.type, sums, *operands)

    def by_pixel(self, f: Function, sums: list[ir.Value]) -> list[ir.Value]:
        """From sums for outputs that follow one another, one vector for each of their pixels."""
        while len(sums) > 1:
            both = list(range(2 * sums[0].type.count))
            sums = [f.shuffled(first, second, both) for first, second in zip(sums[::2], sums[1::2], strict=True)]
        lanes = range(sums[0].type.count)
        return [
            f.shuffled(sums[0], sums[0], [lane for lane in lanes if lane // self.outputs % self.pixels == pixel])
            for pixel in range(self.pixels)
        ]
