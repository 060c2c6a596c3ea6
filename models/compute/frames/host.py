"""Frames for the CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facereduce.models.core.crop_geometry import crop


class HostFrames:
    def __init__(self, images: Sequence[Image.Image]) -> None:
        self._images = images
        self.sizes = np.array([image.size for image in images], np.int64).reshape(-1, 2)

    def array(self, photo: int, box: tuple[int, int, int, int] | None = None) -> np.ndarray:
        """The photo or a part of it, as uint8 [height, width, 3]. What lies outside the photo is black."""
        return np.asarray(self._images[photo].crop(box) if box else self._images[photo])

    def reduced(self, photos: np.ndarray, factor: int) -> "HostFrames":
        sizes = (self.sizes[photos] // factor * factor).tolist()
        return HostFrames(
            [self._images[at].reduce(factor, (0, 0, *size)) for at, size in zip(photos, sizes, strict=True)]
        )

    def turned(self, quarter_turns: int) -> "HostFrames":
        return HostFrames([image.rotate(90 * quarter_turns, expand=True) for image in self._images])

    def brightened(self, gains: np.ndarray) -> "HostFrames":
        tables = (np.arange(256) * gains[:, None]).clip(max=255).astype(int).tolist()
        return HostFrames([image.point(table * 3) for image, table in zip(self._images, tables, strict=True)])

    def cut(self, photos: np.ndarray, windows: np.ndarray, side: int) -> Tensor:
        crops = np.empty((len(photos), side, side, 3), np.uint8)
        for number, (photo, window) in enumerate(zip(photos, windows, strict=True)):
            crops[number] = np.asarray(crop(self._images[photo], window, side))
        return torch.from_numpy(crops)

    def of_crops(self, crops: Tensor) -> "HostFrames":
        return HostFrames([Image.fromarray(crop) for crop in crops.numpy()])
