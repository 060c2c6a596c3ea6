"""Telling photos from what lies beside them, by name and by their first bytes."""

import posixpath
import re

from facereduce.cluster.formats.hadoop.sequencefile import MAX_BYTES

TOO_LARGE = f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"
RAW_SUFFIX = re.compile(
    r"\.(3fr|arw|cr[23w]|dcr|dng|erf|fff|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)", re.I
)
_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|jxl|mpo|png|gif|bmp|webp|avif|hei[cf]|hif|tiff?|jp2|p[bgp]m)", re.I)
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}|....ftyp(hei[cx]|m[is]f1|avi[fs]|crx )"
    rb"|\0\0\0\x0c(JXL |jP  )|IIR[OS]\x08\0|IIU\0|FUJIFILMCCD-RAW",
    re.S,
)
# Cameras name photos _DSC0001.JPG, so Hadoop's rule against every leading underscore would lose some.
_CLUTTER = re.compile(
    r"\..*|_(SUCCESS|temporary|logs|facereduce|(errors|skipped)\.jsonl|.*\.work)|__MACOSX|@eaDir|.*\.(thm|THM|xmp|XMP)",
    re.S,
)


def is_photo(name: str, head: bytes) -> bool:
    suffix = posixpath.splitext(name)[1]
    return bool(_MAGIC.match(head) or _SUFFIX.fullmatch(suffix) or RAW_SUFFIX.fullmatch(suffix))


def is_clutter(name: str) -> bool:
    return bool(_CLUTTER.fullmatch(name))
