"""EXIF's eight orientations, and a sidecar's word on which a photo has."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np
from PIL import Image

_TURN = Image.Transpose
UPRIGHT = {2: _TURN.FLIP_LEFT_RIGHT, 3: _TURN.ROTATE_180, 4: _TURN.FLIP_TOP_BOTTOM, 5: _TURN.TRANSPOSE}
UPRIGHT |= {6: _TURN.ROTATE_270, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_90}
ORIENTATIONS = 1, *UPRIGHT
SWAPS_SIDES = 5, 6, 7, 8  # the orientations that do
FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # after any swap
_MARK = b"\0facereduce orientation "


def upright_image(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def upright_array(pixels: np.ndarray, orientation: int) -> np.ndarray:
    return np.flip(pixels.swapaxes(0, 1) if orientation in SWAPS_SIDES else pixels, FLIPPED_AXES.get(orientation, ()))


@cache
def between(applied: int, wanted: int) -> int:
    """The orientation that is left to apply."""
    corners = Image.frombytes("L", (2, 2), b"abcd")
    now, goal = upright_image(corners, applied), upright_image(corners, wanted)
    return next(each for each in ORIENTATIONS if upright_image(now, each) == goal)


def with_orientation(data: bytes, orientation: int) -> bytes:
    """A photo that its sidecar turns is another content, whose faces lie elsewhere. This is that content."""
    return data + _MARK + b"%d" % orientation


def contents_of(data: bytes) -> Iterator[bytes]:
    """All that a file may have been scanned as."""
    return chain([data], (with_orientation(data, orientation) for orientation in ORIENTATIONS))


def split_orientation(content: bytes) -> tuple[bytes, int | None]:
    """The file, and the orientation that overrules its own."""
    if content.endswith(_MARK, 0, -1) and content[-1:] in b"12345678":
        return content[: -len(_MARK) - 1], int(content[-1:])
    return content, None
