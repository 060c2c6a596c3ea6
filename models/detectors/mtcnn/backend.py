"""What MTCNN's cascade asks of the code that touches pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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


class Batch(Protocol):
    """Some photos, ready for the networks."""

    def scan(self, levels: Sequence[Level], least_logit: float) -> Cells:
        """Runs P-Net over every level."""

    def judge(self, photo: Tensor, regions: Tensor, side: int) -> Tensor:
        """Runs R-Net (side 24) or O-Net (48) on int64 regions [N, 4]: left, top, right, bottom."""


class Networks(Protocol):
    device: torch.device

    def load(self, frames: Any, photos: np.ndarray) -> Batch:
        """Takes these photos from the kind of frames that it works on."""
