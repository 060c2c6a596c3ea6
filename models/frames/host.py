"""Frames for the CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facereduce.models.windows import pixels_per_crop_pixel


class HostFrames:
    def __init__(self, images: Sequence[Image.Image]) -> None:
        self._images = images
        self._arrays: dict[int, np.ndarray] = {}
        self.sizes = np.array([image.size for image in images], np.int64).reshape(-1, 2)

    def array(self, photo: int) -> np.ndarray:
        """uint8 [height, width, 3]"""
        if photo not in self._arrays:
            self._arrays[photo] = np.asarray(self._images[photo])
        return self._arrays[photo]

    def quartered(self, photos: np.ndarray) -> "HostFrames":
        images = (self._images[photo] for photo in photos)
        return HostFrames([image.reduce(4, (0, 0, image.width // 4 * 4, image.height // 4 * 4)) for image in images])

    def turned(self, quarter_turns: int) -> "HostFrames":
        return HostFrames([image.rotate(90 * quarter_turns, expand=True) for image in self._images])

    def cut(self, photos: np.ndarray, windows: np.ndarray, side: int) -> Tensor:
        crops = np.empty((len(photos), side, side, 3), np.uint8)
        for number, (photo, window) in enumerate(zip(photos, windows, strict=True)):
            crops[number] = np.asarray(_crop(self._images[photo], window, side))
        return torch.from_numpy(crops)

    def of_crops(self, crops: Tensor) -> "HostFrames":
        return HostFrames([Image.fromarray(crop) for crop in crops.numpy()])


def _crop(image: Image.Image, window: np.ndarray, side: int) -> Image.Image:
    (width, skew_x, left), (skew_y, height, top) = window.tolist()
    box = left, top, left + width, top + height
    is_inside = 0 <= left < box[2] <= image.width and 0 <= top < box[3] <= image.height
    if is_inside and not skew_x and not skew_y and all(edge.is_integer() for edge in box):
        return image.crop(box).resize((side, side), Image.Resampling.BILINEAR)  # as facenet-pytorch does
    # `transform` samples points, so a large face is first averaged down to about the crop's size.
    if (factor := int(pixels_per_crop_pixel(window, side))) > 1:
        corners = window @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]
        start = np.clip(corners.min(axis=1) - factor, 0, np.subtract(image.size, 1)).astype(int)
        stop = np.clip(corners.max(axis=1) + factor, start + 1, image.size).astype(int)
        image = image.reduce(factor, (*start, *stop))
        window = np.column_stack([window[:, :2], window[:, 2] - start]) / factor
    coefficients = (window / [side, side, 1]).ravel().tolist()
    return image.transform((side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
