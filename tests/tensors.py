"""The three ways to run the models, for tests that hold them to one another."""

import pytest
import torch

from facereduce.models.compute.devices import Backend, open_backend
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.compute.frames.pictures import uploaded

COMPILED, IN_TORCH = open_backend("cpu"), Backend(torch.device("cpu"), compiled=False)
CUDA = pytest.param(
    open_backend("cuda") if torch.cuda.is_available() else None,
    marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")],
    id="cuda",
)
TENSOR_BACKENDS = [pytest.param(IN_TORCH, id="torch"), CUDA]
BACKENDS = [pytest.param(COMPILED, id="compiled"), *TENSOR_BACKENDS]


def frames_of(images, backend):
    images = [image.convert("RGB") for image in images]
    return HostFrames(images) if backend.compiled else DeviceFrames.of_pictures(uploaded(images, backend.device))
