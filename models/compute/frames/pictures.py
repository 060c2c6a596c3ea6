"""Single pictures on a device, as int32 [height, width]. A pixel's bytes are red, green, blue and one unused."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from facereduce.models.compute.devices import upload
from facereduce.models.images.orientation import FLIPPED_AXES, SWAPS_SIDES

BLOCK_BYTES = 256 << 20  # 67 megapixels


def keep_images_in_one_block(spare_blocks: int) -> None:
    """Only then does Pillow lend an image's pixels. Blocks that it keeps for the next images save page faults."""
    Image.core.set_block_size(BLOCK_BYTES)
    Image.core.set_blocks_max(spare_blocks)


def uploaded(images: Sequence[Image.Image], device: torch.device) -> list[Tensor]:
    """In one copy, which does not wait for the card."""
    areas = [image.width * image.height for image in images]
    staged = torch.empty(sum(areas), dtype=torch.int32, pin_memory=device.type == "cuda")  # which saves a copy
    np.concatenate([_pixels_of(image) for image in images], out=staged.numpy())
    pieces = upload(staged, device).split(areas)
    return [piece.view(image.height, image.width) for piece, image in zip(pieces, images, strict=True)]


def upright(picture: Tensor, orientation: int) -> Tensor:
    picture = picture.T if orientation in SWAPS_SIDES else picture
    return picture.flip(FLIPPED_AXES[orientation]) if orientation in FLIPPED_AXES else picture


def _pixels_of(image: Image.Image) -> np.ndarray:
    """Pillow holds RGB in four bytes too, and lends them through Arrow if they lie in one block of its memory."""
    try:
        return np.frombuffer(pa.array(image).values.to_numpy(), np.int32)
    except ValueError:
        return np.frombuffer(image.tobytes("raw", "RGBX"), np.int32)
