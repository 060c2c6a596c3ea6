"""Camera RAW files, developed by LibRaw. Many pass for TIFF files whose picture is only a thumbnail."""

import io
import re
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin

from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.tags import Tags, xmp_within

_OWN_MAGIC = re.compile(rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILM|....ftypcrx |II.{4}HEAPCCDR|FOVb|\0MRM", re.S)
_TIFF_MAGIC = b"II*\0", b"MM\0*"
_SUBFILE_TYPE, _WIDTH, _PHOTOMETRIC, _MAKE, _SUB_IMAGES, _DNG_VERSION = 254, 256, 262, 271, 330, 50706
_ORIENTATION_OF_FLIP = 1, 2, 4, 3, 5, 8, 6, 7
_SENSOR_DATA = 32803, 34892  # as a photometric interpretation


class RawPhoto:
    def __init__(self, data: bytes) -> None:
        self._data = data
        with self._open() as raw:
            self.size: tuple[int, int] = raw.sizes.width, raw.sizes.height
            self.orientation = _ORIENTATION_OF_FLIP[raw.sizes.flip & 7]
            self._moment = raw.other.timestamp

    def tags(self) -> Tags:
        exif = Image.Exif()
        if self._moment and self._moment.year > 1970:
            exif[ExifTags.Base.DateTimeOriginal] = self._moment.isoformat()
        return Tags(exif, xmp_within(self._data))

    @classmethod
    def of(cls, data: bytes) -> "RawPhoto | None":
        """None unless the file is a RAW."""
        if _OWN_MAGIC.match(data):
            return cls(data)
        if not data.startswith(_TIFF_MAGIC):
            return None
        tags = _first_tags(data)
        is_preview = int(tags.get(_SUBFILE_TYPE, 0)) & 1
        if _DNG_VERSION in tags or tags.get(_PHOTOMETRIC) in _SENSOR_DATA or (is_preview and _SUB_IMAGES in tags):
            return cls(data)
        if not (is_preview or _MAKE in tags or _SUB_IMAGES in tags):
            return None
        try:  # a scan or an export may name its camera too
            raw = cls(data)
        except BadPhoto:
            if is_preview:
                raise
            return None
        return raw if raw.size[0] > int(tags.get(_WIDTH, 0)) else None

    def decode(self) -> Image.Image:
        """Upright."""
        with self._open() as raw:
            pixels = raw.postprocess(use_camera_wb=True)
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

    def _open(self) -> Any:
        import rawpy

        try:
            return rawpy.imread(io.BytesIO(self._data))
        except rawpy.LibRawError as error:
            cause = b"".join(each for each in error.args if isinstance(each, bytes)).decode() or error
            raise BadPhoto(f"it is a camera RAW file that LibRaw cannot read: {cause}") from None


def _first_tags(data: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    tags, stream = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    stream.seek(tags.next)
    tags.load(stream)
    return tags
