"""Whether two photos whose thumbnails agree are one picture, judged in all the detail of the smaller.

Saving or resizing again leaves small errors at every edge. Another face or digit leaves a large one in one place.
"""

import io
from itertools import zip_longest

import numpy as np
from PIL import Image

from facereduce.models.images.decode import Photo, as_rgb

MOST_PIXELS = 16_000_000  # a larger pair is compared at half size
BLOCK = 8
EDGE_CONTRAST = 24  # grey levels within a block
# The largest difference of grey levels, after smoothing, at full, half and quarter size. Quality 50 reaches 23, 11
# and 6 in text, and one changed digit of 11 pixels reaches 22 at full size.
MOST_DIFFERENCES = (25, 13, 7.5)
# A clean pair is held to less: a base, and a multiple of its usual difference at edges.
BASE, BASE_IF_RESIZED, TIMES_THE_USUAL = 9, 16, 4
MOST_COLOUR_DIFFERENCE = 24  # at an eighth of the size
MOST_SHIFT, MOST_STRETCH_BASE, MOST_STRETCH = 1.5, 0.4, 0.03  # of all colours: in levels, in levels, and as a share


def are_one_picture(first: bytes, second: bytes, turns: int = 0) -> bool:
    """`turns` are the quarter turns, against the clock, that lay the second as the first lies. Every frame counts."""
    if not _frames_agree(first, second, turns):
        return False
    later = (map(_as_file, Photo(each).later_frames()) for each in (first, second))
    return all(one and other and _frames_agree(one, other, turns) for one, other in zip_longest(*later))


def _as_file(frame: Image.Image) -> bytes:
    as_rgb(frame).save(stream := io.BytesIO(), "PPM")
    return stream.getvalue()


def _frames_agree(first: bytes, second: bytes, turns: int) -> bool:
    photos = Photo(first), Photo(second)
    smaller = min(photos, key=lambda photo: photo.pixels)
    scale = 1
    while smaller.pixels > MOST_PIXELS * scale**2:
        scale *= 2
    decoded = [photo.decode(photo.shorter_side * scale / smaller.shorter_side) for photo in photos]
    aspect, other_aspect = (np.log(photo.size[0] / photo.size[1]) for photo in photos)
    if abs(aspect - other_aspect * (-1) ** turns) > 0.01 + 1.5 / smaller.shorter_side:
        return False
    width, height = (max(4 * BLOCK, side // scale) for side in smaller.size)  # which is upright now
    size = (height, width) if smaller is photos[1] and turns % 2 else (width, height)
    one = _resized(photos[0], *decoded[0], size)
    other = _resized(photos[1], *decoded[1], size[::-1] if turns % 2 else size).rotate(90 * turns, expand=True)
    base = BASE if photos[0].pixels == photos[1].pixels else BASE_IF_RESIZED
    return _greys_agree(one.convert("L"), other.convert("L"), base) and _colours_agree(one, other)


def _resized(photo: Photo, image: Image.Image, reduction: int, size: tuple[int, int]) -> Image.Image:
    """A JPEG that was decoded small has part of a pixel too many, which would shift the picture."""
    box = 0, 0, min(image.width, photo.size[0] / reduction), min(image.height, photo.size[1] / reduction)
    return image.resize(size, Image.Resampling.BICUBIC, box)


def _greys_agree(one: Image.Image, other: Image.Image, base: int) -> bool:
    levels = np.asarray(one, np.int16)
    difference = _smoothed(levels - np.asarray(other))
    largest, inner = _block_maxima(np.abs(difference)), levels[1:-1, 1:-1]
    at_edges = largest[_block_maxima(inner) + _block_maxima(-inner) >= EDGE_CONTRAST]
    usual = np.median(at_edges) if len(at_edges) else 0
    if largest.max() > base + TIMES_THE_USUAL * usual:
        return False
    for most in MOST_DIFFERENCES:
        if np.abs(difference).max() > most:
            return False
        difference = _smoothed(difference[::2, ::2])
    return True


def _colours_agree(one: Image.Image, other: Image.Image) -> bool:
    first, second = (np.asarray(image.reduce(8).convert("YCbCr"), np.int16)[..., 1:] for image in (one, other))
    if np.abs(first - second).max() > MOST_COLOUR_DIFFERENCE:
        return False
    # Compression leaves errors that cancel out. An edit shifts or stretches all the colours one way.
    first, second = (_in_cells(each - 128.0) for each in (first, second))
    strengths = [np.sqrt(np.square(each).sum(axis=2).mean()) for each in (first, second)]
    is_stretched = abs(strengths[0] - strengths[1]) > MOST_STRETCH_BASE + MOST_STRETCH * min(strengths)
    return not is_stretched and bool(np.abs((first - second).mean(axis=(0, 1))).max() <= MOST_SHIFT)


def _in_cells(colours: np.ndarray) -> np.ndarray:
    """[H, W, 2] to a few means."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in colours.transpose(2, 0, 1))
    return np.dstack([np.asarray(plane.resize((4, 4), Image.Resampling.BOX)) for plane in planes])


def _smoothed(values: np.ndarray) -> np.ndarray:
    """[H, W] to [H - 2, W - 2], by weights of 1, 2, 1 each way."""
    values = values[:-2] + 2 * values[1:-1] + values[2:]
    return (values[:, :-2] + 2 * values[:, 1:-1] + values[:, 2:]).astype(np.float32) / 16


def _block_maxima(values: np.ndarray) -> np.ndarray:
    """[H, W] to [H / BLOCK, W / BLOCK], rounded up."""
    rows = np.maximum.reduceat(values, np.arange(0, values.shape[0], BLOCK), axis=0)
    return np.maximum.reduceat(rows, np.arange(0, values.shape[1], BLOCK), axis=1)
