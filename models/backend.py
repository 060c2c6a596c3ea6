"""What the detector's cascade asks of the code that touches pixels."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor


class Level(NamedTuple):
    """One step of a photo's pyramid."""

    photo: int
    height: int
    width: int
    scale: float


class Cells(NamedTuple):
    """The P-Net windows that may hold a face."""

    level: Tensor  # [N] index into the levels
    place: Tensor  # [N, 2] column and row in the level's output
    outputs: Tensor  # [N, 5] face logit and box offsets


class Frames(Protocol):
    """A batch of photos, held where the networks run."""

    def scan(self, levels: Sequence[Level], least_logit: float) -> Cells:
        """Runs P-Net over every level."""

    def judge(self, photo: Tensor, regions: Tensor, side: int) -> Tensor:
        """Runs R-Net (side 24) or O-Net (48) on int64 regions [N, 4]: left, top, right, bottom."""


class Backend(Protocol):
    device: torch.device
    batch_pixels: int

    def load(self, photos: Sequence[np.ndarray]) -> Frames:
        """Takes uint8 photos [height, width, 3] of any sizes."""
