"""The embedding of a plain portrait, by YuNet and SFace as published, on ONNX Runtime.

For one photo, importing torch and compiling the pipeline's kernels take ten times as long as this.
"""

from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image

from facereduce.models.core import crop_geometry
from facereduce.models.core.detections import Detections
from facereduce.models.core.errors import BadPhoto
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.embedders.sface import SFace
from facereduce.models.images.decode import Photo
from facereduce.models.pipeline.main_face import clearly_main
from facereduce.models.weights.files import ModelFile

LONGEST_SIDE = 640
FACE_PIXELS = range(48, 400)  # across, at that size, for which one pass is sure
STRIDES = 8, 16, 32


def glance(data: bytes) -> tuple[np.ndarray, int] | None:
    """The main face's embedding, and the number of faces. None if anything is in doubt, for the pipeline to judge."""
    with suppress(BadPhoto):
        image, _ = (photo := Photo(data)).decode(photo.shorter_side / (2 * LONGEST_SIDE))
        (small := image.copy()).thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
        found = _faces_in(small)
        face = found.take(np.array([clearly_main(found, np.array(small.size))]))
        if face.scores[0] >= YuNet.sure_score - 0.05 and int(face.sizes.max()) in FACE_PIXELS:
            window = crop_geometry.five_point(face.landmarks * image.width / small.width)[0]
            (vector,) = _run(SFace.file, np.asarray(crop_geometry.crop(image, window, SFace.side)))[0]
            if (length := np.linalg.norm(vector)) > SFace.least_length:
                return vector / length, len(found.photo)
    return None


def _faces_in(image: Image.Image) -> Detections:
    padded = np.pad(np.asarray(image)[..., ::-1], [(0, -image.height % 32), (0, -image.width % 32), (0, 0)])
    outputs, parts = _run(YuNet.file, padded), []
    for level, stride in enumerate(STRIDES):
        is_face, is_object, boxes, points = (each[0] for each in outputs[level :: len(STRIDES)])  # [cells, ...]
        scores = np.sqrt(is_face * is_object).ravel()
        cells = np.flatnonzero(scores >= YuNet().least_score)
        corners = np.stack(np.divmod(cells, padded.shape[1] // stride)[::-1], axis=1) * stride
        centres, halves = corners + boxes[cells, :2] * stride, np.exp(boxes[cells, 2:]) * stride / 2
        landmarks = corners[:, None] + points[cells].reshape(-1, 5, 2) * stride
        parts.append(Detections(cells * 0, np.hstack([centres - halves, centres + halves]), scores[cells], landmarks))
    found = Detections.joined(parts)
    centres, is_kept = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, np.zeros(len(found.photo), bool)
    for face in np.argsort(-found.scores).tolist():
        better = found.boxes[is_kept]
        is_kept[face] = not ((better[:, :2] < centres[face]) & (centres[face] < better[:, 2:])).all(axis=1).any()
    return found.take(is_kept)


def _run(file: ModelFile, pixels: np.ndarray) -> list[np.ndarray]:
    """On [H, W, 3]."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(file.checked_path()), options, ["CPUExecutionProvider"])
    first, *leftovers = session.get_inputs()  # SFace's file still lists its weights from before they were quantized
    inputs = {each.name: np.zeros(each.shape, np.float32) for each in leftovers}
    return session.run(None, inputs | {first.name: pixels.transpose(2, 0, 1)[None].astype(np.float32)})
