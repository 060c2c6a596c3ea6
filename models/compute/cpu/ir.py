"""Just enough on top of llvmlite to write vector loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeAlias

from llvmlite import ir

U8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
F16, F32 = ir.HalfType(), ir.FloatType()
Index: TypeAlias = ir.Value | int


class Function(ir.IRBuilder):
    """A function under construction. Its arguments are arrays, by element type, and then integers."""

    def __init__(self, arrays: list[ir.Type], integers: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [kind.as_pointer() for kind in arrays] + [I64] * integers)
        function = ir.Function(ir.Module(), signature, "kernel")
        for array in function.args[: len(arrays)]:
            array.add_attribute("noalias")
        super().__init__(function.append_basic_block())
        self.args = function.args

    def index(self, *terms: Index | tuple[Index, Index]) -> ir.Value:
        """The sum of the terms, of which a pair is a product."""
        total = I64(0)
        for term in terms:
            factors = [I64(x) if isinstance(x, int) else x for x in (term if isinstance(term, tuple) else (term, 1))]
            total = self.add(total, self.mul(*factors))
        return total

    def least(self, first: Index, second: Index) -> ir.Value:
        first, second = self.index(first), self.index(second)
        return self.select(self.icmp_signed("<", first, second), first, second)

    def variable(self, initial: ir.Value) -> ir.Value:
        """A mutable value, which the optimiser keeps in a register."""
        with self.goto_entry_block():
            slot = self.alloca(initial.type)
        self.store(initial, slot)
        return slot

    def scratch(self, count: int, number: ir.Type = F32) -> ir.Value:
        with self.goto_entry_block():
            array = self.alloca(number, I64(count))
        array.align = 64
        return array

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[ir.Value]:
        counter, stop = self.variable(self.index(start)), self.index(stop)
        body, done = self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", self.load(counter), stop), body, done)
        self.position_at_end(body)
        current = self.load(counter)
        yield current
        following = self.add(current, I64(step))
        self.store(following, counter)
        self.cbranch(self.icmp_signed("<", following, stop), body, done)
        self.position_at_end(done)

    def at(self, array: ir.Value, *terms: Index | tuple[Index, Index]) -> ir.Value:
        return self.gep(array, [self.index(*terms)], inbounds=True)

    def load_vector(self, pointer: ir.Value, lanes: int) -> ir.Value:
        kind = ir.VectorType(pointer.type.pointee, lanes)
        return self.load(self.bitcast(pointer, kind.as_pointer()), align=1)

    def store_vector(self, vector: ir.Value, pointer: ir.Value) -> None:
        self.store(vector, self.bitcast(pointer, vector.type.as_pointer()), align=1)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        first = self.insert_element(blank, scalar, I32(0))
        return self.shuffle_vector(first, blank, ir.VectorType(I32, lanes)(None))

    def multiply_add(self, first: ir.Value, second: ir.Value, addend: ir.Value) -> ir.Value:
        return self.fadd(self.fmul(first, second, flags=["contract"]), addend, flags=["contract"])

    def larger(self, first: ir.Value, second: ir.Value) -> ir.Value:
        flags = ["nnan", "nsz"]  # which make it one instruction
        return self.select(self.fcmp_ordered(">", first, second, flags=flags), first, second, flags=flags)

    def smaller(self, first: ir.Value, second: ir.Value) -> ir.Value:
        flags = ["nnan", "nsz"]
        return self.select(self.fcmp_ordered("<", first, second, flags=flags), first, second, flags=flags)

    def prelu(self, value: ir.Value, slope: ir.Value) -> ir.Value:
        return self.select(self.fcmp_ordered(">", value, value.type(None)), value, self.fmul(value, slope))

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def across(self, choice: Literal["fmin", "fmax"], vector: ir.Value) -> ir.Value:
        """The least or the greatest of its lanes."""
        lane = vector.type.element
        chosen = self.intrinsic(f"llvm.vector.reduce.{choice}.v{vector.type.count}{lane.intrinsic_name}", lane, vector)
        chosen.fastmath.update(["nnan", "nsz"])
        return chosen

    def shuffled(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """These lanes of the two vectors, laid end to end."""
        return self.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))
