"""The faces of a batch of photos, as flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Detections(NamedTuple):
    photo: np.ndarray  # [N] index into the batch
    boxes: np.ndarray  # [N, 4] left, top, right, bottom
    scores: np.ndarray  # [N]
    landmarks: np.ndarray  # [N, 5, 2] eyes, nose, corners of the mouth

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        none = cls(np.empty(0, np.int64), *(np.empty((0, *shape), np.float32) for shape in [(4,), (), (5, 2)]))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    @property
    def sizes(self) -> np.ndarray:
        """[N, 2] width and height"""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    def take(self, chosen: np.ndarray | slice) -> "Detections":
        return Detections(*(column[chosen] for column in self))

    def renumbered(self, photos: np.ndarray) -> "Detections":
        """For a batch in which these photos have other numbers."""
        return self._replace(photo=photos[self.photo])

    def scaled(self, factors: np.ndarray) -> "Detections":
        """By a factor for each photo."""
        factor = factors[self.photo].astype(np.float32)
        return self._replace(boxes=self.boxes * factor[:, None], landmarks=self.landmarks * factor[:, None, None])

    def moved(self, maps: np.ndarray) -> "Detections":
        """Through a map [2, 3] for each photo. A new box lies around the oval that the old one held."""
        axes, shift = maps[self.photo, :, :2].swapaxes(1, 2), maps[self.photo, None, :, 2]
        centres = (self.boxes.reshape(-1, 2, 2) @ axes + shift).mean(axis=1)
        reach = np.linalg.norm(self.sizes[:, :, None] / 2 * axes, axis=1)
        boxes = np.concatenate([centres - reach, centres + reach], axis=1)
        return self._replace(
            boxes=boxes.astype(np.float32), landmarks=(self.landmarks @ axes + shift).astype(np.float32)
        )

    def in_order(self) -> np.ndarray:
        """Indices by photo, and in each photo the largest face first."""
        return np.lexsort([-self.sizes.prod(axis=1), self.photo])
