"""A batch of decoded photos, held where the models run: as Pillow images on a CPU, and as one tensor on a card."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from facereduce.models.core.crop_geometry import of_boxes

if TYPE_CHECKING:
    from torch import Tensor


class Frames(Protocol):
    sizes: np.ndarray  # [photos, 2] width and height

    def reduced(self, photos: np.ndarray, factor: int) -> "Frames":
        """These photos at a half or a quarter of their sides. Rows and columns that are left over are dropped."""

    def turned(self, quarter_turns: int) -> "Frames":
        """Anticlockwise."""

    def brightened(self, gains: np.ndarray) -> "Frames":
        """Each photo's levels times its gain, up to white."""

    def cut(self, photos: np.ndarray, windows: np.ndarray, side: int) -> "Tensor":
        """Square crops, as uint8 [N, side, side, 3]. What lies outside a photo is black.

        A window [2, 3] takes a point (x, y, 1) of the unit square to its place in the photo.
        """

    def of_crops(self, crops: "Tensor") -> "Frames":
        """The results of `cut`, as photos."""


def thumbnails(frames: Frames, side: int) -> np.ndarray:
    """uint8 [photos, side, side, 3], on the host."""
    whole = of_boxes(np.hstack([0 * frames.sizes, frames.sizes]))
    return frames.cut(np.arange(len(whole)), whole, side).cpu().numpy()
