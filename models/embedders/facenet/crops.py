"""Where FaceNet expects a face to be cut from its photo."""

import numpy as np

from facereduce.models.core import crop_geometry
from facereduce.models.core.detections import Detections

SIDE = 160
MARGIN = 32  # pixels of the crop that lie outside the box; on LFW it removes a third of the errors
MOST_TILT = np.radians(15)  # FaceNet copes with less, and landmarks are too noisy to improve on it


def face_windows(faces: Detections, photo_sizes: np.ndarray) -> np.ndarray:
    """Unless a face is tilted, the same pixels as facenet-pytorch's `extract_face`."""
    angles = tilts(faces.landmarks)
    centres = (faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2
    lies_sideways = np.abs(np.sin(angles)) > np.abs(np.cos(angles))
    reach = np.where(lies_sideways[:, None], faces.sizes[:, ::-1], faces.sizes) * SIDE / (SIDE - MARGIN) / 2
    levelled = crop_geometry.rotated(crop_geometry.of_boxes(np.hstack([centres - reach, centres + reach])), angles)
    return np.where(np.abs(angles[:, None, None]) > MOST_TILT, levelled, _upright_windows(faces.boxes, photo_sizes))


def _upright_windows(boxes: np.ndarray, photo_sizes: np.ndarray) -> np.ndarray:
    spare = (boxes[:, 2:] - boxes[:, :2]) * MARGIN / (SIDE - MARGIN) / 2
    start = np.clip(boxes[:, :2] - spare, 0, photo_sizes - 1).astype(int)
    stop = np.clip(boxes[:, 2:] + spare, start + 1, photo_sizes).astype(int)
    return crop_geometry.of_boxes(np.hstack([start, stop]))


def tilts(landmarks: np.ndarray) -> np.ndarray:
    """Clockwise, in radians. A profile has too short a line between its eyes, and counts only its quarter turns."""
    points = landmarks @ np.array([1, 1j])
    across = points[:, 1] - points[:, 0] + points[:, 4] - points[:, 3]
    down = points[:, 3] - points[:, 0] + points[:, 4] - points[:, 1]
    quarter_turns = np.round(np.angle(down * -1j) / (np.pi / 2))
    return np.where(np.abs(across) > 0.6 * np.abs(down), np.angle(across), quarter_turns * np.pi / 2)
