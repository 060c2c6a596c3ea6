"""Which face a photo of one person is about."""

import numpy as np

from facereduce.models.core.detections import Detections
from facereduce.models.core.errors import BadPhoto

CLEAR_LEAD = 1.6


def ranked_by_prominence(found: Detections, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of the faces, and in that order their prominence and visible area. Large and central is prominent."""
    if not len(found.boxes):
        raise BadPhoto("no face was found")
    boxes = found.boxes.clip(0, [*size, *size])
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    offsets = (boxes[:, :2] + boxes[:, 2:]) / 2 / size - 0.5
    prominence = areas * np.exp(-np.sum(offsets**2, axis=1) / 0.35**2)
    order = np.argsort(-prominence, kind="stable")
    return order, prominence[order], areas[order]


def most_prominent(found: Detections, size: np.ndarray) -> int:
    return int(ranked_by_prominence(found, size)[0][0])


def clearly_main(found: Detections, size: np.ndarray) -> int:
    order, prominence, areas = ranked_by_prominence(found, size)
    rivalled = len(areas) > 1 and prominence[0] < CLEAR_LEAD * prominence[1]
    if rivalled or np.sum(areas > 0.7 * areas[0]) > 2:  # the middle of a row of people is not the main one
        raise BadPhoto(f"none of its {len(areas)} faces is clearly the main one")
    return int(order[0])
