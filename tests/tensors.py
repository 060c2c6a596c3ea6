"""The ways to run the models, for tests that hold them to one another."""

import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from facereduce.models.compute.batch_decode import as_frames
from facereduce.models.compute.devices import Backend, open_backend
from facereduce.models.compute.frames.pictures import uploaded

COMPILED, IN_TORCH = open_backend("cpu"), Backend(torch.device("cpu"), compiled=False)
CARD = open_backend("cuda") if torch.cuda.is_available() else None
ON_CARD = [pytest.mark.gpu, pytest.mark.skipif(not CARD, reason="there is no CUDA device")]
CUDA = pytest.param(CARD, marks=ON_CARD, id="cuda")
CUDA_OPERATORS = pytest.param(CARD and replace(CARD, triton=False), marks=ON_CARD, id="cuda operators")
TENSOR_BACKENDS = [pytest.param(IN_TORCH, id="torch"), CUDA, CUDA_OPERATORS]
BACKENDS = [pytest.param(COMPILED, id="compiled"), *TENSOR_BACKENDS]

# Triton's interpreter is quick enough only for small pictures, and a process has either that or the compiler.
INTERPRETED = [pytest.param(replace(IN_TORCH, triton=True), id="triton")] if find_spec("triton") and not CARD else []
if INTERPRETED:
    os.environ["TRITON_INTERPRET"] = "1"


def frames_of(images, backend):
    images = [image.convert("RGB") for image in images]
    return as_frames(images if backend.compiled else uploaded(images, backend.device), backend)
