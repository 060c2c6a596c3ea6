"""Which of a photo's copies a person would keep, and why."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from facereduce.toolkit import RAW_SUFFIX

Row = dict[str, Any]
_BIN = re.compile(
    r"""
    \$recycle\.bin | recycle[rd]                    # Windows
    | \.?trash(es|-\d+)? | \.trashed-.*             # macOS, Linux and Android
    | [.\#@]*recycle([ ._-]?bin)?(_.*)?              # Synology, QNAP, Asustor, Netgear, Unraid and Samba
    | \.?trashbox | network\ trash\ folder          # Buffalo and Western Digital
    | [\#@](recently-)?snapshot | recently\ deleted
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TAKEOUT_BIN = re.compile(r"Google Photos/Bin/")
_NAMED_AS_A_COPY = re.compile(r"\bcopy\b|[ _]?\(\d+\)\.\w+$", re.IGNORECASE)
_HEIC_SUFFIXES = ".heic", ".heif", ".hif"
ORIGINALS_SHARE = 0.9  # of the most pixels in its group. A smaller HEIC is itself an export.


class Merits(NamedTuple):
    """In order of weight. More is better."""

    outside_a_bin: bool
    not_a_link: bool
    not_through_a_link: bool
    raw: bool
    heic: bool
    pixels: int
    bytes: int
    loose: bool
    plain_name: bool


_REASONS = (
    "is not in a bin",
    "is not a link",
    "is not reached through a link",
    "is the camera's RAW file",
    "is the HEIC original",
    "has more pixels",
    "has more bytes",
    "is not inside an archive",
    "is not named as a copy",
)


def choose(rows: Sequence[Row]) -> tuple[int, list[str]]:
    """The place of the one to keep, the first among equals, and each row's reason."""
    most_pixels = max(map(_pixels, rows))
    merits = [_merits(row, most_pixels) for row in rows]
    kept, runner_up, *_ = sorted(range(len(rows)), key=merits.__getitem__, reverse=True)

    def advantage_over(other: int) -> str:
        ahead = (why for why, own, its in zip(_REASONS, merits[kept], merits[other], strict=True) if own != its)
        return next(ahead, "comes first by name")

    reasons = [
        f"it {'has the same bytes' if row['digest'] == rows[kept]['digest'] else 'is the same picture'} as "
        f"{rows[kept]['image_id']}, which {advantage_over(place)}"
        for place, row in enumerate(rows)
    ]
    reasons[kept] = (
        f"it is the best of {len(rows)}: beside {rows[runner_up]['image_id']}, it {advantage_over(runner_up)}"
    )
    return kept, reasons


def _merits(row: Row, most_pixels: int) -> Merits:
    source, name = row["source"], posixpath.basename(row["image_id"])
    path, suffix = f"{source}/{row['image_id']}", posixpath.splitext(name)[1].lower()
    is_local = os.path.isabs(source)
    real = os.path.realpath(source) if is_local else source
    return Merits(
        outside_a_bin=not (any(map(_BIN.fullmatch, f"{real}/{path}".split("/"))) or _TAKEOUT_BIN.search(path)),
        not_a_link=not (is_local and os.path.islink(source)),
        not_through_a_link=real == source,
        raw=bool(RAW_SUFFIX.fullmatch(suffix)),
        heic=suffix in _HEIC_SUFFIXES and _pixels(row) >= ORIGINALS_SHARE * most_pixels,
        pixels=_pixels(row),
        bytes=row["bytes"] or 0,
        loose=posixpath.basename(source) == name,
        plain_name=not _NAMED_AS_A_COPY.search(name),
    )


def _pixels(row: Row) -> int:
    return (row["width"] or 0) * (row["height"] or 0)
