"""Where the models run, and how to feed a card without waiting for it."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.core.errors import ModelError


@dataclass(frozen=True)
class Backend:
    """A device, and how the models run there: as compiled kernels, as Triton kernels, or else as torch operators.

    A CPU can run all three, the second in Triton's interpreter, which is how a card's code is tested without one.
    """

    device: torch.device
    compiled: bool  # for a CPU
    triton: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.device.type == "cuda" else torch.float32

    def constant(self, array: np.ndarray) -> Tensor:
        tensor = torch.tensor(np.ascontiguousarray(array)).to(self.device, self.dtype)
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def open_backend(name: str) -> Backend:
    device = checked_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # it would move scores across MTCNN's thresholds
    return Backend(device, compiled=device.type == "cpu", triton=_runs_triton(device))


@cache
def _runs_triton(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and torch.version.cuda  # to torch, AMD's cards are `cuda` too
    if not is_nvidia or torch.cuda.get_device_capability(device) < (8, 0):  # the oldest that Triton supports
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # for which it builds a module with a C compiler
    except Exception as error:  # which depends on what is absent
        print(f"The card runs without its fastest kernels, since Triton does not work: {error}", file=sys.stderr)
        return False
    return True


def checked_device(name: str) -> torch.device:
    """`cpu`, `mps`, `cuda` or `cuda:N`. A device that is not there is an error, never a run on another."""
    device = torch.device("cuda:0" if name == "cuda" else name)
    if device.type == "cuda" and (cause := why_no_cuda(device.index)):
        raise ModelError(f"device {name} was asked for, but {cause} Or use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ModelError("device mps was asked for, but torch finds no Apple GPU. Use --device cpu.")
    return device


def why_no_cuda(index: int = 0) -> str | None:
    """A card that is counted may still be unusable, since counting does not ask the driver."""
    torch_here = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{torch_here} is built without CUDA. Install a CUDA build of torch."
    if index >= (count := torch.cuda.device_count()):
        return f"{torch_here} sees {count} CUDA devices. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        return f"{torch_here} cannot use the card: {cause}. It needs a driver for CUDA {torch.version.cuda} or later."
    return None


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copies to the device without waiting for the work that is queued on it."""
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _missing_from_bucket(count: int) -> int:
    """Batches come in four sizes for each doubling, since cuDNN plans anew for each shape that it meets."""
    return -count % (1 << max(0, count.bit_length() - 3))


def bucketed(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, rows[-1:].repeat(_missing_from_bucket(len(rows)), axis=0)])


def padded_to_bucket(batch: Tensor) -> Tensor:
    return torch.cat([batch, batch[-1:].expand(_missing_from_bucket(len(batch)), *batch.shape[1:])])


def convolve_with_relu(
    maps: Tensor, weight: Tensor, bias: Tensor, stride: int | tuple[int, ...] = 1, padding: int | tuple[int, ...] = 0
) -> Tensor:
    """On a card this is one kernel, where `conv2d` and `relu` are three."""
    strides, paddings = ((each, each) if isinstance(each, int) else each for each in (stride, padding))
    if maps.is_cuda and torch.version.cuda:
        with suppress(RuntimeError):  # cuDNN has no fused kernel for some shapes. Any other fault comes again below.
            return torch.cudnn_convolution_relu(maps, weight, bias, strides, paddings, (1, 1), 1)
    return F.conv2d(maps, weight, bias, strides, paddings).relu_()


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's own allocator raises the type. cuDNN, cuBLAS and pinned memory say it in words."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
