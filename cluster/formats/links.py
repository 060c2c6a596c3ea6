"""One entry for a file that the input reaches by several paths."""

import os
from collections import Counter
from functools import cache

from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.storage.location import Location


def once_each(files: list[InputFile]) -> list[InputFile]:
    """The path without a link is the one that stays. If each has one, the first stays, and reads the real path."""
    if len({file.base for file in files}) <= 1 and not any(file.linked for file in files):
        return files
    real_base = cache(Location.real)

    def real_path(file: InputFile) -> str:
        return os.path.realpath(file.location.path) if file.linked else (real_base(file.base) / file.name).path

    # Resolving the links of a million paths would be slow, and a link has its target's size and time.
    alike = Counter(hash((file.size, file.modified)) for file in files)
    places: dict[str, list[int]] = {}
    for place, file in enumerate(files):
        if not file.base.root and not file.problem and alike[hash((file.size, file.modified))] > 1:
            places.setdefault(real_path(file), []).append(place)
    chosen: list[InputFile | None] = list(files)
    for path, same in places.items():
        if len(same) > 1:
            best = min(same, key=lambda place: (files[place].linked, files[place].location.path != path))
            for place in same:
                chosen[place] = None
            chosen[best] = files[best]._replace(real="" if files[best].location.path == path else path)
    return [file for file in chosen if file]
