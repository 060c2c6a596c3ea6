"""The class that every job derives from."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import pyarrow as pa

from facereduce.cluster.formats.base import Format, InputFile
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.tally import ENGINE_COUNTERS, Rejection, Tally
from facereduce.cluster.formats.values import Pair, pairs_of, table_of
from facereduce.cluster.formats.writers import Parquet, SequenceFile
from facereduce.cluster.options import Options


class Workers(Protocol):
    """What a job may ask, on the driver, of the machines that it is about to run on."""

    options: Options

    @property
    def is_one_machine(self) -> bool: ...

    def gpus(self) -> float:
        """How many there are now. An autoscaler may bring more."""

    def collect(self, job: "Job", files: list[InputFile], label: str, strict: bool = True) -> pa.Table:
        """The output of a map-only job, in memory. Nothing is stored. Unless `strict`, damage is passed over."""


class Job:
    """Define `map`, and `reduce` to gather by key. Each hook has a twin that takes a whole Arrow table.

    In every table the first column is the key. The job's fields travel to each worker once.
    """

    input_format: Format = Records()
    part_format: Parquet | SequenceFile = Parquet()
    num_cpus: float = 1
    num_gpus: float = 0  # for each map task; a fraction shares a card
    max_workers: int | None = None
    num_partitions: int | None = None  # by default it follows the size of the input
    split_bytes: tuple[int, int] = (16 << 10, 32 << 20)  # the least and the most input for one map task
    sort_column: str | None = None  # orders a merged file, if not the first column
    private_output: bool = False  # readable by its owner only
    one_row_per_record: bool = False  # with a `source` column: rows of unchanged files are copied on a rerun

    gpu_index: int | None = None  # set by the engine before `setup`: the CUDA device that this worker was given
    _tally: Tally

    def setup(self) -> None:
        """Runs once in each worker, before its first record. Load models here."""

    def map(self, key: Any, value: Any) -> Iterable[Pair]:
        yield key, value

    def combine(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Shrinks some of a key's values early. It may run any number of times, and must keep the key."""
        return ((key, value) for value in values)

    def reduce(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Sees each key once, with all its values in input order."""
        return ((key, value) for value in values)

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

    def add_seconds(self, stage: str, seconds: float) -> None:
        self._tally.seconds[stage] += seconds

    def reject(self, key: Any, reason: str, source: str | None = None) -> None:
        """Lists one record of the batch as an error. In `map`, raise `BadRecord`."""
        self._tally.reject(key, reason, source)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table | None:
        """Output rows for records that were listed as errors."""
        return None

    def count_rows(self, rows: pa.Table) -> None:
        """Sees all the output of the map, copied rows included, to keep counters."""

    def empty_schema(self) -> pa.Schema:
        """The columns of a merged file that has no rows."""
        return table_of([]).schema

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """Reshapes sorted rows for a merged file, in a worker that has not run `setup`."""
        return rows

    def continue_from(self, about: dict[str, Any]) -> None:
        """Runs first if the output holds results that are to be kept, with what `describe_run` recorded for them."""

    def prepare_on_driver(self, workers: Workers) -> None:
        """Runs before the first map task, and not at all if there is none. Fields set here reach the workers."""

    def fingerprint_fields(self) -> dict[str, Any]:
        """What the results depend on, besides input and code. Results that differ in these are never mixed."""
        return vars(self)

    def describe_run(self) -> dict[str, Any]:
        """JSON to record with the output."""
        return {}


def defines(job: Job, *hooks: str) -> bool:
    return any(getattr(type(job), hook) is not getattr(Job, hook) or hook in vars(job) for hook in hooks)


def is_keyed(job: Job) -> bool:
    return defines(job, "reduce", "reduce_batch", "combine", "combine_batch", "partition")


def _grouped(batch: pa.Table) -> Iterator[tuple[Any, Iterator[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for key, value in pairs_of(batch):
        groups.setdefault(key, []).append(value)
    return ((key, iter(values)) for key, values in groups.items())
