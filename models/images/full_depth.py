"""A photo's pixels with their own depth and channels, and the way back to a file of its format that has no tags."""

import io
import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo, failures_as_bad_photo
from facereduce.models.images.orientation import between, upright_array

_IDENTITY_MATRIX = re.compile(rb"colrnclx....\0\0", re.DOTALL)  # by which a lossless HEIC or AVIF is known
_LOSSLESS_WEBP = {"lossless": True, "exact": True, "method": 1, "quality": 20}  # the last two are only its effort
_Write = Callable[[np.ndarray, bool], bytes | bytearray]


class Picture(NamedTuple):
    pixels: np.ndarray  # [height, width, channels], upright
    writer: _Write
    has_palette: bool = False

    def write(self, pixels: np.ndarray, must_be_exact: bool) -> bytes:
        """A lossless file is written exactly in any case."""
        with failures_as_bad_photo("no copy can be written in its format"):
            return bytes(
                self.writer(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), must_be_exact)
            )


def read(photo: Photo) -> Picture:
    """After `read_tags`."""
    if photo.format == "RAW":
        image = photo.decode()[0]
        return Picture(np.asarray(image), lambda pixels, _: _saved(Image.fromarray(pixels), "JPEG", quality=92))
    with failures_as_bad_photo():
        reader = _BY_FORMAT.get(str(photo.format), _in_pillow)
        pixels, applied, write, has_palette = reader(photo)
    turned = upright_array(np.atleast_3d(pixels), between(applied, photo.orientation))
    return Picture(turned, write, has_palette)


def is_deep(photo: Photo) -> bool:
    """Whether it has more than 8 bits. After `read_tags`."""
    return read(photo).pixels.itemsize > 1


class _Read(NamedTuple):
    pixels: np.ndarray
    applied: int  # the orientation that the decoder has
    write: _Write
    has_palette: bool = False


def _in_pillow(photo: Photo) -> _Read:
    image = photo.open_whole()
    own = image.getexif().get(ExifTags.Base.Orientation, 1) if photo.format == "TIFF" else 1  # which loading applies
    image.load()
    kind = "JPEG" if photo.is_jpeg else str(photo.format)
    options = {key: image.info[key] for key in ("icc_profile", "transparency") if image.info.get(key) is not None}
    if dpi := image.info.get("dpi"):
        options["dpi"] = dpi
    if isinstance(image, JpegImagePlugin.JpegImageFile):  # its own tables change the other pixels least
        options |= {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
    if kind == "TIFF":
        options["compression"] = "tiff_adobe_deflate"
    is_lossless_webp = kind == "WEBP" and b"VP8L" in _webp_chunks(photo.data)

    def write(pixels: np.ndarray, must_be_exact: bool) -> bytes:
        mode, size = image.mode, pixels.shape[1::-1]
        copy = Image.fromarray(pixels) if mode == "1" else Image.frombytes(mode, size, pixels.tobytes())
        if image.palette and mode in ("P", "PA"):
            copy.putpalette(image.getpalette(None) or [], image.palette.mode)
        webp = _LOSSLESS_WEBP if must_be_exact or is_lossless_webp else {"quality": 92}
        return _saved(copy, kind, **options, **(webp if kind == "WEBP" else {}))

    return _Read(np.asarray(image), own, write, image.mode in ("1", "P", "PA"))


def _png(photo: Photo) -> _Read:
    """Pillow holds colour in 8 bits only."""
    if photo.data[24] != 16:
        return _in_pillow(photo)
    from imagecodecs import png_decode, png_encode

    profile = photo.open().info.get("icc_profile")

    def write(pixels: np.ndarray, _: bool) -> bytes:
        data, chunk = bytes(png_encode(pixels)), b"iCCPprofile\0\0" + zlib.compress(profile or b"")
        with_profile = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) if profile else b""
        return data[:33] + with_profile + data[33:]  # after the signature and the header

    return _Read(png_decode(photo.data), 1, write)


def _tiff(photo: Photo) -> _Read:
    image: Any = photo.open()
    if len(image.getbands()) == 1 or max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [1])) <= 8:
        return _in_pillow(photo)
    from imagecodecs import tiff_decode, tiff_encode

    pixels, tags = tiff_decode(photo.data), image.tag_v2
    options = {
        "photometric": tags[ExifTags.Base.PhotometricInterpretation],
        "iccprofile": image.info.get("icc_profile"),
    }
    options["extrasample"] = next(iter(tags.get(ExifTags.Base.ExtraSamples, ())), None)
    pixels = np.moveaxis(pixels, 0, 2) if tags.get(ExifTags.Base.PlanarConfiguration) == 2 else pixels
    return _Read(
        pixels, 1, lambda pixels, _: tiff_encode(pixels, compression="deflate", planarconfig="contig", **options)
    )


def _heif(photo: Photo) -> _Read:
    import pillow_heif

    file = pillow_heif.open_heif(photo.data, convert_hdr_to_8bit=False)
    colours = {key: file.info[key] for key in ("icc_profile", "nclx_profile") if file.info.get(key)}

    def write(pixels: np.ndarray, must_be_exact: bool) -> bytes:
        copy = pillow_heif.from_bytes(file.mode, pixels.shape[1::-1], pixels.tobytes())
        copy.info.update(colours, bit_depth=file.info["bit_depth"])
        is_exact = must_be_exact or _IDENTITY_MATRIX.search(photo.data, 0, 1 << 16)
        options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0} if is_exact else {"quality": 85}
        # The default takes five times as long, for a file that is as sharp and a sixth smaller.
        copy.save(stream := io.BytesIO(), enc_params={"preset": "ultrafast"}, **options)
        return stream.getvalue()

    return _Read(np.array(file), file.info.get("original_orientation") or photo.own_orientation(), write)


def _avif(photo: Photo) -> _Read:
    from imagecodecs import avif_decode, avif_encode

    flags = photo.data[photo.data.index(b"av1C") + 6]
    depth, profile = 8 + 2 * (flags >> 6 & 1) + 2 * (flags >> 5 & 1), photo.open().info.get("icc_profile")

    def write(pixels: np.ndarray, must_be_exact: bool) -> bytes:
        is_exact = must_be_exact or _IDENTITY_MATRIX.search(photo.data, 0, 1 << 16)
        if is_exact or depth > 8:  # neither of which Pillow writes
            return bytes(avif_encode(pixels, 100 if is_exact else 85, speed=8, bitspersample=depth, numthreads=1))
        return _saved(Image.fromarray(pixels), "AVIF", quality=85, speed=8, icc_profile=profile)

    return _Read(avif_decode(photo.data, index=0) if depth > 8 else np.asarray(photo.open()), 1, write)


def _jpeg_xl(photo: Photo) -> _Read:
    """Always lossless, since its header does not tell whether it was."""
    from imagecodecs import jpegxl_decode, jpegxl_encode

    pixels = jpegxl_decode(photo.data, index=0, numthreads=1)
    return _Read(
        pixels, photo.own_orientation(), lambda new, _: jpegxl_encode(new, lossless=True, effort=3, numthreads=1)
    )


def _jpeg_2000(photo: Photo) -> _Read:
    from imagecodecs import jpeg2k_decode, jpeg2k_encode

    return _Read(jpeg2k_decode(photo.data), 1, lambda pixels, _: jpeg2k_encode(pixels, reversible=True))


def _ppm(photo: Photo) -> _Read:
    image: Any = photo.open()
    if image.mode == "RGB" and isinstance(arguments := image.tile[0].args, tuple) and arguments[-1] > 255:
        raise BadPhoto("a copy would lose its 16 bits. Convert it to PNG or TIFF")
    return _in_pillow(photo)


_BY_FORMAT = {
    "PNG": _png,
    "TIFF": _tiff,
    "HEIF": _heif,
    "AVIF": _avif,
    "JXL": _jpeg_xl,
    "JPEG2000": _jpeg_2000,
    "PPM": _ppm,
}


def _webp_chunks(data: bytes) -> list[bytes]:
    kinds, at = [], 12
    while at < len(data):
        kinds.append(data[at : at + 4])
        at += 8 + (int.from_bytes(data[at + 4 : at + 8], "little") + 1) // 2 * 2
    return kinds


def _saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()
