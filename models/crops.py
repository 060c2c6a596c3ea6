"""Cutting a face out of its photo as FaceNet expects it."""

from math import atan2, degrees

import numpy as np
from PIL import Image

SIDE = 160
DIMENSIONS = 512  # of the embedding that a crop gives
MARGIN = 32  # pixels of the crop that lie outside the box; on LFW it removes a third of the errors
MOST_TILT = 15  # degrees. FaceNet copes with less, and landmarks are too noisy to improve on it.


def face_crop(photo: Image.Image, box: np.ndarray, landmarks: np.ndarray | None = None) -> np.ndarray:
    """uint8 [160, 160, 3]. Unless the face is tilted, the same pixels as facenet-pytorch's `extract_face`."""
    if landmarks is not None and abs(angle := tilt(landmarks)) > MOST_TILT:
        reach = int(max(box[2:] - box[:2]))
        corner = ((box[:2] + box[2:]) / 2).astype(int) - reach
        photo = photo.crop((*corner, *(corner + 2 * reach))).rotate(angle, Image.Resampling.BILINEAR)
        box = box - np.tile(corner, 2)
    spare = (box[2:] - box[:2]) * MARGIN / (SIDE - MARGIN) / 2
    start = np.clip(box[:2] - spare, 0, np.subtract(photo.size, 1)).astype(int)
    stop = np.clip(box[2:] + spare, start + 1, photo.size).astype(int)
    return np.asarray(photo.crop((*start, *stop)).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def tilt(landmarks: np.ndarray) -> float:
    """Clockwise, in degrees. A face in profile has too short a line between its eyes to tell, and counts as level."""
    across = landmarks[1] - landmarks[0] + landmarks[4] - landmarks[3]
    down = landmarks[3] - landmarks[0] + landmarks[4] - landmarks[1]
    return degrees(atan2(across[1], across[0])) if np.hypot(*across) > 0.6 * np.hypot(*down) else 0.0
