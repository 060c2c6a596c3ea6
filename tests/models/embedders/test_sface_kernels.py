"""SFace's 8-bit kernels, in the forms of processors that are not at hand too."""

import numpy as np
import pytest
import torch
from llvmlite import binding, ir
from tensors import COMPILED, IN_TORCH

from facereduce.models.compute.cpu.compiling import machine_code
from facereduce.models.compute.cpu.ir import I32, U8, Function
from facereduce.models.compute.cpu.processor import Processor, host
from facereduce.models.compute.sample_crops import sample_crops
from facereduce.models.embedders.sface import kernels
from facereduce.models.embedders.sface.compiled import CompiledSFace
from facereduce.models.embedders.sface.in_torch import TorchSFace
from facereduce.models.embedders.sface.network import read_weights

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MACHINES = {  # and the instruction that each must come to
    Processor(4, 32, True, "sdot"): (ARM, "neoverse-n1", "sdot"),
    Processor(4, 32, True, "smmla"): (ARM, "neoverse-v1", "smmla"),
    Processor(8, 16, False, "pmaddwd"): (X86, "haswell", "vpmaddwd"),
    Processor(8, 16, False, "vnni"): (X86, "alderlake", "vpdpbusd"),
    Processor(16, 32, False, "pmaddwd"): (X86, "skylake-avx512", "vpmaddwd"),
    Processor(16, 32, False, "vnni"): (X86, "icelake-server", "vpdpbusd"),
}
real_intrinsic = Function.intrinsic


def as_the_manuals_say(f, name, result, *arguments):
    """Intel's and Arm's sums of products in plain arithmetic, for a processor that lacks them."""
    if "reduce" in name:
        return real_intrinsic(f, name, result, *arguments)
    *total, first, second = arguments
    if "vpdpbusd" in name:
        first, second = (f.bitcast(each, ir.VectorType(U8, 4 * result.count)) for each in (first, second))
    wide = ir.VectorType(I32, first.type.count)
    first, second = (f.zext if "vpdpbusd" in name else f.sext)(first, wide), f.sext(second, wide)
    if "smmla" in name:  # each of the first's two rows with each of the second's
        first = f.shuffled(first, first, [*range(8)] * 2 + [*range(8, 16)] * 2)
        second = f.shuffled(second, second, [*range(16)] * 2)
    products, sums = f.mul(first, second), total[0] if total else result(None)
    for k in range(each := first.type.count // result.count):
        sums = f.add(sums, f.shuffled(products, products, range(k, first.type.count, each)))
    return sums


@pytest.mark.parametrize("processor", MACHINES, ids=str)
def test_each_processors_form_gives_the_plain_networks_vectors(models, processor, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Function, "intrinsic", as_the_manuals_say)
    whole, dense = read_weights(models.embedder.file.path), np.random.default_rng(0).normal(size=(128, 25 * 128))
    two_blocks = whole._replace(blocks=whole.blocks[:2], dense=dense)  # of 100 and 25 pixels, which fill no tile
    crops = sample_crops(3, 10, seed=0)
    vectors = CompiledSFace(two_blocks, 10, processor)(crops)
    assert torch.cosine_similarity(vectors, TorchSFace(two_blocks, IN_TORCH)(crops)).min() >= 0.9995


def test_it_keeps_the_vectors_of_faces_and_of_the_oddest_crops(models):
    flat = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 112, 112, 3)
    noise = 255 * torch.randint(2, (1, 112, 112, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    crops = torch.cat([sample_crops(4, 112, seed=0), flat, noise])
    cosines = torch.cosine_similarity(*(models.embedder.load(backend).run(crops) for backend in (COMPILED, IN_TORCH)))
    assert cosines[:4].min() >= 0.998 and cosines.min() >= 0.98


@pytest.mark.skipif(not host().products, reason="this processor runs SFace as torch operators")
def test_a_faces_vector_is_the_same_bits_in_any_batch(models):
    network, crops = CompiledSFace(read_weights(models.embedder.file.path), 112, host()), sample_crops(9, 112, seed=1)
    assert torch.equal(network(crops), torch.cat([network(crop[None]) for crop in crops.flip(0)]).flip(0))


@pytest.mark.parametrize("processor", MACHINES, ids=str)
def test_a_block_compiles_to_each_processors_instruction(processor, monkeypatch):
    triple, name, instruction = MACHINES[processor]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=name)
    monkeypatch.setattr(machine, "emit_object", machine.emit_assembly)
    described = kernels.block.__wrapped__.__wrapped__(kernels.Block(14, 2, 512, 1024), processor)
    assert instruction in machine_code(described, machine)
