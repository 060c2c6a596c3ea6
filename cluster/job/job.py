"""The class that every job derives from."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from facereduce.cluster.formats.format import Format
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.tally import ENGINE_COUNTERS, Tally
from facereduce.cluster.formats.values import Pair, pairs_of, table_of
from facereduce.cluster.job.defaults import JobDefaults


class Job(JobDefaults):
    """Define `map`, and `reduce` to gather by key. Each hook has a twin that takes a whole Arrow table.

    In every table the first column is the key. The job's fields travel to each worker once.
    """

    input_format: Format = Records()
    input_formats: Mapping[str, Format] = {}  # by name, for those of a run's named inputs that need another
    num_cpus: float = 1
    num_gpus: float = 0  # for each map task; a fraction shares a card
    batch_size: int | None = None  # records for each `map_batch`; by default, a few megabytes
    num_partitions: int | None = None  # by default it follows the size of the input
    data_files: Sequence[str | os.PathLike[str]] = ()  # that the job reads, so that a change in one is noticed

    gpu_index: int | None = None  # set by the engine before `setup`: the CUDA device that this worker was given
    input_name: str | None = None  # set by the engine before each map task, if the run's inputs have names
    _tally: Tally

    def setup(self) -> None:
        """Runs once in each worker, before its first record. Load models here."""

    def map(self, key: Any, value: Any) -> Iterable[Pair]:
        yield key, value

    def cleanup(self) -> Iterable[Pair] | pa.Table | None:
        """Runs after each map task's last record. A job that has it is set up afresh for every task."""
        return None

    def combine(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Shrinks some of a key's values early. It may run any number of times, and must keep the key."""
        return ((key, value) for value in values)

    def reduce(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Sees each key once, with all its values in input order."""
        return ((key, value) for value in values)

    def secondary_key(self, key: Any, value: Any) -> Any:
        """Define this to have `reduce` get a key's values in the order of what it returns."""
        raise NotImplementedError

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return table_of([pair for record in pairs_of(batch) for pair in self.map(*record) or ()])

    def combine_batch(self, batch: pa.Table) -> pa.Table:
        """Takes rows in input order."""
        return table_of([pair for key, values in _grouped(batch) for pair in self.combine(key, values) or ()])

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        """Takes rows sorted by key, and every row of each key that it has."""
        return table_of([pair for key, values in _grouped(batch) for pair in self.reduce(key, values) or ()])

    def partition(self, key: Any, partitions: int) -> int:
        """Define this to choose a key's part yourself. It must give the same answer in every process."""
        raise NotImplementedError

    def increment(self, counter: str, amount: int = 1) -> None:
        """A name that the engine uses itself gets `job_` in front."""
        self._tally.counters[f"job_{counter}" if counter in ENGINE_COUNTERS else counter] += amount

    def reject(self, key: Any, reason: str, source: str | None = None) -> None:
        """Lists one record of the batch as an error. In `map`, raise `BadRecord`."""
        self._tally.reject_from_job(key, reason, source)

    def fingerprint_fields(self) -> dict[str, Any]:
        """What the results depend on, besides input and code. Results that differ in these are never mixed."""
        state: Any = object.__getstate__(self) or {}
        return (state[0] or {}) | state[1] if isinstance(state, tuple) else dict(state)  # with slots, it is a pair


def defines(job: Job, *hooks: str) -> bool:
    """Whether it has its own form of any of these. Of the classes that have a hook, one is the engine's."""
    owners = ([kind for kind in type(job).__mro__ if hook in vars(kind)] for hook in hooks)
    return any(len(kinds) > 1 for kinds in owners) or any(hook in vars(job) for hook in hooks)


def is_keyed(job: Job) -> bool:
    return defines(job, "reduce", "reduce_batch", "combine", "combine_batch", "partition", "secondary_key")


def lasts_one_task(job: Job) -> bool:
    """What a job gathers for `cleanup` must not reach the next task, nor the next attempt at the same one."""
    return defines(job, "cleanup")


def _grouped(batch: pa.Table) -> Iterator[tuple[Any, Iterator[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for key, value in pairs_of(batch):
        groups.setdefault(key, []).append(value)
    return ((key, iter(values)) for key, values in groups.items())
