"""Noticing pictures inside a file that no reader here opens, such as a TFRecord, an Arrow file or a zip in a tar."""

import io
import lzma
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa

from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.text.lines import compression_of, decompressed

SEARCHED_BYTES = 1 << 20
# Longer than the magic numbers that begin a file, since they are sought everywhere.
_PICTURE = re.compile(
    rb"\xff\xd8\xff(?:[\xe0-\xef]..(?:JFIF|Exif|Adobe|ICC_|Photo|http)|\xdb\0[\x43\x84]|\xfe\0.[ -~]{4})"
    rb"|\x89PNG\r\n\x1a\n|WEBPVP8"
    rb"|ftyp(?:heic|avif)|GIF8[79]a.[\0-\x08]",
    re.S,
)
BASE64_STARTS = "/9j/4AAQSkZJRg", "iVBORw0KGgo"  # of a JPEG and a PNG
_ZIPPED_NAME = re.compile(rb"PK\x03\x04.{22}(?P<length>..)..", re.S)
_OTHER_PICTURES = ".tga", ".pcx", ".ico", ".psd", ".exr", ".dds", ".qoi", ".j2k", ".xcf"
_CLOSED_ARCHIVES = b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07"


def has_picture_inside(data: Any) -> bool:
    return bool(_PICTURE.search(data))


def may_hold_pictures(name: str, start: bytes) -> bool:
    """By a file's name and its first `SEARCHED_BYTES`."""
    if compression := compression_of(start):
        return may_hold_pictures(name.rpartition(".")[0], _expanded(start, compression))
    zipped = (
        start[each.end() : each.end() + int.from_bytes(each["length"], "little")]
        for each in _ZIPPED_NAME.finditer(start)
    )
    return (
        (is_photo(name, start) and not start.startswith(b"\0\5\x16\7"))  # `._a.jpg`, from a Mac, is none
        or name.lower().endswith(_OTHER_PICTURES)
        or has_picture_inside(start)
        or start.startswith((b"SEQ\6", *_CLOSED_ARCHIVES))
        or any(each.encode() in start for each in BASE64_STARTS)
        or any(is_photo(each.decode(errors="replace"), b"") for each in zipped)
    )


def _expanded(start: bytes, compression: str) -> bytes:
    """As much as comes out before the cut."""
    stream, plain = decompressed(io.BytesIO(start), compression), b""
    with suppress(OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid):
        while len(plain) < SEARCHED_BYTES and (more := stream.read(1 << 15)):
            plain += more
    return plain
