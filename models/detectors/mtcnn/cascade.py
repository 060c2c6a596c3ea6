"""The MTCNN cascade over a batch of photos of any sizes. It keeps facenet-pytorch's arithmetic."""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.devices import upload
from facereduce.models.compute.frames import Frames
from facereduce.models.core.boxes import over_smaller, shifted, squared, suppress
from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.mtcnn.backend import Batch, Level, Networks
from facereduce.models.detectors.mtcnn.networks import CELL, STRIDE

PYRAMID_FACTOR = 0.709
MOST_PADDING = 2  # photos are padded to one size, up to so many times the pixels of all of them
P_NET_LOGIT, LATER_LOGIT = (log(chance / (1 - chance)) for chance in (0.6, 0.7))


class Candidates(NamedTuple):
    photo: Tensor  # [N] index into the batch
    boxes: Tensor  # [N, 4]


class Cascade:
    def __init__(self, networks: Networks, stopwatch: Stopwatch) -> None:
        self._networks, self._stopwatch = networks, stopwatch

    def __call__(self, frames: Frames, min_faces: np.ndarray, everywhere: bool = False) -> Detections:
        """It always looks everywhere."""
        waiting = np.lexsort(frames.sizes.T)
        waiting = waiting[min_faces[waiting] <= frames.sizes[waiting].min(axis=1)]
        room, found = MOST_PADDING * frames.sizes.prod(axis=1).sum(), []
        while len(waiting):
            photos, waiting = np.split(waiting, [_fitting(frames.sizes[waiting], room)])
            found.append(self._detect(frames, photos, min_faces[photos]).renumbered(photos))
        return Detections.joined(found)

    def _detect(self, frames: Frames, photos: np.ndarray, min_faces: np.ndarray) -> Detections:
        levels = [
            level
            for number, (width, height) in enumerate(frames.sizes[photos].tolist())
            for level in pyramid(number, height, width, float(min_faces[number]))
        ]
        if not levels:
            return Detections.joined([])
        sizes = upload(frames.sizes[photos], self._networks.device)
        with self._stopwatch("p-net"):
            batch = self._networks.load(frames, photos)
            candidates = _propose(batch, levels, self._networks.device)
        with self._stopwatch("r-net"):
            candidates = _refine(batch, candidates, sizes)
        with self._stopwatch("o-net"):
            rows = _finish(batch, candidates, sizes).cpu().numpy()
        return Detections(rows[:, 0].astype(np.int64), rows[:, 1:5], rows[:, 5], rows[:, 6:].reshape(-1, 5, 2))


def pyramid(photo: int, height: int, width: int, min_face: float) -> Iterator[Level]:
    scale = CELL / min_face
    side = min(height, width) * scale
    while side >= CELL:
        yield Level(photo, int(height * scale + 1), int(width * scale + 1), scale)
        scale, side = scale * PYRAMID_FACTOR, side * PYRAMID_FACTOR


def _fitting(sizes: np.ndarray, pixels: int) -> int:
    """How many of the first photos, padded to one size, fit in so many pixels. At least one."""
    padded = np.maximum.accumulate(sizes).prod(axis=1)
    return max(1, int(np.sum(padded * np.arange(1, len(sizes) + 1) <= pixels)))


def _propose(batch: Batch, levels: list[Level], device: torch.device) -> Candidates:
    level, place, outputs = batch.scan(levels, P_NET_LOGIT)
    photo = upload(np.array([each.photo for each in levels]), device)[level]
    scale = upload(np.array([each.scale for each in levels], np.float32), device)[level, None]
    boxes = (torch.cat([STRIDE * place + 1, STRIDE * place + CELL], dim=1) / scale).floor()
    kept = suppress(boxes, outputs[:, 0], level, 0.5)
    kept = kept[suppress(boxes[kept], outputs[kept, 0], photo[kept], 0.7)]
    return Candidates(photo[kept], squared(shifted(boxes[kept], outputs[kept, 1:], grow=0)))


def _refine(batch: Batch, candidates: Candidates, sizes: Tensor) -> Candidates:
    photo, boxes, outputs = _accepted(batch, candidates, sizes, side=24)
    kept = suppress(boxes, outputs[:, 0], photo, 0.7)
    return Candidates(photo[kept], squared(shifted(boxes[kept], outputs[kept, 1:5], grow=1)))


def _finish(batch: Batch, candidates: Candidates, sizes: Tensor) -> Tensor:
    """[faces, 16]: photo, box, score and landmarks, joined so that they reach the host in one copy."""
    photo, boxes, outputs = _accepted(batch, candidates, sizes, side=48)
    corner, size = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2] + 1
    landmarks = size * outputs[:, 5:].unflatten(1, (2, 5)).transpose(1, 2) + corner - 1
    boxes = shifted(boxes, outputs[:, 1:5], grow=1)
    faces = torch.cat([photo[:, None], boxes, outputs[:, :1].sigmoid(), landmarks.flatten(1)], dim=1)
    return faces[suppress(boxes, outputs[:, 0], photo, 0.7, over_smaller)]


def _accepted(batch: Batch, candidates: Candidates, sizes: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates that the network for this side takes for faces, and its outputs for them."""
    photo, boxes = candidates
    if not len(boxes):
        return photo, boxes, boxes.new_empty((0, 15))
    limit = sizes[photo]
    start, stop = (boxes[:, :2].long() - 1).clamp_(min=0), torch.minimum(boxes[:, 2:].long(), limit)
    visible = (stop > start).all(dim=1)
    # A box outside its photo is judged on one pixel and then dropped, which spares a sync.
    start = torch.minimum(start, limit - 1)
    outputs = batch.judge(photo, torch.cat([start, torch.maximum(stop, start + 1)], dim=1), side)
    passed = (visible & (outputs[:, 0] > LATER_LOGIT)).nonzero()[:, 0]
    return photo[passed], boxes[passed], outputs[passed]
