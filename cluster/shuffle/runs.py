"""Sorting for a job that asks for only a few reducers, who would leave the other cores idle.

Its maps sort each spill, and so leave runs, which a reducer merges as it goes. If there are more than one merge can
take, tasks on every node first merge neighbours into longer ones.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import pyarrow as pa

from facereduce.cluster.job.job import Job
from facereduce.cluster.shuffle.file import read_section
from facereduce.cluster.shuffle.sorting import FAN_IN
from facereduce.cluster.storage.location import Location

FEW_PARTITIONS = 8


class SortedRun(NamedTuple):
    location: Location  # of a shuffle file
    size: int
    spill: int

    def tables(self, section: int) -> Iterator[pa.Table]:
        return read_section(self.location, self.size, section, self.spill)


def sorts_in_maps(job: Job) -> bool:
    return job.num_partitions is not None and job.num_partitions <= FEW_PARTITIONS


def plan_merges(runs: Sequence[SortedRun]) -> list[Sequence[SortedRun]]:
    """Neighbours, so that values stay in input order. None at all if a reducer can merge them itself."""
    step = min(FAN_IN, ceil(len(runs) / FAN_IN))
    return [runs[at : at + step] for at in range(0, len(runs), step)] if step > 1 else []
