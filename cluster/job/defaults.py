"""The hooks that few jobs need: how output is stored, and what runs on the driver. See docs/toolkit.md."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.tally import Rejection
from facereduce.cluster.formats.writers import Parquet, SequenceFile
from facereduce.cluster.storage.location import Location


class Output(NamedTuple):
    part_format: Parquet | SequenceFile = Parquet()
    private: bool = False  # readable by its owner only
    schema: pa.Schema = pa.schema({"key": pa.null(), "value": pa.null()})  # of a merged file that has no rows
    sort_column: str | None = None  # orders a merged file, if not the first column
    keeps_order: bool = False  # a merged file is then not sorted: it has the rows as the parts do
    beside_others: bool = False  # the folder of a job that writes files may hold the user's own
    public: bool = False  # that folder holds nothing but those files, and the run's records lie beside it


class WrittenFiles(NamedTuple):
    """By path, the notes that were given to `write_file`."""

    earlier: dict[str, Any]  # of the files that are still there
    edited: set[str]  # among those
    now: dict[str, Any]

    def notes_of_new(self) -> list[Any]:
        return [note for path, note in self.now.items() if path not in self.earlier]


class Spared(NamedTuple):
    """A path at which nothing is written or deleted."""

    reason: str
    is_set_aside: bool = False  # what is there is moved out of the folder, to the run's records


class Workers(Protocol):
    """What a job may ask, on the driver, of the machines that it is about to run on."""

    options: Options

    @property
    def is_one_machine(self) -> bool: ...

    def gpus(self) -> float:
        """How many there are now. An autoscaler may bring more."""

    def collect(self, job: Any, files: list[InputFile], label: str) -> pa.Table:
        """The output of a map-only job, in memory. Nothing is stored."""


class JobDefaults:
    output_settings = Output()
    writes_files = False  # the output is then a folder of them, with the rows inside its `_facereduce`
    max_workers: int | None = None
    split_bytes: tuple[int, int] = (16 << 10, 32 << 20)  # the least and the most input for one map task
    input_columns: Sequence[str] = ("key", "value", "source")  # of photos, those that `map_batch` uses
    revision: int | str = 1  # if it changes, all is mapped again, where a changed field would be refused

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table | None:
        """Output rows for records that were listed as errors."""
        return None

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """Reshapes sorted rows for a merged file, in a worker that has not run `setup`."""
        return rows

    def begin_at(self, state: Location) -> None:
        """Runs first of all, with the output's `_facereduce`. The job's own files there outlive --overwrite.

        Its folder `cache` is emptied by `--overwrite` and by an edit.
        """

    def continue_from(self, about: dict[str, Any]) -> None:
        """Runs next if the output holds results that are to be kept, with what `describe_run` recorded for them."""

    def prepare_on_driver(self, workers: Workers) -> None:
        """Runs before the job's first task, and not at all if there is none. Fields set here reach the workers."""

    def spare_files(self, files: WrittenFiles) -> dict[str, Spared]:
        """Runs before a job's files are published. Edited ones are spared in any case."""
        return {}

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        """Runs after each run that succeeds, and may look through the result."""

    def describe_run(self) -> dict[str, Any]:
        """JSON to record with the output."""
        return {}
