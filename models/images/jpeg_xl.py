"""JPEG XL. Its decoder cannot be asked for a size alone, and the size must be known before any memory is taken."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.tags import Tags, xmp_within

_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}


class JpegXlPhoto:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size, self.orientation = _header_of(_codestream(data))

    def tags(self) -> Tags:
        """Those in boxes that are not compressed."""
        exif = Image.Exif()
        with suppress(Exception):  # broken EXIF data does not spoil the picture
            box = self._data.index(b"Exif", 0, 1 << 16) + 8
            exif.load(self._data[box + int.from_bytes(self._data[box - 4 : box]) :][: 1 << 16])
        return Tags(exif, xmp_within(self._data))

    @classmethod
    def of(cls, data: bytes) -> "JpegXlPhoto | None":
        return cls(data) if data.startswith((_CODESTREAM, _CONTAINER)) else None

    def later_frames(self) -> Iterator[Image.Image]:
        from imagecodecs import jpegxl_decode

        frames = jpegxl_decode(self._data, numthreads=1)
        is_animation = frames.ndim > 2 and sorted(frames.shape[1:3]) == sorted(self.size) != sorted(frames.shape[:2])
        return map(_in_8_bits, frames[1:] if is_animation or frames.ndim == 4 else ())

    def decode(self) -> Image.Image:
        """Upright, and the first frame of an animation."""
        from imagecodecs import jpegxl_decode

        return _in_8_bits(jpegxl_decode(self._data, index=0, numthreads=1))


def _in_8_bits(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype.kind == "f":
        pixels = (pixels.clip(0, 1) * 255 + 0.5).astype("uint8")
    elif pixels.itemsize == 2:  # of which a sensor may fill only 10, 12 or 14 bits
        pixels = (pixels >> max(0, int(pixels.max()).bit_length() - 8)).astype("uint8")
    return Image.fromarray(pixels)


def _codestream(data: bytes) -> bytes:
    """Its first bytes, which may lie in a box of the container."""
    at = 0
    while not data.startswith(_CODESTREAM, at):
        size, kind = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        size, content = (int.from_bytes(data[at + 8 : at + 16]), at + 16) if size == 1 else (size, at + 8)
        if kind in (b"jxlc", b"jxlp"):
            at = content + 4 * (kind == b"jxlp")  # a partial box begins with its number
            break
        if size < 8:
            raise BadPhoto("the image is damaged: its JPEG XL container holds no picture")
        at += size
    return data[at : at + 16]


def _header_of(codestream: bytes) -> tuple[tuple[int, int], int]:
    """The size and the orientation, from the SizeHeader and the ImageMetadata that follow the signature."""
    bits = int.from_bytes(codestream[2:], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, taken = divmod(bits, 1 << count)
        return taken

    in_eighths = take(1)

    def side() -> int:
        return 8 * (take(5) + 1) if in_eighths else take((9, 13, 18, 30)[take(2)]) + 1

    height = side()
    ratio = _RATIOS.get(take(3))
    width = height * ratio[0] // ratio[1] if ratio else side()
    has_extra_fields = not take(1) and take(1)
    return (width, height), take(3) + 1 if has_extra_fields else 1
