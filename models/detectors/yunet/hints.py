"""Which of the cells that YuNet scored in a small picture are worth a closer look."""

from itertools import product

import numpy as np

from facereduce.models.compute.frames import Frames, thumbnails
from facereduce.models.core.detections import Detections

HINT_SCORE = 0.1
# A small face that stands alone scores less than that, but more than the rest of its photo.
FAINT_SCORE, FAINT_HINTS = 0.01, 4
MOST_UNFORESEEN = 0.08  # of the cells that found a photo's small faces
BLOCK = 64  # pixels. The faint hints of a photo lie in different blocks of this side.
LARGEST_HINT = 160  # pixels. A larger face is seen well enough without a finer pass.
LEAST_COLOUR = 5  # of 255. Nine in ten colour photos have more.


def hints_among(cells: Detections) -> Detections:
    """`cells` are in pixels of the finer pass."""
    cells = cells.take(cells.sizes.max(axis=1) < LARGEST_HINT)
    is_hint, blocks = cells.scores >= HINT_SCORE, _blocks_of(cells)
    order = np.lexsort([blocks, -cells.scores, cells.photo])
    best_of_blocks = order[np.sort(np.unique(blocks[order], return_index=True)[1])]
    faint = best_of_blocks[~_are_foreseen(cells.take(best_of_blocks), cells)]
    place_in_photo = np.arange(len(faint)) - np.searchsorted(cells.photo[faint], cells.photo[faint])
    is_hint[faint[place_in_photo < FAINT_HINTS]] = True
    return cells.take(is_hint)


def with_unforeseen_faces(faces: Detections, hints: Detections) -> np.ndarray:
    """The photos in which a good share of the finds had only a faint hint. Four of those may not cover all faces."""
    unforeseen = np.bincount(faces.photo, ~_are_foreseen(faces, hints))
    return np.flatnonzero(unforeseen > MOST_UNFORESEEN * np.bincount(faces.photo))


def _are_foreseen(finds: Detections, hints: Detections) -> np.ndarray:
    """Whether each lies in a block that a clear hint touches."""
    clear = hints.take(hints.scores >= HINT_SCORE)
    touched = [_blocks_of(clear, across, down) for across, down in product((0, 0.5, 1), repeat=2)]
    return np.isin(_blocks_of(finds), touched)


def _blocks_of(finds: Detections, across: float = 0.5, down: float = 0.5) -> np.ndarray:
    """A number for the photo and the block of one point of each box."""
    points = (finds.boxes[:, :2] + finds.sizes * [across, down]).clip(0)
    return np.column_stack([finds.photo, points // BLOCK]).astype(np.int64) @ [1 << 40, 1 << 20, 1]


def are_pale(frames: Frames) -> np.ndarray:
    """Which photos have little colour, as when grey, faded or dim. A face of a few pixels shows only by its colour.

    What counts is the colour that does not follow from a pixel's brightness, so a uniform tint such as sepia does not.
    """
    pixels = thumbnails(frames, 32).reshape(len(frames.sizes), -1, 3).astype(np.float32)  # [photos, pixels, 3]
    pixels -= pixels.mean(axis=1, keepdims=True)
    grey = pixels.mean(axis=2, keepdims=True)
    tint = (pixels * grey).sum(axis=1, keepdims=True) / (np.square(grey).sum(axis=1, keepdims=True) + 1)
    return np.median(np.linalg.norm(pixels - grey * tint, axis=2), axis=1) < LEAST_COLOUR
