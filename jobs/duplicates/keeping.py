"""Which files of one picture a person would keep, and why. A copy is one whose loss costs nothing."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from facereduce.jobs.duplicates.extras import LOSSLESS
from facereduce.jobs.results.sidecars import SidecarFacts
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
MASTERS_SHARE = 0.5  # of the kept file's pixels. A smaller lossless file is an export, and no master.
ORIGINALS_SHARE = 0.9  # of the most pixels in its group. A smaller HEIC is itself an export.


def is_in_a_bin(path: str) -> bool:
    return any(map(_BIN.fullmatch, path.split("/"))) or bool(_TAKEOUT_BIN.search(path))


class Merits(NamedTuple):
    """In order of weight. More is better."""

    outside_a_bin: bool
    not_a_link: bool
    not_through_a_link: bool
    raw: bool
    heic: bool
    pixels: int
    upright: bool
    extras: int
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
    "is upright",
    "has {}",
    "has more bytes",
    "is not inside an archive",
    "is not named as a copy",
)


def choose(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """For each, the place of the one that is kept in its stead, or its own, and the reason."""
    most_pixels, extras = max(map(_pixels, rows)), list(map(_extras, rows))
    merits = [_merits(row, len(own), most_pixels) for row, own in zip(rows, extras, strict=True)]

    def what_is_lost(place: int, kept: int) -> str | None:
        # A lossless file may be the master from which a larger one was made. A much smaller one is an export.
        is_export = _pixels(rows[place]) < MASTERS_SHARE * _pixels(rows[kept]) or merits[kept].raw or merits[kept].heic
        if missing := extras[place] - extras[kept] - ({LOSSLESS} if is_export else set()):
            return _kind_of(missing)
        lies_alike = rows[place]["turns"] == rows[kept]["turns"]
        return None if lies_alike or rows[kept]["is_upright"] else "another way up"

    def advantage(kept: int, other: int) -> str:
        ahead = (why for why, own, its in zip(_REASONS, merits[kept], merits[other], strict=True) if own != its)
        return next(ahead, "comes first by name").format(_kind_of(extras[kept] - extras[other]))

    copies: dict[int, list[int]] = {}  # of each that is kept, best first
    for place in sorted(range(len(rows)), key=merits.__getitem__, reverse=True):
        kept = next((each for each in copies if not what_is_lost(place, each)), place)
        copies.setdefault(kept, []).extend([place] * (kept != place))
    verdicts, best = {}, next(iter(copies))
    for kept, own in copies.items():
        name = rows[kept]["image_id"]
        for place in own:
            likeness = "has the same bytes" if rows[place]["digest"] == rows[kept]["digest"] else "is the same picture"
            verdicts[place] = kept, f"it {likeness} as {name}, which {advantage(kept, place)}"
        if kept != best:
            reason = f"it is the same picture as {rows[best]['image_id']}, but has {what_is_lost(kept, best)}"
        elif own:
            reason = (
                f"it is the best of {len(own) + 1}: beside {rows[own[0]]['image_id']}, it {advantage(kept, own[0])}"
            )
        else:
            reason = "the other files of its picture each have something that it lacks"
        verdicts[kept] = kept, reason
    return [verdicts[place] for place in range(len(rows))]


def raw_pairs(sources: list[str], ids: list[str]) -> dict[int, int]:
    """From the place of each half of a pair to the other's. They have one name in one folder."""
    raws = [place for place, id in enumerate(ids) if RAW_SUFFIX.fullmatch(posixpath.splitext(id)[1])]
    by_name = {_without_suffix(sources[place], ids[place]): place for place in raws}
    pairs: dict[int, int] = {}
    for place in sorted(set(range(len(ids))) - set(raws)) if raws else ():
        if (raw := by_name.get(_without_suffix(sources[place], ids[place]))) is not None:
            pairs |= {place: raw, raw: place}
    return pairs


def _without_suffix(source: str, id: str) -> str:
    is_loose = posixpath.basename(source) == posixpath.basename(id)
    return posixpath.splitext(source if is_loose else f"{source}/{id}")[0].lower()


def _extras(row: Row) -> set[str]:
    beside, inside = SidecarFacts.of(row["sidecars"]), row["holds"] or []
    own_date = next((each.partition(": ")[2] for each in inside if each.startswith("the date")), None)
    held = {each for each in inside if not each.startswith("the date")} | set(beside.companions)
    held |= {f"the date: {taken[:10]}"} if (taken := beside.taken(own_date)) else set()
    suffix = posixpath.splitext(row["image_id"])[1].lower()
    return held | ({f"a place in a RAW+JPEG pair: {suffix}"} if row["is_paired"] else set())


def _kind_of(extras: set[str]) -> str:
    return min(extras, default="").partition(":")[0]


def _merits(row: Row, extras: int, most_pixels: int) -> Merits:
    source, name = row["source"], posixpath.basename(row["image_id"])
    path, suffix = f"{source}/{row['image_id']}", posixpath.splitext(name)[1].lower()
    is_local = os.path.isabs(source)
    real = os.path.realpath(source) if is_local else source
    return Merits(
        outside_a_bin=not is_in_a_bin(f"{real}/{path}"),
        not_a_link=not (is_local and os.path.islink(source)),
        not_through_a_link=real == source,
        raw=bool(RAW_SUFFIX.fullmatch(suffix)),
        heic=suffix in _HEIC_SUFFIXES and _pixels(row) >= ORIGINALS_SHARE * most_pixels,
        pixels=_pixels(row),
        upright=bool(row["is_upright"]),
        extras=extras,
        bytes=row["bytes"] or 0,
        loose=posixpath.basename(source) == name,
        plain_name=not _NAMED_AS_A_COPY.search(name),
    )


def _pixels(row: Row) -> int:
    return (row["width"] or 0) * (row["height"] or 0)
