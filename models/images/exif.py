"""When a photo was taken."""

import re
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

_TIME = re.compile(r"\s*(\d{4})\D(\d\d)\D(\d\d)\D(\d\d):(\d\d):(\d\d)")
_TAGS = ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime


def time_taken(exif: Image.Exif) -> str | None:
    """By the camera's own clock, with no time zone. A clock that was never set writes zeros or blanks."""
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)} if exif else {}
    for tag in _TAGS:
        if numbers := _TIME.match(str(tags.get(tag))):
            with suppress(ValueError):
                return datetime(*map(int, numbers.groups())).isoformat()  # type: ignore[arg-type]
    return None
