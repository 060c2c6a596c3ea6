"""Operations on flat float32 boxes [N, 4], as (x1, y1, x2, y2), from any number of photos at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from facereduce.models.core.detections import Detections

PAIRS_AT_ONCE = 2_000_000
_X_RANGE = 1 << 24  # more than any coordinate's span


def shifted(boxes: Tensor, offsets: Tensor, grow: int) -> Tensor:
    """Applies a network's offsets, which are fractions of each box's size plus `grow`."""
    return boxes + offsets * (boxes[:, 2:] - boxes[:, :2] + grow).repeat(1, 2)


def squared(boxes: Tensor) -> Tensor:
    size = boxes[:, 2:] - boxes[:, :2]
    side = size.amax(dim=1, keepdim=True)
    corner = boxes[:, :2] + size * 0.5 - side * 0.5
    return torch.cat([corner, corner + side], dim=1)


def over_union(first: Tensor, second: Tensor) -> Tensor:
    shared, first_area, second_area = _areas(first, second, grow=0)
    return shared / (first_area + second_area - shared)


def over_smaller(first: Tensor, second: Tensor) -> Tensor:
    shared, first_area, second_area = _areas(first, second, grow=1)
    return shared / torch.minimum(first_area, second_area)


def _areas(first: Tensor, second: Tensor, grow: int) -> tuple[Tensor, Tensor, Tensor]:
    def area(low: Tensor, high: Tensor) -> Tensor:
        size = (high - low + grow).clamp_(min=0)
        return size[:, 0] * size[:, 1]

    shared = area(torch.maximum(first[:, :2], second[:, :2]), torch.minimum(first[:, 2:4], second[:, 2:4]))
    return shared, area(first[:, :2], first[:, 2:4]), area(second[:, :2], second[:, 2:4])


def suppress(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    limit: float,
    overlap: Callable[[Tensor, Tensor], Tensor] = over_union,
) -> Tensor:
    """Greedy non-maximum suppression within each group. Gives the kept indices, best first.

    Groups never meet in floating point, as they do in torchvision's `batched_nms`, so a group's result does
    not depend on the others. Of equal scores the earlier box wins. Columns past the fourth are for `overlap`.
    """
    ranking = scores.argsort(descending=True, stable=True)
    better, worse = _overlapping_pairs(boxes[ranking], groups[ranking], limit, overlap)
    # A box stays if no better box that overlaps it stays. Iterating that rule settles on the greedy result,
    # in as many rounds as the longest chain of overlaps. Testing for the end is a sync, so it is done seldom.
    stays = before = torch.ones_like(ranking)
    while True:
        for _ in range(6):
            before, stays = stays, (torch.zeros_like(stays).index_add_(0, worse, stays[better]) == 0).long()
        if torch.equal(before, stays):
            return ranking[stays.bool()]


def best_of_views(views: list[Detections], ranks: list[np.ndarray]) -> Detections:
    """Joins several views of the same photos. Where two found one face, the find of higher rank stays.

    A find inside a better one is taken for a part of that face. A small face never removes a large one around it.
    """
    found, rank = Detections.joined(views), np.concatenate(ranks)
    counts = [len(view.photo) for view in views]
    if np.count_nonzero(counts) < 2:
        return found

    def is_one_face(first: Tensor, second: Tensor) -> Tensor:
        other_view, ranks_higher, is_larger = (first[:, 4] != second[:, 4]), *(first[:, 5:] > second[:, 5:]).T
        is_part = (over_smaller(first, second) > 0.7) & (ranks_higher == is_larger)
        return other_view & (is_part | (over_union(first, second) > 0.3))

    rows = np.column_stack([found.boxes, np.repeat(range(len(views)), counts), rank, found.sizes.prod(axis=1)])
    kept = suppress(torch.from_numpy(rows), torch.from_numpy(rank), torch.from_numpy(found.photo), 0, is_one_face)
    return found.take(kept.numpy())


def _overlapping_pairs(
    boxes: Tensor, groups: Tensor, limit: float, overlap: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Sweeps each group from left to right, so that only boxes that share some columns are compared."""
    left, order = (groups * _X_RANGE + boxes[:, 0].floor().long()).sort(stable=True)
    right = (groups * _X_RANGE + boxes[:, 2].ceil().long())[order]
    boxes, places = boxes[order], torch.arange(len(boxes), device=boxes.device)
    partners = (torch.searchsorted(left, right, right=True) - places - 1).clamp_(min=0)
    ends = partners.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    found = [places.new_empty((0, 2))]
    for start in range(0, total, PAIRS_AT_ONCE):
        pair = torch.arange(start, min(start + PAIRS_AT_ONCE, total), device=boxes.device)
        first = torch.searchsorted(ends, pair, right=True)
        second = first + ends[first] - pair
        close = overlap(boxes.index_select(0, first), boxes.index_select(0, second)) > limit
        found.append(torch.stack([first, second], dim=1)[close])
    pairs = order[torch.cat(found)]
    return pairs.amin(dim=1), pairs.amax(dim=1)
