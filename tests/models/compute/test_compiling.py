"""Kernels are kept between runs, and only a whole one for this very recipe is used."""

import numpy as np
import pytest

from facereduce.models.compute.cpu import compiling
from facereduce.models.compute.cpu.ir import I32, Function


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "facereduce"


def in_a_new_process(addend):
    """Whether the kernel had to be described, after checking what it does."""
    described = []

    @compiling.kernel
    def add(addend):
        described.append(f := Function([I32], integers=0))
        f.store(f.add(f.load(f.args[0]), I32(addend)), f.args[0])
        return f

    add(addend)(number := np.array([10], np.int32))
    assert number[0] == 10 + addend
    return bool(described)


def test_a_kernel_is_compiled_once_for_each_shape_source_and_processor(cache, monkeypatch):
    assert [in_a_new_process(addend) for addend in (1, 2, 1, 2)] == [True, True, False, False]
    triple, _, features = compiling.host_target()
    monkeypatch.setattr(compiling, "host_target", lambda: (triple, "generic", features))
    assert in_a_new_process(1)
    monkeypatch.setattr(compiling, "_SHARED_CODE", "of another release")
    assert in_a_new_process(1)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_kernel_is_compiled_again(cache, damage):
    in_a_new_process(1)
    (path,) = (cache / "made").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [in_a_new_process(1), in_a_new_process(1)] == [True, False]


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file, where the folder would be")
    assert in_a_new_process(1) and in_a_new_process(1)
