"""A photo with some faces wiped out, as a new file that holds its pixels and nothing else."""

import io
import posixpath

import numpy as np
from PIL import Image

from facereduce.models.images.decode import Photo

MARGIN = 0.3  # of a box on each side, for the hair, the ears and a box that is a little off
CELLS = 3  # along each side. No more of a face is left than these few colours.
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP"}
_QUALITY = {"JPEG": 92, "WEBP": 92, "AVIF": 85, "HEIF": 85}


def redacted(name: str, data: bytes, boxes: np.ndarray, clear: np.ndarray) -> tuple[str, bytes]:
    """The copy's name and bytes: upright, and in the photo's own format. A RAW gives a JPEG, and gains that suffix."""
    decoded, _ = (photo := Photo(data)).decode()
    image = Image.frombytes("RGB", decoded.size, decoded.tobytes())  # which leaves every tag behind
    sizes = boxes[:, 2:] - boxes[:, :2]
    for region in _regions(np.hstack([boxes[:, :2] - MARGIN * sizes, boxes[:, 2:] + MARGIN * sizes]), image):
        cells = (face := image.crop(region)).resize((CELLS, CELLS), Image.Resampling.BOX)
        image.paste(cells.resize(face.size, Image.Resampling.BILINEAR), region)
    if len(clear):  # a neighbour's box may cover a part of such a face, but the margin around it may not
        restored = Image.new("1", image.size)
        for is_clear, some in (1, clear), (0, boxes):
            for region in _regions(some, image):
                restored.paste(is_clear, region)
        image.paste(decoded, mask=restored)
    if photo.format == "JXL":
        from imagecodecs import jpegxl_encode

        return name, bytes(jpegxl_encode(np.asarray(image), distance=1, numthreads=1))
    suffix, own = posixpath.splitext(name)[1].lower(), "JPEG" if photo.format in ("RAW", "MPO") else photo.format
    kind = _FORMATS.get(suffix) or str(own)
    # A colour profile says nothing of the photo, and without it a phone's colours would be dull.
    profile = decoded.info.get("icc_profile") or b""
    options = {"icc_profile": profile} if profile[16:20] == b"RGB " else {}
    image.save(stream := io.BytesIO(), kind, **options, **({"quality": _QUALITY[kind]} if kind in _QUALITY else {}))
    return f"{name}.jpg" if photo.format == "RAW" and suffix not in _FORMATS else name, stream.getvalue()


def _regions(boxes: np.ndarray, image: Image.Image) -> list[tuple[int, int, int, int]]:
    """In whole pixels, and less those that lie outside it."""
    edges = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, image.size * 2).astype(int)
    return [(left, top, right, bottom) for left, top, right, bottom in edges.tolist() if left < right and top < bottom]
