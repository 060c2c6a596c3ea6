"""A JPEG that lacks only its end marker or its last few bytes, as some phones and messengers leave it."""

import io
import re

from PIL import Image, ImageChops

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")  # and not a stuffed byte, a restart or padding
_START_OF_SCAN, _BASELINE, _EXTENDED, _PROGRESSIVE = 0xDA, 0xC0, 0xC1, 0xC2
MOST_LOST_ROWS, MOST_LOST_SHARE = 32, 0.02  # these add up: two rows of blocks, and a share of the height


def with_its_end(data: bytes) -> bytes | None:
    """The file with an end marker, if no more than the last rows of the picture are lost."""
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
    at, components, finished = 2, 0, set()
    while marker := _MARKER.search(data, at):
        at = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        kind, segment = marker[1][0], data[marker.end() + 2 : at]
        if at > len(data):
            return False
        if kind in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            components = segment[5]
        elif kind == _START_OF_SCAN and segment[-1] & 15 == 0:
            coefficients = range(segment[-3], segment[-2] + 1)
            finished |= {(component, number) for component in segment[1:-3:2] for number in coefficients}
    return len(finished) == 64 * components > 0
