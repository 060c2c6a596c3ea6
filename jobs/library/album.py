"""Copying photos out of a library's folders and archives into one folder."""

import os
import posixpath
import sys
from collections.abc import Sequence
from itertools import count

from facereduce import FacereduceError
from facereduce.jobs.library.folder import holds
from facereduce.jobs.library.wording import plural
from facereduce.jobs.results.fetch import Original, fetch
from facereduce.jobs.store.rows import Place
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.orientation import split_orientation
from facereduce.toolkit import Location, numbered, unprintable

MOST_LISTED = 10


def copy_photos(places: Sequence[Place], folder: Location, library: Location) -> None:
    """Each under its own name, or with a number if another file has that. Nothing is replaced, or copied twice."""
    if holds(library, folder) or folder.stat():
        raise FacereduceError(f"{folder} is a file, or lies in the library. Copy to another folder.")
    folder.make_folder()
    problems = []
    for number, content in fetch([Original(place.source, place.key, place.digest) for place in places]):
        if isinstance(content, BadPhoto):
            problems.append(f"{places[number].path}: {content}")
            continue
        name, data = (
            unprintable(posixpath.basename(places[number].key)).lstrip(".") or "photo",
            split_orientation(content)[0],
        )
        for target in (folder / numbered(name, use) for use in count(1)):
            if not (entry := target.stat()) and (target.root or not os.path.lexists(target.path)):
                target.write(data, durable=False)
                break
            if entry and entry.size == len(data) and target.read() == data:
                break
    print(f"{plural(len(places) - len(problems), 'photo is', 'photos are')} in {folder}", file=sys.stderr)
    if problems:
        said = f"{len(problems):,} could not be copied. Mount their disk, or run `facereduce library update`."
        raise FacereduceError("\n  ".join([said, *problems[:MOST_LISTED]]))
