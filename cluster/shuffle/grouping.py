"""What the two ways of crossing the shuffle share: `by_objects` and `by_columns`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.values import Pair
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import Job, defines
from facereduce.cluster.shuffle.claims import write_claims
from facereduce.cluster.shuffle.file import SpillWriter

Group = tuple[Any, Iterator[Any]]
MOST_PARTITIONS = 65_536


class Grouping:
    def __init__(self, job: Job, options: Options, partitions: int) -> None:
        self.job, self.options, self.partitions, self.memory = job, options, partitions, options.sort_memory
        self.combines = defines(self.job, "combine", "combine_batch")
        self.columns = ""  # a digest of the schema of the job's own tables, once it has shuffled some

    def own_partitions(self, keys: list[Any], writer: SpillWriter) -> np.ndarray:
        with fatal_hook("partition", self.options):
            chosen = np.array([self.job.partition(key, self.partitions) for key in keys])
        if chosen.dtype.kind not in "iub" or chosen.min() < 0 or chosen.max() >= self.partitions:
            raise FacereduceError(f"partition must return a whole number from 0 to {self.partitions - 1}")
        write_claims(writer, keys, chosen, self.partitions)
        return chosen

    def call_for_each_key(self, hook: str, groups: Iterable[Group]) -> Iterator[Pair]:
        """Calls `combine` or `reduce` for each key, and passes its output on as it comes."""
        call = getattr(self.job, hook)
        for key, values in groups:
            try:
                for new_key, value in call(key, values) or ():  # noqa: UP028 - what is no pair must fail here
                    yield new_key, value
            except Exception:
                with fatal_hook(f"{hook} of key {key!r:.200}", self.options):
                    raise
