"""Which of the cells that YuNet scored in a small picture are worth a closer look."""

import numpy as np

from facereduce.models.compute.frames import Frames, thumbnails
from facereduce.models.core.detections import Detections

HINT_SCORE = 0.1
# A small face that stands alone scores less than that, but more than the rest of its photo.
FAINT_SCORE, FAINT_HINTS = 0.01, 4
BLOCK = 64  # pixels. The faint hints of a photo lie in different blocks of this side.
LARGEST_HINT = 160  # pixels. A larger face is seen well enough without a finer pass.
LEAST_COLOUR = 5  # of 255. Nine in ten colour photos have more.


def hints_among(cells: Detections) -> Detections:
    """`cells` are in pixels of the finer pass."""
    cells = cells.take(cells.sizes.max(axis=1) < LARGEST_HINT)
    x, y = (cells.boxes[:, :2] + cells.boxes[:, 2:]).T / 2
    order = np.lexsort([x, y, -cells.scores, cells.photo])
    blocks = np.column_stack([cells.photo, x // BLOCK, y // BLOCK]).astype(np.int64) @ [1 << 40, 1 << 20, 1]
    best_of_blocks = order[np.sort(np.unique(blocks[order], return_index=True)[1])]
    is_hint = cells.scores >= HINT_SCORE
    faint = best_of_blocks[~is_hint[best_of_blocks]]
    place_in_photo = np.arange(len(faint)) - np.searchsorted(cells.photo[faint], cells.photo[faint])
    is_hint[faint[place_in_photo < FAINT_HINTS]] = True
    return cells.take(is_hint)


def are_pale(frames: Frames) -> np.ndarray:
    """Which photos have little colour, as when grey, faded or dim. A face of a few pixels shows only by its colour.

    What counts is the colour that does not follow from a pixel's brightness, so a uniform tint such as sepia does not.
    """
    pixels = thumbnails(frames, 32).reshape(len(frames.sizes), -1, 3).astype(np.float32)  # [photos, pixels, 3]
    pixels -= pixels.mean(axis=1, keepdims=True)
    grey = pixels.mean(axis=2, keepdims=True)
    tint = (pixels * grey).sum(axis=1, keepdims=True) / (np.square(grey).sum(axis=1, keepdims=True) + 1)
    return np.median(np.linalg.norm(pixels - grey * tint, axis=2), axis=1) < LEAST_COLOUR
