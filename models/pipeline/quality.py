"""Whether a face holds enough to tell who it is.

Every embedder gives a vector for anything. Those of blurred, upside-down and false faces lie close together, so
strangers would share a name or a group. These checks look at the pixels, and so serve any embedder.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.frames import Frames
from facereduce.models.compute.protocols import Detect, Detector
from facereduce.models.core import crop_geometry
from facereduce.models.core.detections import Detections

LEAST_FACE = 24  # pixels across
SHARPNESS_SIDE = 32  # pixels of the aligned face: as few as the smallest face has, and enough to average out noise
INNER = slice(7, 26), slice(6, 25)  # its rows and columns from the brows to the mouth
# Each direction, as a step (down, across), and its ratio of fine to coarse detail in the median LFW portrait.
USUAL_DETAIL = {(0, 1): 0.33, (1, 0): 0.40, (1, 1): 0.53, (1, -1): 0.53}
# The least share of that which is sharp: on average, and in each direction, since a shaken camera blurs along one.
LEAST_OVERALL, LEAST_BY_DIRECTION = 0.55, (0.42, 0.46, 0.53, 0.53)
COARSE_STEP = 3
SURROUNDINGS_SIDE, SURROUNDINGS = 64, 1.5  # pixels for the face and what is around it, and their width over its crop's


def flaws_in_boxes(detector: Detector, faces: Detections) -> np.ndarray:
    """For each face, why it cannot be recognised, or an empty text. `faces` are in pixels of the full-size photos."""
    found = np.full(len(faces.photo), "", object)
    found[faces.scores < detector.likely_score] = "may not be a face"
    found[faces.sizes.min(axis=1) < LEAST_FACE] = f"is under {LEAST_FACE} pixels wide"
    return found


def flaws_in_pixels(detector: Detector, detect: Detect, frames: Frames, faces: Detections) -> np.ndarray:
    """The same, for the flaws that take a look at the frames."""
    aligned = crop_geometry.five_point(faces.landmarks)
    detail = fine_detail(frames, faces.photo, aligned)
    is_sharp = (detail.mean(axis=1) >= LEAST_OVERALL) & (detail >= LEAST_BY_DIRECTION).all(axis=1)
    found = np.where(is_sharp, "", "is blurred").astype(object)
    if len(left := np.flatnonzero(is_sharp & (faces.scores < detector.sure_score))):
        found[left[~_is_upright(detect, frames, faces.photo[left], aligned[left])]] = "is not upright"
    return found


def fine_detail(frames: Frames, photos: np.ndarray, aligned: np.ndarray) -> np.ndarray:
    """[N, 4] In each direction, fine detail over coarse, so that contrast does not count. It is usually 1."""
    crops = frames.cut(photos, aligned, 2 * SHARPNESS_SIDE)
    grey = F.avg_pool2d(crops.float().mean(dim=3), 2)  # [N, side, side]

    def bends(step: int) -> Tensor:
        """[N, 4] The root mean square, in which edges count and a child's smooth skin does not."""
        shifts = [(step * down, step * across) for down, across in USUAL_DETAIL]
        sides = torch.stack(
            [grey.roll(shift, (1, 2)) + grey.roll((-shift[0], -shift[1]), (1, 2)) for shift in shifts], 1
        )
        return (sides - 2 * grey[:, None])[:, :, *INNER].square().mean(dim=(2, 3)).sqrt()

    ratios = bends(1) / (bends(COARSE_STEP).mean(dim=1, keepdim=True) + 0.5)
    return ratios.cpu().numpy() / list(USUAL_DETAIL.values())


def _is_upright(detect: Detect, frames: Frames, photos: np.ndarray, aligned: np.ndarray) -> np.ndarray:
    """Shows the detector each face in all four turns. It must find the face as it lies, and like no turn better."""
    around = crop_geometry.enlarged(aligned, SURROUNDINGS)
    crops = frames.cut(photos, around, SURROUNDINGS_SIDE)
    turns = frames.of_crops(torch.cat([crops.rot90(quarter_turns, (1, 2)) for quarter_turns in range(4)]))
    found = detect(turns, np.full(4 * len(photos), SURROUNDINGS_SIDE * 0.4))
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    found = found.take(np.abs(centres / SURROUNDINGS_SIDE - 0.5).max(axis=1) < 0.2)  # and not a neighbour
    scores = np.zeros(4 * len(photos))
    np.maximum.at(scores, found.photo, found.scores)
    as_it_lies, *turned = scores.reshape(4, -1)
    return as_it_lies > np.max(turned, axis=0)
