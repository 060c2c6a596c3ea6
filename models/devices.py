"""Choosing a torch device and feeding it."""

import numpy as np
import torch
from torch import Tensor

from facereduce.models.errors import ModelError


def open_device(name: str) -> torch.device:
    """`cpu`, `mps`, `cuda` or `cuda:N`. A device that is not there is an error, never a run on another."""
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise ModelError(
                f"device {name} was asked for, but torch {torch.__version__} sees "
                f"{torch.cuda.device_count()} CUDA devices. Install a CUDA build of torch, or use --device cpu."
            )
        torch.backends.cudnn.allow_tf32 = False  # it would move scores across the cascade's thresholds
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ModelError("device mps was asked for, but torch finds no Apple GPU. Use --device cpu.")
    return device


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies to the device without waiting for the work that is queued on it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def padded_to_bucket(batch: Tensor) -> Tensor:
    """Repeats the last item up to one of four sizes per doubling: cuDNN plans anew for each shape it meets."""
    missing = -len(batch) % (1 << max(0, len(batch).bit_length() - 3))
    return torch.cat([batch, batch[-1:].expand(missing, *batch.shape[1:])])
