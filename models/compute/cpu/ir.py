"""Just enough on top of llvmlite to write vector loops and call them on NumPy arrays."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from llvmlite import binding, ir

U8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
F16, F32 = ir.HalfType(), ir.FloatType()
Index: TypeAlias = ir.Value | int
Kernel = Callable[..., None]


@dataclass(frozen=True)
class Processor:
    """What the kernels are shaped for."""

    lanes: int  # floats in a vector register
    registers: int
    has_float16: bool = False  # arithmetic, at twice the rate of float32
    products: Literal["sdot", "vnni", "pmaddwd"] | None = None  # the best instruction for sums of integer products


@cache
def host() -> Processor:
    features = binding.get_host_cpu_features()
    if features.get("avx512bw"):
        return Processor(lanes=16, registers=32, products="vnni" if features.get("avx512vnni") else "pmaddwd")
    if features.get("avx2"):
        return Processor(lanes=8, registers=16, products="vnni" if features.get("avxvnni") else "pmaddwd")
    if features.get("avx"):
        return Processor(lanes=8, registers=16)
    if features.get("sse2"):
        return Processor(lanes=4, registers=16)
    # On Arm, LLVM lists few of the processor's features, and NumPy knows the rest. Its public list has only
    # those that it uses itself, which before 2.4 leaves out the dot product.
    from numpy._core._multiarray_umath import __cpu_features__ as extensions

    if extensions.get("ASIMDHP") and extensions.get("ASIMDDP"):
        return Processor(lanes=4, registers=32, has_float16=True, products="sdot")
    return Processor(lanes=4, registers=32)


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

    def scratch(self, floats: int) -> ir.Value:
        with self.goto_entry_block():
            array = self.alloca(F32, I64(floats))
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

    def compile(self) -> Kernel:
        """Machine code for this processor. The call releases the GIL and checks no bounds."""
        self.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        features = binding.get_host_cpu_features().flatten() + (",+dotprod,+fullfp16" if host().has_float16 else "")
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=binding.get_host_cpu_name(), features=features, opt=2, jit=True
        )
        module = binding.parse_assembly(str(self.module))
        module.data_layout = str(machine.target_data)
        # The loops arrive unrolled and vectorised, so two passes do: the full pipeline is slower and no better.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.args))
        native: Any = signature(engine.get_function_address("kernel"))
        native.engine = engine  # owns the code

        def kernel(*arguments: np.ndarray | int) -> None:
            native(*[x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments])

        return kernel
