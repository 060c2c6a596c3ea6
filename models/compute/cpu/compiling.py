"""From a function's description to machine code that is called on NumPy arrays, and kept for later runs."""

from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_char, c_int64
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec

import llvmlite
import numpy as np
from llvmlite import binding

from facereduce.models.compute.cpu.ir import Function
from facereduce.models.compute.cpu.processor import host_target
from facereduce.models.weights.disk_cache import digest_of_code, made_once

Kernel = Callable[..., None]
Shape = ParamSpec("Shape")
_SHARED_CODE = digest_of_code(*sorted(Path(__file__).parent.glob("*.py")))


def kernel(describe: Callable[Shape, Function]) -> Callable[Shape, Kernel]:
    """Turns a function that describes a kernel into one that gives it. A call releases the GIL and checks no bounds.

    It is kept by its arguments, the describing module and this folder. So it must not depend on code elsewhere.
    """
    code = digest_of_code(Path(describe.__code__.co_filename)), _SHARED_CODE

    @cache
    @wraps(describe)
    def compiled(*shape: Any, **named: Any) -> Kernel:
        recipe = _spelt_out((code, describe.__name__, shape, *named.items(), llvmlite.__version__, host_target()))
        return _loaded(made_once(lambda: machine_code(describe(*shape, **named), _machine()), recipe))

    return compiled  # type: ignore[return-value]


def machine_code(function: Function, machine: binding.TargetMachine) -> bytes:
    function.ret_void()
    module = binding.parse_assembly(str(function.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The loops arrive unrolled and vectorised, so two passes do: the full pipeline is slower and no better.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features = host_target()
    return binding.Target.from_triple(triple).create_target_machine(cpu=name, features=features, opt=2, jit=True)


def _loaded(code: bytes) -> Kernel:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    native: Any = CFUNCTYPE(None)(engine.get_function_address("kernel"))
    native.engine = engine  # owns the code

    def call(*arguments: Any) -> None:
        # `from_buffer` takes a quarter of the time of NumPy's own `ctypes`, and refuses an array with gaps.
        native(*[byref(c_char.from_buffer(x.data)) if isinstance(x, np.ndarray) else c_int64(x) for x in arguments])

    return call


def _spelt_out(value: Any) -> str:
    """The `repr` of an LLVM type may hold an address."""
    return f"({', '.join(map(_spelt_out, value))})" if isinstance(value, tuple) else str(value)
