"""Fetching the very photos that rows were made from, out of the folders, archives or shards that they name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from facereduce import FacereduceError, Photos
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import contents_of
from facereduce.toolkit import (
    InputFile,
    Kind,
    Location,
    Piece,
    Sidecar,
    Tally,
    is_photo,
    numbered,
    photo_digest,
    sniff,
    unprintable,
)

CHANGED = "the photo has changed since the run"
OUT_OF_REACH = "its photo cannot be reached"


class Original(NamedTuple):
    source: str
    image_id: str
    digest: str | None = None
    # Rows of format 1 have no digest. They are judged by these:
    size: tuple[int, int] | None = None
    written: int | None = None  # when the row was, in nanoseconds

    @classmethod
    def of(cls, row: dict[str, Any], written: int | None = None) -> "Original":
        size = (row["width"], row["height"]) if row.get("width") else None
        return cls(row["source"], row["image_id"], row.get("digest"), size, written)


def by_source(originals: Sequence[Original]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, original in enumerate(originals):
        places[original.source].append(place)
    return places


def fetch(originals: Sequence[Original]) -> Iterator[tuple[int, bytes | BadPhoto]]:
    """For each place in the list, in any order: the photo, or why it cannot be had."""
    for source, places in by_source(originals).items():
        left = {place: originals[place] for place in places}
        reason = CHANGED
        try:
            for place, found in _found_in(_file_at(source), dict(left)):
                del left[place]
                yield place, found
        except (BadPhoto, FacereduceError) as error:
            reason = str(error)
        except PermissionError:
            reason = "permission to read its file is denied"
        yield from ((place, BadPhoto(reason)) for place in left)


def is_out_of_reach(source: str) -> bool:
    """Whether it cannot be had, and yet may not have been deleted: its folder has no photos, as when unmounted."""
    location = Location.parse(unprintable(source))
    try:
        if location.stat():
            return not location.root and not os.access(location.path, os.R_OK)
        beside = (location.parent / name for name in location.parent.names())
        is_dangling = not location.root and os.path.islink(location.path)
        return is_dangling or not any(_holds_photos(each, location.suffix) for each in beside)
    except OSError:
        return True


def _holds_photos(file: Location, suffix: str) -> bool:
    """By its name, which may end in the `suffix` of a shard or a zip."""
    is_hidden = file.name.startswith((".", "@"))
    return not is_hidden and (
        is_photo(file.name, b"") or file.suffix == suffix or (not file.suffix and file.is_folder())
    )


def sidecars_in_archive(source: str, image_id: str) -> list[Sidecar]:
    read = Photos().sidecar_reader(_file_at(source))
    return next(filter(None, map(read, sorted(possible_keys(image_id), key=len, reverse=True))), [])


def _file_at(source: str) -> InputFile:
    for location in map(Location.parse, dict.fromkeys([source, unprintable(source)])):
        if entry := location.stat():
            return InputFile.alone(location, entry)
    raise BadPhoto("its file has been moved or deleted")


def _found_in(file: InputFile, wanted: dict[int, Original]) -> Iterator[tuple[int, bytes | BadPhoto]]:
    if not file.size:
        raise BadPhoto("its file is empty")
    is_loose, by_key = sniff(file) is Kind.OTHER, defaultdict(list)
    for place, original in list(wanted.items()):
        if not original.digest and original.written and file.modified > original.written:
            del wanted[place]
            continue
        for key in [""] if is_loose else possible_keys(original.image_id):
            by_key[key].append(place)
    repeats: Counter[str] = Counter()
    unproven: dict[int, list[tuple[str, bytes]]] = defaultdict(list)
    for key, data in _photos_in(file._replace(wanted=frozenset(by_key))):
        repeats[key] += 1
        places = [place for place in by_key.get("" if is_loose else key.lstrip("/"), ()) if place in wanted]
        for place in places:
            if not wanted[place].digest:
                unproven[place].append((numbered(key, repeats[key]), data))
            elif content := content_with(wanted[place].digest, data):
                del wanted[place]
                yield place, content
        if not wanted:
            return
    for place, candidates in unproven.items():
        yield place, _only_fitting(wanted[place], candidates)


def content_with(digest: str | None, data: bytes) -> bytes | None:
    return next((content for content in contents_of(data) if photo_digest(content) == digest), None)


def _photos_in(file: InputFile) -> Iterator[tuple[str, bytes]]:
    for table in Photos().batches([Piece.whole(file)], Tally()):
        yield from zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True)


def possible_keys(image_id: str) -> set[str]:
    """An id that clashed has more of its path in front, or a number."""
    parts = image_id.split("/")
    keys = {"/".join(parts[start:]).lstrip("/") for start in range(len(parts))}
    return keys | {re.sub(r"#\d+(\.[^./]*)?$", r"\1", key) for key in keys}


def _only_fitting(original: Original, candidates: list[tuple[str, bytes]]) -> bytes | BadPhoto:
    """In format 1, photos of one shard could share an id."""
    exact = [data for name, data in candidates if name == original.image_id and "#" in name]
    longest = max(name.count("/") for name, _ in candidates)
    fitting = set(exact or (data for name, data in candidates if name.count("/") == longest))
    if original.size:
        fitting = {data for data in fitting if _has_size(data, original.size)}
    if len(fitting) > 1:
        return BadPhoto("several photos in its shard have this id: run `faces` again, with --overwrite")
    return fitting.pop() if fitting else BadPhoto(CHANGED)


def _has_size(data: bytes, size: tuple[int, int]) -> bool:
    try:
        return sorted(Photo(data).size) == sorted(size)  # which way up is known only once it is decoded
    except BadPhoto:
        return False
