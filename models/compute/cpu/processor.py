"""What the processor at hand can do."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from llvmlite import binding, ir

from facereduce.models.compute.cpu.ir import F16, F32


@dataclass(frozen=True)
class Processor:
    """What the kernels are shaped for."""

    lanes: int  # float32 numbers in a vector register
    registers: int
    has_float16: bool = False  # arithmetic, at twice the rate of float32
    products: Literal["sdot", "smmla", "vnni", "pmaddwd"] | None = None  # its best for sums of integer products

    @property
    def number(self) -> ir.Type:
        """Its fastest float."""
        return F16 if self.has_float16 else F32

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float16 if self.has_float16 else np.float32)

    @property
    def float_lanes(self) -> int:
        return self.lanes * 4 // self.dtype.itemsize

    def in_own_floats(self) -> "Processor":
        return replace(self, lanes=self.float_lanes)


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
    # On Arm, LLVM lists few of the processor's features, and NumPy knows most of the rest. Its public list has only
    # those that it uses itself, which before 2.4 leaves out the dot product. Only Linux tells of matrix instructions.
    from numpy._core._multiarray_umath import __cpu_features__ as extensions

    if extensions.get("ASIMDHP") and extensions.get("ASIMDDP"):
        has_matrices = (listing := Path("/proc/cpuinfo")).exists() and "i8mm" in listing.read_text().split()
        return Processor(lanes=4, registers=32, has_float16=True, products="smmla" if has_matrices else "sdot")
    return Processor(lanes=4, registers=32)


@cache
def host_target() -> tuple[str, str, str]:
    """Its triple, name and features, as LLVM takes them."""
    unlisted = ",+dotprod,+fullfp16" * host().has_float16 + ",+i8mm" * (host().products == "smmla")
    features = binding.get_host_cpu_features().flatten() + unlisted
    return binding.get_process_triple(), binding.get_host_cpu_name(), features
