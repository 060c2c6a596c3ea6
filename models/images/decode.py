"""Photos as people have them, to upright RGB."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from facereduce.models.core.errors import BadPhoto, DeviceError
from facereduce.models.images.array_image import ArrayImage
from facereduce.models.images.camera_raw import RawPhoto
from facereduce.models.images.jpeg_structure import with_its_end
from facereduce.models.images.jpeg_xl import JpegXlPhoto
from facereduce.models.images.orientation import SWAPS_SIDES, UPRIGHT, between, split_orientation, upright_image
from facereduce.models.images.tags import Tags

MAX_PIXELS = 256_000_000
# Pillow would hand some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")
_TOO_LARGE = f"the image is past the limit of {MAX_PIXELS:,} pixels"
Blank = Callable[[int, int], ArrayImage]  # from a width and a height


class Photo:
    """Only the header is read until `decode`. Both raise `BadPhoto`."""

    def __init__(self, content: bytes) -> None:
        data, self._by_sidecar = split_orientation(content)
        self.data = data
        _prepare_pillow()
        with failures_as_bad_photo():
            self._beyond_pillow = RawPhoto.of(data) or JpegXlPhoto.of(data)
            image = None if self._beyond_pillow else self.open()
        header = self._beyond_pillow or image
        assert header
        self.size: tuple[int, int] = header.size  # upright once decoded
        self.format = image.format if image else "RAW" if isinstance(header, RawPhoto) else "JXL"
        self.pixels, self.shorter_side = self.size[0] * self.size[1], min(self.size)
        if self.pixels > MAX_PIXELS:
            raise BadPhoto(_TOO_LARGE)
        # Both are known once it is decoded, or after `read_tags`.
        self.orientation = 1  # as in EXIF: how the stored picture is turned upright
        self.taken: str | None = None
        self.is_jpeg = bool(image and image.format in ("JPEG", "MPO"))
        # Reading a small JPEG's header again would add a fifth to its cost. Other decoders hold much memory.
        self._unused = image if self.is_jpeg else None

    def decode(self, reduction: float = 1) -> tuple[Image.Image, int]:
        """The picture and how much smaller it is: a JPEG by 2, 4 or 8, up to `reduction`, and others not at all."""
        image, factor, orientation = self.decode_unturned(reduction)
        return upright_image(image, orientation), factor

    def decode_unturned(self, reduction: float = 1, blank: Blank = ArrayImage.blank) -> tuple[Image.Image, int, int]:
        """The same, with the EXIF orientation that is still to be applied. A colour JPEG is written into a `blank`."""
        if not self._by_sidecar:
            return self._decode_as_tagged(reduction, blank)
        self._read_own_tags()
        left = between(self.orientation, self._by_sidecar)
        image, factor, own = self._decode_as_tagged(reduction, blank)
        self.size, self.orientation = self.size[::-1] if left in SWAPS_SIDES else self.size, self._by_sidecar
        return upright_image(image, own), factor, left

    def _decode_as_tagged(self, reduction: float, blank: Blank) -> tuple[Image.Image, int, int]:
        with failures_as_bad_photo():
            if self._beyond_pillow:
                image = as_rgb(self._beyond_pillow.decode())
                self.size = image.size
                self._read_own_tags()
                return image, 1, 1
            try:
                return self._decode(reduction, blank)
            except OSError:
                if not (self.is_jpeg and (ended := with_its_end(self.data))):
                    raise
                self.data = ended
                return self._decode(reduction, blank)

    def _decode(self, reduction: float, blank: Blank) -> tuple[Image.Image, int, int]:
        image, self._unused = self._unused or self.open(), None
        width, height = image.size
        factor = next(each for each in (8, 4, 2, 1) if each == 1 or each <= min(reduction, self.shorter_side))
        if self.is_jpeg and factor > 1:
            image.draft("RGB", (width // factor, height // factor))
        factor = round(width / image.width)
        picture = blank(*image.size) if self.is_jpeg and image.mode == "RGB" else image
        if picture is not image:
            image.im, picture.info = picture.im, image.info
        image.load()
        stored_size, orientation = image.size if factor == 1 else (width, height), self._take_tags(image)
        self.size = stored_size[::-1] if orientation in SWAPS_SIDES else stored_size
        return as_rgb(picture), factor, orientation

    def read_tags(self) -> Tags:
        tags = self._read_own_tags()
        self.orientation = self._by_sidecar or self.orientation
        return tags

    def own_orientation(self) -> int:
        """Without any sidecar's."""
        (alone := Photo(self.data)).read_tags()
        return alone.orientation

    def later_frames(self) -> Iterator[Image.Image]:
        """The other pages of a scan, or frames of an animation. A preview or a gain map is none."""
        with failures_as_bad_photo():
            if isinstance(self._beyond_pillow, JpegXlPhoto):
                yield from self._beyond_pillow.later_frames()
            elif not self._beyond_pillow and self.format != "JPEG":
                first, shape = (image := self.open()).tell(), (image.size, image.mode)
                for frame in ImageSequence.Iterator(image):
                    is_preview = getattr(frame, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & 1
                    if (
                        frame.tell() != first
                        and not is_preview
                        and (not self.is_jpeg or (frame.size, frame.mode) == shape)
                    ):
                        yield frame

    def without_alpha(self) -> bytes:
        """If a part is transparent, the upright picture as it is under that, as a PPM file. Or else nothing."""
        with failures_as_bad_photo():
            if self.is_jpeg or self.format == "RAW":
                return b""
            self.read_tags()
            image = self._beyond_pillow.decode() if self._beyond_pillow else self.open()
            if not image.has_transparency_data or image.convert("RGBA").getchannel("A").getextrema() == (255, 255):
                return b""
            image = upright_image(ImageOps.exif_transpose(image), between(self.own_orientation(), self.orientation))
            image.convert("RGBA").convert("RGB").save(stream := io.BytesIO(), "PPM")
            return stream.getvalue()

    def open_whole(self) -> Image.Image:
        """Like `open`, with the end that a JPEG may lack."""
        if self.is_jpeg and not self.data.endswith(b"\xff\xd9"):
            self.decode(8)
        return self.open()

    def _read_own_tags(self) -> Tags:
        with failures_as_bad_photo():
            if self._beyond_pillow:
                tags, self.orientation = self._beyond_pillow.tags(), self._beyond_pillow.orientation
                self.taken = tags.taken()
                return tags
            self._take_tags(image := self._unused or self.open())
            return Tags.of(image)

    def _take_tags(self, image: Image.Image) -> int:
        """Gives the orientation that is still to be applied."""
        tags, remaining = Tags.of(image), 1
        with suppress(Exception):  # broken EXIF data does not spoil the picture
            remaining = tags.exif.get(ExifTags.Base.Orientation, 1)
            stated = image.info.get("original_orientation") or remaining  # a HEIC is turned by its decoder
            self.orientation = stated if stated in UPRIGHT else 1
        self.taken = tags.taken()
        return remaining if isinstance(remaining, int) else 1

    def open(self) -> Image.Image:
        """As Pillow has it."""
        if not self.data:
            raise BadPhoto("the file is empty")
        is_heif = self.data[4:8] == b"ftyp" and b"avi" not in self.data[8:32]
        if is_heif:
            _register_heif()
        return Image.open(io.BytesIO(self.data), formats=(*FORMATS, "HEIF") if is_heif else FORMATS)


@contextmanager
def failures_as_bad_photo(fault: str = "the image is damaged") -> Iterator[None]:
    try:
        yield
    except (BadPhoto, DeviceError, MemoryError, ImportError):
        raise
    except UnidentifiedImageError:
        raise BadPhoto("it is not an image in a known format") from None
    except Image.DecompressionBombError:
        raise BadPhoto(_TOO_LARGE) from None
    except Exception as error:  # decoders fail in many ways
        raise BadPhoto(f"{fault}: {error}") from None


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
