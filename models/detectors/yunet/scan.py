"""YuNet over photos of any size, for faces of any size.

One pass is good for faces of 10 to about 450 pixels. Larger ones come from passes at a quarter, a sixteenth and so on.
Those go first, and the finest pass, which would cost the most, looks only where the one before it saw a hint of a face.
A pale photo's hints come from a pass at half its size. A photo whose hints prove too faint is scanned whole.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.frames import Frames
from facereduce.models.core.boxes import best_of_views, suppress
from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.yunet.hints import (
    FAINT_SCORE,
    LARGEST_HINT,
    are_pale,
    hints_among,
    with_unforeseen_faces,
)
from facereduce.models.detectors.yunet.network import STRIDES
from facereduce.models.detectors.yunet.tiles import Tiles, around, tiles_of, whole

MOST_OVERLAP = 0.3
LARGEST_FACE = 450  # pixels, in one pass, up to which its box and landmarks are trusted
# A pass sees faces in the skin and hair of a huge one. So a large find that it is not sure of is left to the next pass.
DOUBTFUL_FACE, SURE_OF_LARGE = 256, 0.9
# Pixels. A pass leaves smaller faces to the finer one. If the finest is to find smaller ones, hints would miss them.
SMALLEST_FACE = 20
PIXELS_AT_ONCE = 32_000_000


class Network(Protocol):
    def canvas_side(self, length: int) -> int:
        """Of a canvas that is to hold this length."""

    def __call__(self, frames: Any, canvases: np.ndarray) -> list[Tensor]:
        """For each stride, the outputs [cells, 16] of canvases [N, 5], one after another and row by row."""


class Level(NamedTuple):
    """Some of the photos, at a fraction of their size."""

    frames: Frames
    photos: np.ndarray
    scale: int
    min_faces: np.ndarray  # [photos] the smallest wanted face, in this level's pixels
    has_coarser: np.ndarray  # [photos] whether the coarser level has it too


class Scan:
    def __init__(self, network: Network, stopwatch: Stopwatch, least_score: float) -> None:
        self._network, self._stopwatch, self._least_score = network, stopwatch, least_score

    def __call__(self, frames: Frames, min_faces: np.ndarray, everywhere: bool = False) -> Detections:
        with self._stopwatch("detect"):
            views, ranks, coarser = [], [], None
            for level in reversed(list(_levels(frames, min_faces))):
                least_score = self._least_score if level.scale == 1 or everywhere else FAINT_SCORE
                cells = self._cells_of(level, None if everywhere else coarser, least_score)
                faces = _faces_of(level, _without_overlaps(cells.take(cells.scores >= self._least_score)))
                views.append(faces.scaled(np.full(len(level.photos), level.scale)).renumbered(level.photos))
                ranks.append(_rank(views[-1], level.scale))
                coarser = level.frames, cells
            found = best_of_views(views, ranks)
            return found.take(found.sizes.max(axis=1) >= min_faces[found.photo])

    def _cells_of(self, level: Level, coarser: tuple[Frames, Detections] | None, least_score: float) -> Detections:
        """Guided by the `coarser` level's pictures and cells, if those are given."""
        frames, sizes, least = level.frames, level.frames.sizes, level.min_faces
        is_needed = (least <= sizes.max(axis=1)) & ((least < 4 * SMALLEST_FACE) | ~level.has_coarser)
        is_guided = is_needed & level.has_coarser & (least >= SMALLEST_FACE)
        if not coarser or not is_guided.any():
            return self._likely_cells(frames, whole(np.flatnonzero(is_needed), sizes), least_score)
        hints = self._hints(level, is_guided, *coarser)
        regions = np.concatenate([whole(np.flatnonzero(is_needed & ~is_guided), sizes), around(hints, sizes)])
        cells = self._likely_cells(frames, regions, least_score)
        # A region shows a large find without its surroundings, and an ear may then pass for a face.
        is_doubtful = (cells.sizes.max(axis=1) >= LARGEST_HINT) & (cells.scores < SURE_OF_LARGE)
        cells = cells.take(~(is_doubtful & is_guided[cells.photo]))
        is_small_face = (cells.scores >= self._least_score) & (cells.sizes.max(axis=1) < 4 * SMALLEST_FACE)
        again = with_unforeseen_faces(cells.take(is_small_face & is_guided[cells.photo]), hints)
        return Detections.joined([cells, self._likely_cells(frames, whole(again, sizes), least_score)])

    def _hints(self, level: Level, is_guided: np.ndarray, small_frames: Frames, cells: Detections) -> Detections:
        photos, is_pale = np.flatnonzero(level.has_coarser), is_guided.copy()
        is_pale[photos] &= are_pale(small_frames)
        cells = cells.scaled(np.full(len(photos), 4)).renumbered(photos)
        cells = cells.take((is_guided & ~is_pale)[cells.photo])
        if is_pale.any():
            cells = Detections.joined([cells, self._cells_at_half_size(level.frames, np.flatnonzero(is_pale))])
        return hints_among(cells)

    def _cells_at_half_size(self, frames: Frames, photos: np.ndarray) -> Detections:
        halves = frames.reduced(photos, 2)
        cells = self._likely_cells(halves, whole(np.arange(len(photos)), halves.sizes), FAINT_SCORE)
        return cells.scaled(np.full(len(photos), 2)).renumbered(photos)

    def _likely_cells(self, frames: Frames, regions: np.ndarray, least_score: float) -> Detections:
        if not len(regions):
            return Detections.joined([])
        tiles, found = tiles_of(regions, frames.sizes, self._network.canvas_side), []
        batches = tiles.canvases[:, 3:].prod(axis=1).cumsum() // PIXELS_AT_ONCE
        for batch in np.unique(batches):
            some = Tiles(*(column[batches == batch] for column in tiles))
            found.append(_candidates(self._network(frames, some.canvases), some, least_score))
        return Detections.joined(found)


def _levels(frames: Frames, min_faces: np.ndarray) -> Iterator[Level]:
    photos, scale = np.arange(len(min_faces)), 1
    while True:
        least = min_faces[photos] / scale
        has_coarser = (frames.sizes.min(axis=1) > 0.75 * LARGEST_FACE) & (least <= frames.sizes.max(axis=1))
        yield Level(frames, photos, scale, least, has_coarser)
        if not has_coarser.any():
            return
        frames, photos, scale = frames.reduced(np.flatnonzero(has_coarser), 4), photos[has_coarser], 4 * scale


def _faces_of(level: Level, found: Detections) -> Detections:
    """Without those that another level sees better."""
    size = found.sizes.max(axis=1)
    is_left_to_finer = (level.scale > 1) & (size < SMALLEST_FACE)
    is_left_to_coarser = level.has_coarser[found.photo] & (size >= DOUBTFUL_FACE) & (found.scores < SURE_OF_LARGE)
    return found.take(~is_left_to_finer & ~is_left_to_coarser)


def _candidates(outputs: list[Tensor], tiles: Tiles, least_score: float) -> Detections:
    """The cells that score well enough, as faces. They reach the host in one copy."""
    cells = torch.cat(outputs)
    scores = (cells[:, 0].float().sigmoid() * cells[:, 1].float().sigmoid()).sqrt()
    chosen = (scores >= least_score).nonzero()
    # The indices travel as the bits of floats, which cannot count that far.
    columns = [chosen.int().view(torch.float32), scores[chosen], cells[chosen[:, 0], 2:].float()]
    rows = torch.cat(columns, dim=1).cpu().numpy()
    indices, strides = rows[:, 0].view(np.int32), np.array(STRIDES)
    counts = (tiles.canvases[:, 3:].prod(axis=1) // strides[:, None] ** 2).ravel()  # [strides x tiles]
    grid = np.searchsorted(counts.cumsum(), indices, "right")
    output, tile = np.divmod(grid, len(tiles.canvases))
    stride, canvas, own = strides[output, None], tiles.canvases[tile], tiles.own[tile]
    y, x = np.divmod(indices - (counts.cumsum() - counts)[grid], canvas[:, 3] // stride[:, 0])
    corner = canvas[:, 1:3] + np.stack([x, y], axis=1) * stride
    is_own = ((corner >= own[:, :2]) & (corner < own[:, 2:])).all(axis=1)
    found = _decoded(canvas[:, 0], rows[:, 1:], corner.astype(np.float32), stride.astype(np.float32))
    bounds = tiles.bounds[tile]
    is_whole = ((found.boxes[:, :2] >= bounds[:, :2]) & (found.boxes[:, 2:] <= bounds[:, 2:])).all(axis=1)
    return found.take(is_own & is_whole)


def _decoded(photos: np.ndarray, rows: np.ndarray, corner: np.ndarray, stride: np.ndarray) -> Detections:
    centre, half = corner + rows[:, 1:3] * stride, np.exp(rows[:, 3:5]) * (stride / 2)
    landmarks = corner[:, None] + (rows[:, 5:] * stride).reshape(-1, 5, 2)
    return Detections(photos, np.hstack([centre - half, centre + half]), rows[:, 0], landmarks)


def _without_overlaps(found: Detections) -> Detections:
    corner = np.trunc(found.boxes[:, :2])  # in whole pixels, so that the same boxes stay as in OpenCV
    boxes = np.hstack([corner, corner + np.trunc(found.sizes)])
    scores, photo = torch.from_numpy(found.scores), torch.from_numpy(found.photo)
    return found.take(suppress(torch.from_numpy(boxes), scores, photo, MOST_OVERLAP).numpy())


def _rank(found: Detections, scale: int) -> np.ndarray:
    """Of two finds of one face, the finer pass's is better, unless the face was too large for that pass.

    The score counts too, since a pass can take a part of a huge face for a whole one, with less confidence.
    """
    return found.scores - 0.03 * np.log2(scale) - (found.sizes.max(axis=1) / scale > LARGEST_FACE)
