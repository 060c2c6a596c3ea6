"""The faces that one look with a detector misses: those that fill the frame, lie on their side, or are dark."""

from collections.abc import Iterable, Iterator
from math import pi, sqrt

import numpy as np
import torch

from facereduce.models.compute.frames import Frames, thumbnails
from facereduce.models.compute.protocols import Detect, Detector
from facereduce.models.core import crop_geometry
from facereduce.models.core.boxes import best_of_views, suppress
from facereduce.models.core.detections import Detections

CLOSE_UP_SIDE = 96  # pixels, of a whole photo and its border
BORDER = 1.5  # the side with the border, over the photo's longer side
LONGEST_CLOSE_UP = 1.8  # one side of the photo over the other
DARK, BRIGHT = 120, 240  # of 255: what nearly all of a dark photo is under, and what that is raised to
FULL_DETAIL_SIDE = 2000  # pixels. Past it, a tilted view has no more of them than its photo.
# Least scores in the further views. A large false find would hide much, and a large face is seldom in doubt.
TILTED_SCORE, LARGE_SCORE, LARGE_SIDE = 0.5, 0.75, 64
UPRIGHT_LEAD = 0.1  # in score, since the usual views give better boxes
# A second exposure's gain and least score: lighter for faces in shadow, and darker for a photo that was brightened.
FOR_SHADOWS, FOR_DARK_PHOTOS = (4.0, 0.5), (0.5, 0.2)


def find_faces(
    detector: Detector, detect: Detect, frames: Frames, min_faces: np.ndarray, turned: bool, everywhere: bool
) -> Detections:
    views = [detect(frames, min_faces, everywhere)]
    for found in _in_turns(detect, frames, min_faces, (1, 2, 3) if turned else (), everywhere):
        views.append(found.take(found.scores >= detector.likely_score))
    # A detector also takes an upside-down face for an upright one, but with less confidence.
    found = best_of_views(views, [view.scores for view in views])
    close_ups = _close_ups(detect, frames, min_faces, np.setdiff1d(np.arange(len(min_faces)), found.photo))
    return Detections.joined([found, close_ups.take(close_ups.scores >= detector.likely_score)])


def levelled(frames: Frames) -> tuple[Frames, np.ndarray]:
    """With the photos that are dark all over made as bright as others, and which those are."""
    brightest = np.quantile(thumbnails(frames, 64).max(axis=3), 0.99, axis=(1, 2)).clip(min=1)
    is_dark = brightest < DARK
    return frames.brightened(np.where(is_dark, BRIGHT / brightest, 1)) if is_dark.any() else frames, is_dark


def with_dark_and_tilted(
    found: Detections, detect: Detect, frames: Frames, min_faces: np.ndarray, was_dark: np.ndarray
) -> Detections:
    """Also the faces that show only in another exposure, or that lie between two quarter turns."""
    gains, least_scores = np.where(was_dark[:, None], FOR_DARK_PHOTOS, FOR_SHADOWS).T
    exposed = detect(frames.brightened(gains), min_faces, True)
    views = [exposed.take(exposed.scores >= least_scores[exposed.photo])]
    for photo, least in enumerate(min_faces):
        views += [view.take(view.scores >= TILTED_SCORE) for view in _tilted(detect, frames, photo, least)]
    more = Detections.joined(views)
    more = more.take((more.sizes.max(axis=1) < LARGE_SIDE) | (more.scores >= LARGE_SCORE))
    boxes, scores, photos = map(torch.from_numpy, (more.boxes, more.scores, more.photo))
    more = more.take(suppress(boxes, scores, photos, 0.3).numpy())
    return best_of_views([found, more], [found.scores + UPRIGHT_LEAD, more.scores])


def _tilted(detect: Detect, frames: Frames, photo: int, min_face: float) -> Iterator[Detections]:
    """At 45°, and each quarter turn from there."""
    size, alone = frames.sizes[photo], np.array([photo])
    reach = size.sum() / sqrt(8)  # half the side of a square that holds the tilted photo
    side = max(1, round(min(2 * reach, max(FULL_DETAIL_SIDE, sqrt(size.prod())))))
    square = crop_geometry.of_boxes(np.hstack([size / 2 - reach, size / 2 + reach])[None])
    window = crop_geometry.rotated(square, np.array([pi / 4]))
    tilted = frames.of_crops(frames.cut(alone, window, side))
    for view in _in_turns(detect, tilted, np.array([min_face]), range(4), everywhere=True):
        yield view.moved(window / [side, side, 1]).renumbered(alone)


def _in_turns(
    detect: Detect, frames: Frames, min_faces: np.ndarray, turns: Iterable[int], everywhere: bool
) -> Iterator[Detections]:
    for quarter_turns in turns:
        found = detect(frames.turned(quarter_turns) if quarter_turns else frames, min_faces, everywhere)
        yield found.moved(_turning_back(frames.sizes, quarter_turns))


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
