"""The faces that one look with a detector misses: those that fill the frame, and those that lie on their side."""

import numpy as np

from facereduce.models.compute.frames import Frames
from facereduce.models.compute.protocols import Detect, Detector
from facereduce.models.core import crop_geometry
from facereduce.models.core.boxes import best_of_views
from facereduce.models.core.detections import Detections

CLOSE_UP_SIDE = 96  # pixels, of a whole photo and its border
BORDER = 1.5  # the side with the border, over the photo's longer side
LONGEST_CLOSE_UP = 1.8  # one side of the photo over the other


def find_faces(
    detector: Detector, detect: Detect, frames: Frames, min_faces: np.ndarray, turned: bool, everywhere: bool
) -> Detections:
    views = [detect(frames, min_faces, everywhere)]
    for quarter_turns in (1, 2, 3) if turned else ():
        found = detect(frames.turned(quarter_turns), min_faces, everywhere)
        found = found.moved(_turning_back(frames.sizes, quarter_turns))
        views.append(found.take(found.scores >= detector.likely_score))
    # A detector also takes an upside-down face for an upright one, but with less confidence.
    found = best_of_views(views, [view.scores for view in views])
    close_ups = _close_ups(detect, frames, min_faces, np.setdiff1d(np.arange(len(min_faces)), found.photo))
    return Detections.joined([found, close_ups.take(close_ups.scores >= detector.likely_score)])


def _turning_back(sizes: np.ndarray, quarter_turns: int) -> np.ndarray:
    """For each photo, the map [2, 3] from its turned form to itself."""
    axes = np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), quarter_turns)
    shifts = sizes * (axes.sum(axis=1) < 0)
    return np.concatenate([np.broadcast_to(axes, (len(sizes), 2, 2)), shifts[:, :, None]], axis=2)


def _close_ups(detect: Detect, frames: Frames, min_faces: np.ndarray, photos: np.ndarray) -> Detections:
    """A second look at photos that showed no face, made small and given a border."""
    shorter, longer = frames.sizes[photos].min(axis=1), frames.sizes[photos].max(axis=1)
    photos = photos[(shorter >= min_faces[photos]) & (longer <= LONGEST_CLOSE_UP * shorter)]
    if not len(photos):
        return Detections.joined([])
    sizes = frames.sizes[photos]
    reach = sizes.max(axis=1, keepdims=True) * BORDER / 2
    bordered = crop_geometry.of_boxes(np.hstack([sizes / 2 - reach, sizes / 2 + reach]))
    small = frames.of_crops(frames.cut(photos, bordered, CLOSE_UP_SIDE))
    found = detect(small, np.full(len(photos), CLOSE_UP_SIDE / BORDER / 2))
    found = found.moved(bordered / [CLOSE_UP_SIDE, CLOSE_UP_SIDE, 1]).renumbered(photos)
    return found.take(found.sizes.max(axis=1) >= min_faces[found.photo])
