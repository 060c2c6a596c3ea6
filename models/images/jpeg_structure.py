"""Changes to a JPEG that leave its compressed picture as it is: taking its tags away, and giving it its end."""

import io
import re
from collections.abc import Iterator
from itertools import pairwise

from PIL import ExifTags, Image, ImageChops

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")  # and not a stuffed byte, a restart or padding
_START_OF_SCAN, _BASELINE, _EXTENDED, _PROGRESSIVE = 0xDA, 0xC0, 0xC1, 0xC2
_JFIF, _EXIF, _PROFILE, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
MOST_LOST_ROWS, MOST_LOST_SHARE = 32, 0.02  # these add up: two rows of blocks, and a share of the height


def without_tags(data: bytes, orientation: int) -> bytes:
    """The same pixels and colour profile. Of all that a JPEG can hold besides, it has only this orientation."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    kept = [b"\xff\xd8", _segment(_EXIF, exif.tobytes()) if orientation > 1 else b""]
    for (kind, segment, start), (*_, following) in pairwise([*_segments(data), (0, b"", len(data) + 2)]):
        if kind == _END[1]:
            break
        if kind == _JFIF and segment.startswith(b"JFIF\0"):
            kept.insert(1, _segment(kind, segment[:12] + bytes(2)))  # less its thumbnail
        elif kind == _START_OF_SCAN:
            kept.append(data[start - 2 : following - 2])
        elif kind < _JFIF or segment.startswith((b"ICC_PROFILE\0", b"Adobe")) and kind in (_PROFILE, _ADOBE):
            kept.append(_segment(kind, segment))
    return b"".join(kept) + _END


def _segment(kind: int, content: bytes) -> bytes:
    return bytes([0xFF, kind]) + (len(content) + 2).to_bytes(2) + content


def with_its_end(data: bytes) -> bytes | None:
    """The file with an end marker, if it lacks no more than its last rows, as some phones and messengers leave it."""
    data = data.rstrip(b"\xff")  # half of a marker
    if not _reaches_last_scan(data):
        return None
    # The picture with two different endings is the same down to where its own data runs out.
    whole, other = (Image.open(io.BytesIO(data + ending), formats=["JPEG"]) for ending in (_END, b"\x5a" * 256 + _END))
    differing = ImageChops.difference(whole, other).getbbox(alpha_only=False)
    lost = whole.height - differing[1] if differing else 0
    return data + _END if lost <= min(whole.height / 4, MOST_LOST_ROWS + MOST_LOST_SHARE * whole.height) else None


def _reaches_last_scan(data: bytes) -> bool:
    """Whether scans have begun for the last bit of every coefficient, which in a progressive file takes many."""
    components, finished = 0, set()
    for kind, segment, start in _segments(data):
        if start + max(2, int.from_bytes(data[start : start + 2])) > len(data):
            return False
        if kind in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            components = segment[5]
        elif kind == _START_OF_SCAN and segment[-1] & 15 == 0:
            coefficients = range(segment[-3], segment[-2] + 1)
            finished |= {(component, number) for component in segment[1:-3:2] for number in coefficients}
    return len(finished) == 64 * components > 0


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker's kind, its segment without the length, and the place after the marker."""
    at = 2
    while marker := _MARKER.search(data, at):
        start = marker.end()
        at = start + max(2, int.from_bytes(data[start : start + 2]))
        yield marker[1][0], data[start + 2 : at], start
