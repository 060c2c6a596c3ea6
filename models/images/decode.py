"""Photos as people have them, to upright RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.camera_raw import RawPhoto
from facereduce.models.images.exif import time_taken
from facereduce.models.images.jpeg_structure import plain_part, with_its_end
from facereduce.models.images.jpeg_xl import JpegXlPhoto

MAX_PIXELS = 256_000_000
# Pillow would hand some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")
_TOO_LARGE = f"the image is past the limit of {MAX_PIXELS:,} pixels"
_TURN = Image.Transpose
_UPRIGHT = {2: _TURN.FLIP_LEFT_RIGHT, 3: _TURN.ROTATE_180, 4: _TURN.FLIP_TOP_BOTTOM, 5: _TURN.TRANSPOSE}
_UPRIGHT |= {6: _TURN.ROTATE_270, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_90}
SWAPS_SIDES = 5, 6, 7, 8  # the orientations that do


class Photo:
    """Only the header is read until `decode`. Both raise `BadPhoto`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        _prepare_pillow()
        with _failures_as_bad_photo():
            self._beyond_pillow = RawPhoto.of(data) or JpegXlPhoto.of(data)
            image = None if self._beyond_pillow else self._open()
        header = self._beyond_pillow or image
        assert header
        self.size: tuple[int, int] = header.size  # upright once decoded
        self.format = image.format if image else "RAW" if isinstance(header, RawPhoto) else "JXL"
        self.pixels, self.shorter_side = self.size[0] * self.size[1], min(self.size)
        if self.pixels > MAX_PIXELS:
            raise BadPhoto(_TOO_LARGE)
        # Both are known once it is decoded, or after `read_tags`.
        self.orientation = 1  # as in EXIF: how the stored picture is turned upright
        self.taken: str | None = None  # by the camera's clock, in ISO form
        self.is_jpeg = bool(image and image.format in ("JPEG", "MPO"))
        # Reading a small JPEG's header again would add a fifth to its cost. Other decoders hold much memory.
        self._unused = image if self.is_jpeg else None

    def decode(self, reduction: float = 1) -> tuple[Image.Image, int]:
        """The picture and how much smaller it is: a JPEG by 2, 4 or 8, up to `reduction`, and others not at all."""
        image, factor, orientation = self.decode_unturned(reduction)
        return upright_image(image, orientation), factor

    def decode_unturned(self, reduction: float = 1) -> tuple[Image.Image, int, int]:
        """The same, with the EXIF orientation that is still to be applied."""
        with _failures_as_bad_photo():
            if self._beyond_pillow:
                image = as_rgb(self._beyond_pillow.decode())
                self.size = image.size
                self.read_tags()
                return image, 1, 1
            try:
                return self._decode(reduction)
            except OSError:
                if not (self.is_jpeg and (ended := with_its_end(self._data))):
                    raise
                self._data = ended
                return self._decode(reduction)

    def _decode(self, reduction: float) -> tuple[Image.Image, int, int]:
        image, self._unused = self._unused or self._open(), None
        width, height = image.size
        factor = next(each for each in (8, 4, 2, 1) if each == 1 or each <= min(reduction, self.shorter_side))
        if self.is_jpeg and factor > 1:
            image.draft("RGB", (width // factor, height // factor))
        factor = round(width / image.width)
        image.load()
        stored_size, orientation = image.size if factor == 1 else (width, height), self._take_tags(image)
        self.size = stored_size[::-1] if orientation in SWAPS_SIDES else stored_size
        return as_rgb(image), factor, orientation

    def plain_jpeg(self) -> bytes:
        """The file if any decoder can read it, or else nothing. `size` and the tags are then as after `decode`."""
        if data := plain_part(self._data) if self.is_jpeg else b"":
            image = self._unused or self._open()
            self.size = image.size[::-1] if self._take_tags(image) in SWAPS_SIDES else image.size
        return data

    def read_tags(self) -> None:
        with _failures_as_bad_photo():
            if self._beyond_pillow:
                self.orientation, self.taken = self._beyond_pillow.orientation, self._beyond_pillow.taken
            else:
                self._take_tags(self._unused or self._open())

    def _take_tags(self, image: Image.Image) -> int:
        """Gives the orientation that is still to be applied."""
        remaining = 1
        with suppress(Exception):  # broken EXIF data does not spoil the picture
            exif = image.getexif()
            remaining = exif.get(ExifTags.Base.Orientation, 1)
            stated = image.info.get("original_orientation") or remaining  # a HEIC is turned by its decoder
            self.orientation = stated if stated in _UPRIGHT else 1
            self.taken = time_taken(exif)
        return remaining if isinstance(remaining, int) else 1

    def _open(self) -> Image.Image:
        if not self._data:
            raise BadPhoto("the file is empty")
        is_heif = self._data[4:8] == b"ftyp" and b"avi" not in self._data[8:32]
        if is_heif:
            _register_heif()
        return Image.open(io.BytesIO(self._data), formats=(*FORMATS, "HEIF") if is_heif else FORMATS)


def upright_image(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


@contextmanager
def _failures_as_bad_photo() -> Iterator[None]:
    try:
        yield
    except (BadPhoto, MemoryError, ImportError):
        raise
    except UnidentifiedImageError:
        raise BadPhoto("it is not an image in a known format") from None
    except Image.DecompressionBombError:
        raise BadPhoto(_TOO_LARGE) from None
    except Exception as error:  # decoders fail in many ways
        raise BadPhoto(f"the image is damaged: {error}") from None


@cache
def _prepare_pillow() -> None:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice this
    warnings.filterwarnings("ignore", module=r"PIL\.")


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, decode_threads=1)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        levels = np.nan_to_num(np.asarray(image, np.float32))
        top = float(levels.max())
        # Sensors often fill only 10, 12 or 14 of the 16 bits.
        white = 1 if image.mode == "F" and top <= 1 else 2 ** max(8, int(top).bit_length()) - 1
        image = Image.fromarray((levels.clip(0) * (255 / white) + 0.5).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
