"""Many maps' files as one, ordered by partition.

On a store, each reducer's look into each map's file is a few requests: 13 million for 100 GB. A bundle reads each file
once, from start to end, so the reducers have only a few files to look into.
"""

import tempfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from facereduce.cluster.shuffle.file import ShuffleWriter, open_shuffle_file
from facereduce.cluster.storage.location import Location

USUAL_BYTES = 256 << 20  # of a bundle, until there are `USUAL_MOST` of them
USUAL_MOST = 32
MOST_BYTES = 4 << 30  # which a worker holds in a temporary file
SEGMENT_BYTES = 8 << 20
WORTHWHILE = 3  # files for each bundle
File = TypeVar("File", bound=tuple[Location, int])  # with its size


def plan_bundles(files: Sequence[File]) -> list[list[File]]:
    """Runs of neighbours, so that values stay in input order. None at all if there are too few files to gain."""
    offsets = np.cumsum([0, *(size for _, size in files)]).tolist()
    size = min(MOST_BYTES, max(USUAL_BYTES, offsets[-1] // USUAL_MOST + 1))
    runs = groupby(zip(offsets, files, strict=False), lambda placed: placed[0] // size)
    bundles = [[file for _, file in run] for _, run in runs]
    return bundles if len(files) >= WORTHWHILE * len(bundles) else []


def write_bundle(files: Iterable[tuple[Location, int]], writer: ShuffleWriter) -> None:
    with tempfile.TemporaryFile() as held:
        segments = []  # partition, and offset and size in `held`
        for location, size in files:
            with open_shuffle_file(location, size) as reader:
                for partition, _, *segment in reader.index.tolist():
                    segments.append((partition, held.tell(), held.write(reader.read(*segment))))
        for partition, places in groupby(sorted(segments), lambda segment: segment[0]):
            joined = bytearray()
            for _, offset, size in places:
                if len(joined) >= SEGMENT_BYTES:
                    writer.write_segment(partition, joined)
                    joined = bytearray()
                held.seek(offset)
                joined += held.read(size)
            writer.write_segment(partition, joined)
    writer.finish()
