"""Copying photos out of a library's folders and archives into one folder, or a zip."""

import io
import os
import posixpath
import sys
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.library.folder import holds
from facereduce.jobs.library.wording import plural
from facereduce.jobs.results.fetch import fetch
from facereduce.jobs.store.rows import Place
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.orientation import split_orientation
from facereduce.toolkit import Location, numbered, unprintable

MOST_LISTED = 10
MISSING = "missing.txt"
ZIP_EPOCH = "1980-01-01T00:00:00"


def copy_photos(places: Sequence[Place], folder: Location, library: Location) -> None:
    """Each under its own name, or with a number if another file has that. Nothing is replaced, or copied twice."""
    if holds(library, folder) or folder.stat():
        raise FacereduceError(f"{folder} is a file, or lies in the library. Copy to another folder.")
    folder.make_folder()
    problems: list[str] = []
    for _, name, data in _files(places, problems):
        for target in (folder / numbered(unprintable(name), use) for use in count(1)):
            if not (entry := target.stat()) and (target.root or not os.path.lexists(target.path)):
                target.write(data, durable=False)
                break
            if entry and entry.size == len(data) and target.read() == data:
                break
    print(f"{plural(len(places) - len(problems), 'photo is', 'photos are')} in {folder}", file=sys.stderr)
    if problems:
        said = f"{len(problems):,} could not be copied. Mount their disk, or run `facereduce library update`."
        raise FacereduceError("\n  ".join([said, *problems[:MOST_LISTED]]))


def zipped_photos(places: Sequence[Place]) -> Iterator[bytes]:
    """A zip in pieces, so that only one photo is held. Those that cannot be read are listed in its `missing.txt`."""
    problems: list[str] = []
    uses = {MISSING: 1}  # by names in lower case, since many disks take those for the same
    with zipfile.ZipFile(pieces := _Pieces(), "w") as archive:
        for place, name, data in _files(places, problems):
            name = own = name.replace("\\", "_")
            while name.lower() in uses:
                uses[own.lower()] += 1
                name = numbered(own, uses[own.lower()])
            uses[name.lower()] = 1
            archive.writestr(zipfile.ZipInfo(name, _time_in_zip(place)), data)
            yield pieces.take()
        if problems:
            archive.writestr(MISSING, "".join(f"{problem}\n" for problem in problems))
    yield pieces.take()


class _Pieces(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def _time_in_zip(place: Place) -> Any:
    """`taken` may be only a year or a month."""
    taken = max(place.taken or datetime.now().isoformat(), ZIP_EPOCH)
    return datetime.fromisoformat(taken + ZIP_EPOCH[len(taken) :]).timetuple()[:6]


def _files(places: Sequence[Place], problems: list[str]) -> Iterator[tuple[Place, str, bytes]]:
    """Each with a file's name and content. Those that cannot be read are added to `problems`."""
    for number, content in fetch([place.original for place in places]):
        place = places[number]
        if isinstance(content, BadPhoto):
            problems.append(f"{place.path}: {content}")
        else:
            yield place, posixpath.basename(place.key).lstrip(".") or "photo", split_orientation(content)[0]
