"""Single pictures on a device, as int32 [height, width]. A pixel's bytes are red, green, blue and one unused."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageFile
from torch import Tensor

from facereduce.models.compute.devices import upload
from facereduce.models.core.errors import DeviceError
from facereduce.models.images.array_image import ArrayImage
from facereduce.models.images.orientation import FLIPPED_AXES, SWAPS_SIDES


class StagedImage(ArrayImage):
    """It lies where the device can copy it from. Until it is written whole, it holds an earlier photo's pixels."""

    def __init__(self, device: torch.device, width: int, height: int) -> None:
        try:
            self.staged = _staging(width * height, device).view(height, width)
        except RuntimeError as error:
            raise DeviceError(str(error)) from error
        if ImageFile.LOAD_TRUNCATED_IMAGES:  # a caller's setting, with which a decoder may stop early and say nothing
            self.staged.zero_()
        super().__init__(self.staged.numpy())


def uploaded(images: Sequence[Image.Image], device: torch.device) -> list[Tensor]:
    """In one copy, which does not wait for the card."""
    if len(images) == 1 and isinstance(images[0], StagedImage):
        return [upload(images[0].staged, device)]
    areas = [image.width * image.height for image in images]
    staged = _staging(sum(areas), device)
    for image, pixels in zip(images, np.split(staged.numpy(), np.cumsum(areas[:-1], dtype=int)), strict=True):
        ArrayImage(pixels.reshape(image.height, image.width)).paste(image)
    pieces = upload(staged, device).split(areas)
    return [piece.view(image.height, image.width) for piece, image in zip(pieces, images, strict=True)]


def upright(picture: Tensor, orientation: int) -> Tensor:
    picture = picture.T if orientation in SWAPS_SIDES else picture
    return picture.flip(FLIPPED_AXES[orientation]) if orientation in FLIPPED_AXES else picture


def _staging(pixels: int, device: torch.device) -> Tensor:
    if device.type == "cuda":
        return torch.empty(pixels, dtype=torch.int32, pin_memory=True)
    return torch.from_numpy(np.empty(pixels, np.int32))  # in large pages
