"""The parts of photos that YuNet is shown. A region is a row of photo, left, top, right and bottom."""

from collections.abc import Callable
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from facereduce.models.core.detections import Detections
from facereduce.models.detectors.yunet.network import STRIDES

GRID = STRIDES[-1]  # a region starts on it, so that its cells are those of the whole photo
HINT_MARGIN = 24  # pixels
EDGE = 4  # pixels
TILE, TILE_MARGIN = 2560, 256


class Tiles(NamedTuple):
    canvases: np.ndarray  # [N, 5] photo, left, top, width, height
    own: np.ndarray  # [N, 4] the box whose cells it answers for, since it may overlap its neighbours
    bounds: np.ndarray  # [N, 4] a face that reaches past them was cut by the edge of the region


class Span(NamedTuple):
    """A tile along one axis. It answers for the cells from `first` up to `stop`."""

    start: int
    length: int
    first: int
    stop: int


def whole(photos: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.column_stack([photos, np.zeros((len(photos), 2), int), sizes[photos]])


def around(hints: Detections, sizes: np.ndarray) -> np.ndarray:
    """Regions that hold every hint with a margin, and do not overlap."""
    if not len(hints.photo):
        return np.empty((0, 5), int)
    limit = sizes[hints.photo]
    low = np.floor((hints.boxes[:, :2] - HINT_MARGIN).clip(0, limit - 1) / GRID).astype(int) * GRID
    high = np.minimum(np.ceil((hints.boxes[:, 2:] + HINT_MARGIN).clip(low + 1) / GRID).astype(int) * GRID, limit)
    # A photo's boxes begin as one group. Groups are cut between columns and between rows until no cut is left.
    groups, count_before = hints.photo, 0
    while (count := len(np.unique(groups))) > count_before:
        count_before = count
        for axis in 0, 1:
            groups = _cut_at_gaps(groups, low[:, axis], high[:, axis])
    order = np.argsort(groups)
    firsts = np.unique(groups[order], return_index=True)[1]
    corners = np.minimum.reduceat(low[order], firsts), np.maximum.reduceat(high[order], firsts)
    return np.column_stack([hints.photo[order[firsts]], *corners])


def _cut_at_gaps(groups: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """New groups, numbered from 0: the stretches of each group that overlap one another."""
    offsets = groups * (stops.max() + 1)  # which lay the groups end to end on one line
    order = np.argsort(offsets + starts)
    reached = np.maximum.accumulate((offsets + stops)[order])
    follows_gap = np.append(False, (offsets + starts)[order][1:] >= reached[:-1])
    return follows_gap.cumsum()[np.argsort(order)]


def tiles_of(regions: np.ndarray, sizes: np.ndarray, canvas_side: Callable[[int], int]) -> Tiles:
    """By shape. A large region is seen in several, so that memory does not follow its size."""
    rows = [
        (photo, x.start, y.start, x.length, y.length, x.first, y.first, x.stop, y.stop, number)
        for number, (photo, left, top, right, bottom) in enumerate(regions.tolist())
        for x, y in product(spans(left, right, canvas_side), spans(top, bottom, canvas_side))
    ]
    table = np.array(sorted(rows, key=lambda row: row[3:5]))
    low = np.where(regions[:, 1:3] > 0, regions[:, 1:3] + EDGE, -np.inf)  # the photo's own edges bound nothing
    high = np.where(regions[:, 3:] < sizes[regions[:, 0]], regions[:, 3:] - EDGE, np.inf)
    return Tiles(table[:, :5], table[:, 5:9], np.hstack([low, high])[table[:, 9]])


def spans(start: int, stop: int, canvas_side: Callable[[int], int]) -> list[Span]:
    """Of one size, and as few as `TILE` allows."""
    inner = stop - start - 2 * TILE_MARGIN
    if (count := ceil(inner / (TILE - 2 * TILE_MARGIN))) <= 1:
        return [Span(start, canvas_side(stop - start), start, stop + GRID)]
    shift = ceil(inner / count / 128) * 128
    starts = range(start, start + count * shift, shift)
    edges = [start, *(each + TILE_MARGIN for each in starts[1:]), stop + GRID]
    return [Span(each, shift + 2 * TILE_MARGIN, *own) for each, own in zip(starts, pairwise(edges), strict=True)]


def on_grid(length: int) -> int:
    """The least side of a canvas that holds this length."""
    return ceil(length / GRID) * GRID
