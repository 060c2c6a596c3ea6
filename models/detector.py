"""The MTCNN cascade over a batch of photos of any sizes. It keeps facenet-pytorch's arithmetic."""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facereduce.models.backend import Backend, Frames, Level
from facereduce.models.boxes import over_smaller, shifted, squared, suppress
from facereduce.models.devices import upload
from facereduce.models.mtcnn import CELL, STRIDE
from facereduce.models.stopwatch import Stopwatch

PYRAMID_FACTOR = 0.709
P_NET_LOGIT, LATER_LOGIT = (log(chance / (1 - chance)) for chance in (0.6, 0.7))


class Detections(NamedTuple):
    """One photo's faces, largest first."""

    boxes: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    landmarks: np.ndarray  # [N, 5, 2] eyes, nose, corners of the mouth


class Candidates(NamedTuple):
    photo: Tensor  # [N] index into the batch
    boxes: Tensor  # [N, 4]


def backend_for(device: torch.device) -> Backend:
    if device.type == "cpu":
        from facereduce.models.cpu.backend import CompiledBackend

        return CompiledBackend()
    from facereduce.models.torch_backend import TorchBackend

    return TorchBackend(device)


class Detector:
    def __init__(self, backend: Backend, stopwatch: Stopwatch | None = None) -> None:
        self.backend = backend
        self.stopwatch = stopwatch or Stopwatch()

    @torch.inference_mode()
    def detect(self, photos: Sequence[np.ndarray], min_faces: Sequence[float]) -> list[Detections]:
        """Finds, in each uint8 photo [height, width, 3], the faces of at least its `min_faces` pixels."""
        waiting = sorted(range(len(photos)), key=lambda number: photos[number].shape)
        found: dict[int, Detections] = {}
        while waiting:
            batch = waiting[: _fitting([photos[number] for number in waiting], self.backend.batch_pixels)]
            try:
                results = self._cascade([photos[n] for n in batch], [min_faces[n] for n in batch])
            except torch.OutOfMemoryError:
                if self.backend.batch_pixels < 100_000:
                    raise
                self.backend.batch_pixels //= 2
                continue
            found.update(zip(batch, results, strict=True))
            del waiting[: len(batch)]
        return [found[number] for number in range(len(photos))]

    def _cascade(self, photos: list[np.ndarray], min_faces: list[float]) -> list[Detections]:
        levels = [
            level
            for number, (photo, min_face) in enumerate(zip(photos, min_faces, strict=True))
            for level in pyramid(number, photo.shape[0], photo.shape[1], min_face)
        ]
        faces = np.empty((0, 16), np.float32)
        if levels:
            sizes = upload(np.array([photo.shape[1::-1] for photo in photos]), self.backend.device)
            with self.stopwatch("p-net"):
                frames = self.backend.load(photos)
                candidates = _propose(frames, levels, self.backend.device)
            with self.stopwatch("r-net"):
                candidates = _refine(frames, candidates, sizes)
            with self.stopwatch("o-net"):
                faces = _finish(frames, candidates, sizes).cpu().numpy()
        areas = np.prod(faces[:, 3:5] - faces[:, 1:3], axis=1)
        faces = faces[np.lexsort([-areas, faces[:, 0]])]
        return [
            Detections(rows[:, 1:5], rows[:, 5], rows[:, 6:].reshape(-1, 5, 2))
            for rows in np.split(faces, np.searchsorted(faces[:, 0], np.arange(1, len(photos))))
        ]


def pyramid(photo: int, height: int, width: int, min_face: float) -> Iterator[Level]:
    scale = CELL / min_face
    side = min(height, width) * scale
    while side >= CELL:
        yield Level(photo, int(height * scale + 1), int(width * scale + 1), scale)
        scale, side = scale * PYRAMID_FACTOR, side * PYRAMID_FACTOR


def _fitting(photos: list[np.ndarray], pixels: int) -> int:
    """How many of the first photos, padded to one size, fit in so many pixels. At least one."""
    padded = np.maximum.accumulate([photo.shape[:2] for photo in photos]).prod(axis=1)
    return max(1, int(np.sum(padded * np.arange(1, len(photos) + 1) <= pixels)))


def _propose(frames: Frames, levels: list[Level], device: torch.device) -> Candidates:
    level, place, outputs = frames.scan(levels, P_NET_LOGIT)
    photo = upload(np.array([each.photo for each in levels]), device)[level]
    scale = upload(np.array([each.scale for each in levels], np.float32), device)[level, None]
    boxes = (torch.cat([STRIDE * place + 1, STRIDE * place + CELL], dim=1) / scale).floor()
    kept = suppress(boxes, outputs[:, 0], level, 0.5)
    kept = kept[suppress(boxes[kept], outputs[kept, 0], photo[kept], 0.7)]
    return Candidates(photo[kept], squared(shifted(boxes[kept], outputs[kept, 1:], grow=0)))


def _refine(frames: Frames, candidates: Candidates, sizes: Tensor) -> Candidates:
    photo, boxes, outputs = _accepted(frames, candidates, sizes, side=24)
    kept = suppress(boxes, outputs[:, 0], photo, 0.7)
    return Candidates(photo[kept], squared(shifted(boxes[kept], outputs[kept, 1:5], grow=1)))


def _finish(frames: Frames, candidates: Candidates, sizes: Tensor) -> Tensor:
    """[faces, 16]: photo, box, score and landmarks, joined so that they reach the host in one copy."""
    photo, boxes, outputs = _accepted(frames, candidates, sizes, side=48)
    corner, size = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2] + 1
    landmarks = size * outputs[:, 5:].unflatten(1, (2, 5)).transpose(1, 2) + corner - 1
    boxes = shifted(boxes, outputs[:, 1:5], grow=1)
    faces = torch.cat([photo[:, None], boxes, outputs[:, :1].sigmoid(), landmarks.flatten(1)], dim=1)
    return faces[suppress(boxes, outputs[:, 0], photo, 0.7, over_smaller)]


def _accepted(frames: Frames, candidates: Candidates, sizes: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates that the network for this side takes for faces, and its outputs for them."""
    photo, boxes = candidates
    if not len(boxes):
        return photo, boxes, boxes.new_empty((0, 15))
    limit = sizes[photo]
    start, stop = (boxes[:, :2].long() - 1).clamp_(min=0), torch.minimum(boxes[:, 2:].long(), limit)
    visible = (stop > start).all(dim=1)
    # A box outside its photo is judged on one pixel and then dropped, which spares a sync.
    start = torch.minimum(start, limit - 1)
    outputs = frames.judge(photo, torch.cat([start, torch.maximum(stop, start + 1)], dim=1), side)
    passed = (visible & (outputs[:, 0] > LATER_LOGIT)).nonzero()[:, 0]
    return photo[passed], boxes[passed], outputs[passed]
