"""A photo with some faces wiped out, as a new file that holds its pixels and nothing else."""

import numpy as np
from PIL import Image

from facereduce.models.images import full_depth
from facereduce.models.images.decode import Photo
from facereduce.models.images.jpeg_structure import without_tags

MARGIN = 0.3  # of a box on each side, for the hair, the ears and a box that is a little off
CELLS = 3  # along each side. No more of a face is left than these few colours.


def redacted(name: str, content: bytes, boxes: np.ndarray, clear: np.ndarray) -> tuple[str, bytes]:
    """The copy's name and bytes, in the photo's own format. A RAW gives a JPEG, and gains that suffix."""
    (photo := Photo(content)).read_tags()
    if photo.is_jpeg and not len(boxes):
        return name, without_tags(photo.data, photo.orientation)
    picture = full_depth.read(photo)
    pixels, sizes = picture.pixels.copy(), boxes[:, 2:] - boxes[:, :2]
    for region in _regions(np.hstack([boxes[:, :2] - MARGIN * sizes, boxes[:, 2:] + MARGIN * sizes]), pixels):
        pixels[region] = _commonest(pixels[region]) if picture.has_palette else _smeared(pixels[region])
    if len(clear):  # a neighbour's box may cover a part of such a face, but the margin around it may not
        restored = np.zeros(pixels.shape[:2], bool)
        for is_clear, some in (True, clear), (False, boxes):
            for region in _regions(some, pixels):
                restored[region] = is_clear
        pixels[restored] = picture.pixels[restored]
    data = picture.write(pixels, must_be_exact=not len(boxes))
    return f"{name}.jpg" if photo.format == "RAW" and not name.lower().endswith((".jpg", ".jpeg")) else name, data


def _smeared(face: np.ndarray) -> np.ndarray:
    """[height, width, channels]"""
    planes = (Image.fromarray(np.nan_to_num(plane.astype(np.float32))) for plane in face.transpose(2, 0, 1))
    cells = ((plane.resize((CELLS, CELLS), Image.Resampling.BOX), plane.size) for plane in planes)
    smeared = np.dstack([np.asarray(few.resize(size, Image.Resampling.BILINEAR)) for few, size in cells])
    return smeared if face.dtype.kind == "f" else smeared.round()


def _commonest(face: np.ndarray) -> int:
    return int(np.bincount(face.ravel()).argmax())


def _regions(boxes: np.ndarray, pixels: np.ndarray) -> list[tuple[slice, slice]]:
    """Rows and columns, less those that lie outside the picture."""
    edges = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, pixels.shape[1::-1] * 2).astype(int)
    return [
        np.s_[top:bottom, left:right] for left, top, right, bottom in edges.tolist() if left < right and top < bottom
    ]
