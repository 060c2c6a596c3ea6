"""YuNet over photos of any size, for faces of any size.

One pass is good for faces of 10 to about 450 pixels. Larger ones come from further passes at a quarter, a sixteenth
and so on. A large photo is seen in overlapping tiles, so that memory does not follow its size.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.frames import Frames
from facereduce.models.core.boxes import best_of_views, suppress
from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.yunet.network import STRIDES

MOST_OVERLAP = 0.3
LARGEST_FACE = 450  # pixels, in one pass, up to which its box and landmarks are trusted
# A pass sees faces in the skin and hair of a huge one. So a large find that it is not sure of is left to the next pass.
DOUBTFUL_FACE, SURE_OF_LARGE = 256, 0.9
LARGE_FACE = 48  # pixels, in a pass after the first: smaller ones were for the pass before it to find
SMALLEST_FACE = 20  # pixels. A pass is left out if the smallest wanted face keeps as many in the next.
TILE, TILE_MARGIN = 2560, 256
PIXELS_AT_ONCE = 32_000_000


class Network(Protocol):
    canvas_step: int  # the longer sides of canvases are multiples of it

    def __call__(self, frames: Any, tiles: np.ndarray, height: int, width: int) -> list[Tensor]:
        """For tiles [N, 3] (photo, left, top), the outputs [N, rows, columns, 16] of each stride."""


class Span(NamedTuple):
    """A tile along one axis. It answers for the cells from `first` up to `stop`."""

    start: int
    length: int
    first: int
    stop: int


class Output(NamedTuple):
    maps: Tensor  # [tiles, rows, columns, 16]
    stride: int
    tiles: np.ndarray  # [tiles, 7] photo, then x and y of each of: start, first, stop


class Scan:
    def __init__(self, network: Network, stopwatch: Stopwatch, least_score: float) -> None:
        self._network, self._stopwatch, self._least_score = network, stopwatch, least_score

    def __call__(self, frames: Frames, min_faces: np.ndarray) -> Detections:
        with self._stopwatch("detect"):
            passes = list(self._passes(frames, min_faces))
            found = best_of_views([found for found, _ in passes], [_rank(*each) for each in passes])
            return found.take(found.sizes.max(axis=1) >= min_faces[found.photo])

    def _passes(self, frames: Frames, min_faces: np.ndarray) -> Iterator[tuple[Detections, int]]:
        photos, scale = np.arange(len(min_faces)), 1
        while True:
            shorter, longer = frames.sizes.min(axis=1), frames.sizes.max(axis=1)
            least = min_faces[photos] / scale
            goes_on = shorter > 0.75 * LARGEST_FACE
            needed = (least <= longer) & ((least < 4 * SMALLEST_FACE) | ~goes_on)
            found = self._one_pass(frames, np.flatnonzero(needed))
            is_first = (scale == 1) | (least[found.photo] >= SMALLEST_FACE)
            size = found.sizes.max(axis=1)
            is_left_to_next = goes_on[found.photo] & (size >= DOUBTFUL_FACE) & (found.scores < SURE_OF_LARGE)
            found = found.take((is_first | (size >= LARGE_FACE)) & ~is_left_to_next)
            yield found.scaled(np.full(len(photos), scale)).renumbered(photos), scale
            if not len(further := np.flatnonzero(goes_on & (least <= longer))):
                return
            frames, photos, scale = frames.quartered(further), photos[further], 4 * scale

    def _one_pass(self, frames: Frames, photos: np.ndarray) -> Detections:
        by_shape: dict[tuple[int, int], list[tuple[int, ...]]] = defaultdict(list)
        for photo, size in zip(photos.tolist(), frames.sizes[photos].tolist(), strict=True):
            for x, y in product(*(_spans(length, self._network.canvas_step) for length in size)):
                by_shape[y.length, x.length].append((photo, x.start, y.start, x.first, y.first, x.stop, y.stop))
        outputs = []
        for (height, width), rows in by_shape.items():
            most = max(1, PIXELS_AT_ONCE // (height * width))
            for tiles in np.split(np.array(rows), range(most, len(rows), most)):
                maps = self._network(frames, tiles[:, :3], height, width)
                outputs += [Output(each, stride, tiles) for each, stride in zip(maps, STRIDES, strict=True)]
        return _without_overlaps(_candidates(outputs, self._least_score)) if outputs else Detections.joined([])


def _spans(length: int, step: int) -> list[Span]:
    """Of one size, and as few as `TILE` allows."""
    count = max(1, ceil((length - 2 * TILE_MARGIN) / (TILE - 2 * TILE_MARGIN)))
    if count == 1:
        step = step if length > step else STRIDES[-1]
        return [Span(0, ceil(length / step) * step, 0, length + step)]
    shift = ceil((length - 2 * TILE_MARGIN) / count / 128) * 128
    edges = [0, *(number * shift + TILE_MARGIN for number in range(1, count)), length + step]
    return [Span(number * shift, shift + 2 * TILE_MARGIN, *edges[number : number + 2]) for number in range(count)]


def _candidates(outputs: list[Output], least_score: float) -> Detections:
    """The cells that score well enough, as faces. They reach the host in one copy."""
    cells = torch.cat([output.maps.flatten(0, 2) for output in outputs])
    scores = (cells[:, 0].float().sigmoid() * cells[:, 1].float().sigmoid()).sqrt()
    chosen = (scores >= least_score).nonzero()
    # The indices travel as the bits of floats, which cannot count that far.
    columns = [chosen.int().view(torch.float32), scores[chosen], cells[chosen[:, 0], 2:].float()]
    rows = torch.cat(columns, dim=1).cpu().numpy()
    indices, start, found = rows[:, 0].view(np.int32), 0, []
    for maps, stride, tiles in outputs:
        stop = start + maps.shape[:3].numel()
        own = slice(*np.searchsorted(indices, [start, stop]))
        if own.start < own.stop:
            tile, y, x = np.unravel_index(indices[own] - start, maps.shape[:3])
            found.append(_decoded(rows[own, 1:], tiles[tile], np.stack([x, y], axis=1), stride))
        start = stop
    return Detections.joined(found)


def _decoded(rows: np.ndarray, tiles: np.ndarray, cells: np.ndarray, stride: int) -> Detections:
    corner = tiles[:, 1:3] + cells * stride
    is_own = ((corner >= tiles[:, 3:5]) & (corner < tiles[:, 5:7])).all(axis=1)
    corner = corner.astype(np.float32)
    centre, half = corner + rows[:, 1:3] * stride, np.exp(rows[:, 3:5]) * (stride / 2)
    landmarks = corner[:, None] + rows[:, 5:].reshape(-1, 5, 2) * stride
    return Detections(tiles[:, 0], np.hstack([centre - half, centre + half]), rows[:, 0], landmarks).take(is_own)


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
