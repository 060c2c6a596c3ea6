"""The hooks that few jobs need: how output is stored, and what runs on the driver."""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, Protocol, cast

import pyarrow as pa

from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.tally import Rejection
from facereduce.cluster.formats.values import table_of
from facereduce.cluster.formats.writers import Parquet, SequenceFile
from facereduce.cluster.job.job import Job
from facereduce.cluster.storage.location import Location


class Workers(Protocol):
    """What a job may ask, on the driver, of the machines that it is about to run on."""

    options: Options

    @property
    def is_one_machine(self) -> bool: ...

    def gpus(self) -> float:
        """How many there are now. An autoscaler may bring more."""

    def collect(self, job: Job, files: list[InputFile], label: str, strict: bool = True) -> pa.Table:
        """The output of a map-only job, in memory. Nothing is stored. Unless `strict`, damage is passed over."""


class ExtendedJob(Job):
    part_format: Parquet | SequenceFile = Parquet()
    max_workers: int | None = None
    split_bytes: tuple[int, int] = (16 << 10, 32 << 20)  # the least and the most input for one map task
    sort_column: str | None = None  # orders a merged file, if not the first column
    keeps_order: bool = False  # a merged file is then not sorted: it has the rows as the parts do
    private_output: bool = False  # readable by its owner only
    one_row_per_record: bool = False  # for photos, with the id first and a `source` column: a rerun copies rows
    uses_source: bool = True  # in what `map_batch` makes of photos; if not, that still holds once they have moved
    revision: int | str = 1  # if it changes, earlier results are done again, where a changed field would be refused
    writes_files: bool = False  # the output is then a folder of them, with the rows inside its `_facereduce`
    writes_beside_others: bool = False  # that folder may hold the user's own files

    _outbox: Any

    def write_file(self, name: str, data: bytes) -> str:
        """The file appears, whole, once its task has won. Gives its path, which never leads outside the output."""
        return self._outbox.write(name, lambda _: data, is_shared=False)

    def update_file(self, name: str, change: Callable[[bytes | None], bytes | None]) -> str | None:
        """The same for a file that may be the user's too: `change` gets what it holds, and gives None to leave it."""
        return self._outbox.write(name, change, is_shared=True)

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Generator[pa.Table, None, None]:
        """In place of `map`: takes a task's whole input, file by file. No single record can be blamed for a failure."""
        raise NotImplementedError

    def reduce_partition(self, number: int, rows: Iterator[pa.Table]) -> Generator[pa.Table, None, None]:
        """In place of `reduce_batch`, beside `combine_batch`: takes all a partition's rows, sorted, as they come."""
        raise NotImplementedError

    def partition_keys(self, rows: pa.Table) -> pa.Array | None:
        """With batch hooks: text or bytes to hash for each row's partition, if not its key. Equal keys must agree."""
        return None

    def try_again_later(self) -> None:
        """Has a rerun do this split again, as when a record was rejected for want of a disk."""
        self._tally.try_again = True

    def add_seconds(self, stage: str, seconds: float) -> None:
        if hasattr(self, "_tally"):  # or it is being used outside a run
            self._tally.seconds[stage] += seconds

    def other_fields(self, *known: str) -> dict[str, Any]:
        """For `fingerprint_fields`: all but the `known` fields and the resources, so that a subclass's count too."""
        known += ("num_cpus", "num_gpus", "max_workers", "split_bytes")
        return {name: value for name, value in Job.fingerprint_fields(self).items() if name not in known}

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

    def begin_at(self, state: Location) -> None:
        """Runs first of all, with the output's `_facereduce`. The job's own files there outlive --overwrite."""

    def continue_from(self, about: dict[str, Any]) -> None:
        """Runs first if the output holds results that are to be kept, with what `describe_run` recorded for them."""

    def prepare_on_driver(self, workers: Workers) -> None:
        """Runs before the first map task, and not at all if there is none. Fields set here reach the workers."""

    def photo_notes(self) -> Mapping[str, str]:
        """By id, whatever else a photo's result depends on. A rerun maps again those whose note has changed."""
        return {}

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        """Runs after each run that succeeds, and may look through the result."""

    def describe_run(self) -> dict[str, Any]:
        """JSON to record with the output."""
        return {}


def extended(job: Job) -> ExtendedJob:
    """Any job as the engine reads it: with the defaults above for whatever it does not define."""
    return cast(ExtendedJob, _WithDefaults(job))


def defines_extended(job: Job, hook: str) -> bool:
    return isinstance(job, ExtendedJob) and getattr(type(job), hook) is not getattr(ExtendedJob, hook)


class _WithDefaults:
    def __init__(self, job: Job) -> None:
        self._job = job

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job if hasattr(self._job, name) else ExtendedJob(), name)
