"""What a photo's tags and its sidecars say of it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from PIL import ExifTags, Image, IptcImagePlugin

from facereduce.models.images.xmp import Xmp, text

XMP_DATES = "exif:DateTimeOriginal", "photoshop:DateCreated"
_TIME = re.compile(r"\s*(\d{4})(?:\D(\d\d)(?:\D(\d\d)(?:\D(\d\d):(\d\d)(?::(\d\d))?)?)?)?(?!\d)")
_ISO_LENGTHS = {1: 4, 2: 7, 3: 10}  # for a year, a month and a day. An old print's date may be no more exact.
_YEARS = range(1826, datetime.now().year + 2)
_UNSET_CLOCKS = {f"{year}-01-01T00:00:00" for year in (1900, 1980, 2000)} | {"1899-12-30T00:00:00"}
_ZERO_IN_ANY_ZONE = re.compile(r"(1970-01-01|1904-01-01|1969-12-31|1903-12-31)T\d\d:(00|30|45):00|1970-01-01")
_PACKET = re.compile(rb"<x:xmpmeta.*?</x:xmpmeta>", re.DOTALL)
_IPTC_DATE, _IPTC_TIME, _IPTC_KEYWORDS, _IPTC_CAPTION = (2, 55), (2, 60), (2, 25), (2, 120)


class Tags(NamedTuple):
    """Those inside a photo."""

    exif: Image.Exif
    xmp: bytes = b""
    iptc: dict[tuple[int, int], bytes | list[bytes]] = {}

    @classmethod
    def of(cls, image: Image.Image) -> "Tags":
        """Broken tags do not spoil a picture."""
        exif, iptc = Image.Exif(), None
        with suppress(Exception):
            exif = image.getexif()
        with suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image)  # type: ignore[arg-type]
        packet = image.info.get("xmp") or b""
        return cls(exif, packet if isinstance(packet, bytes) else b"", iptc or {})

    def taken(self) -> str | None:
        """In ISO form, by the camera's own clock. The time of an edit is never taken for it."""
        return next(filter(None, map(as_time, self._times())), None)

    def keywords(self) -> list[str]:
        """Those outside its XMP."""
        listed = self.iptc.get(_IPTC_KEYWORDS) or []
        words = [each.decode(errors="replace") for each in (listed if isinstance(listed, list) else [listed])]
        with suppress(Exception):
            words += bytes(self.exif[ExifTags.Base.XPKeywords]).decode("utf-16le").rstrip("\0").split(";")
        return [word.strip() for word in words if word.strip()]

    def caption(self) -> str:
        """IPTC's."""
        return caption.decode(errors="replace") if isinstance(caption := self.iptc.get(_IPTC_CAPTION), bytes) else ""

    def has_place(self) -> bool:
        with suppress(Exception):
            return ExifTags.GPS.GPSLatitude in self.exif.get_ifd(ExifTags.IFD.GPSInfo)
        return False

    def _times(self) -> Iterator[object]:
        exif = {}
        with suppress(Exception):
            exif = {**self.exif, **self.exif.get_ifd(ExifTags.IFD.Exif)} if self.exif else {}
        yield exif.get(ExifTags.Base.DateTimeOriginal)
        if self.xmp:
            yield taken_in(Xmp.or_empty(self.xmp))
        if isinstance(day := self.iptc.get(_IPTC_DATE), bytes):
            time = self.iptc.get(_IPTC_TIME)
            digits = (day[:8] + (time[:6] if isinstance(time, bytes) else b"")).decode("latin-1")
            yield ":".join([digits[:4], *re.findall("..", digits[4:])])
        yield exif.get(ExifTags.Base.DateTimeDigitized)


def xmp_within(data: bytes) -> bytes:
    """For a format whose decoder does not give it. A packet is made to be found so."""
    start = data.find(b"<x:xmpmeta")
    return packet[0] if start >= 0 and (packet := _PACKET.match(data, start)) else b""


def taken_in(xmp: Xmp) -> str | None:
    return next(filter(None, (as_time(text(xmp.root, name)) for name in XMP_DATES)), None)


def orientation_in(xmp: Xmp) -> int | None:
    return int(stated) if re.fullmatch("[1-8]", stated := text(xmp.root, "tiff:Orientation")) else None


def taken_in_takeout(metadata: bytes) -> str | None:
    """In UTC, which is all that it has."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, OSError, RecursionError):
        seconds = int(json.loads(metadata)["photoTakenTime"]["timestamp"])
        return as_time(datetime.fromtimestamp(seconds, UTC).isoformat())
    return None


def as_time(value: object) -> str | None:
    """None for what programs write when they have no date."""
    numbers = [int(each) for each in match.groups() if each] if (match := _TIME.match(str(value))) else [0]
    while 0 in numbers[1:3]:  # as IPTC writes a month or a day that is not known
        numbers = numbers[: numbers.index(0, 1)]
    with suppress(ValueError):
        time = datetime(*numbers, *[1] * (3 - len(numbers))).isoformat()[: _ISO_LENGTHS.get(len(numbers))]  # type: ignore[arg-type]
        is_placeholder = time in _UNSET_CLOCKS or _ZERO_IN_ANY_ZONE.fullmatch(time)
        return time if numbers[0] in _YEARS and not is_placeholder else None
    return None
