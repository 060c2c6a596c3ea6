"""Jobs that write files, that keep what they make of each photo, or that take a task's rows as a stream."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from facereduce.cluster.formats.format import Piece
from facereduce.cluster.job.defaults import Workers
from facereduce.cluster.job.job import Job


class ExtendedJob(Job):
    _attempt: Any  # set by the engine

    def write_file(self, name: str, data: bytes) -> str:
        """The file appears, whole, once the run has succeeded. Gives its path, which never leads outside the output."""
        return self._attempt.staged_files.write(name, lambda _: data, is_shared=False)

    def update_file(self, name: str, change: Callable[[bytes | None], bytes | None]) -> str | None:
        """The same for a file that may be the user's too: `change` gets what it holds, and gives None to leave it."""
        return self._attempt.staged_files.write(name, change, is_shared=True)

    def try_again_later(self) -> None:
        """Has a rerun do this split again, as when a record was rejected for want of a disk."""
        self._tally.try_again = True

    def add_seconds(self, stage: str, seconds: float) -> None:
        if hasattr(self, "_tally"):  # or it is being used outside a run
            self._tally.seconds[stage] += seconds

    def other_fields(self, *known: str) -> dict[str, Any]:
        """For `fingerprint_fields`: all but the `known` fields and the engine's, so that a subclass's count too."""
        known += ("num_cpus", "num_gpus", "max_workers", "split_bytes", "output_settings", "revision")
        return {name: value for name, value in Job.fingerprint_fields(self).items() if name not in known}


class ScanJob(ExtendedJob):
    """Its costly work depends on a photo's bytes alone, and is done once for each content.

    `scan_batch` does that work, after `setup` and with the job's GPUs. `map_batch` then runs on a CPU, with no `setup`.
    It gets each photo's `input_columns`, its `digest`, and the `scan_columns` that were made of it.
    """

    input_columns: Sequence[str] = ("key", "source")
    scan_columns: Sequence[str]
    rows_hold_scans = False  # the output has `digest` and the `scan_columns`, which then need no file of their own

    def prepare_scan(self, workers: Workers) -> None:
        """Runs on the driver after `prepare_on_driver`, if there is anything to scan."""

    def scan_batch(self, batch: pa.Table) -> pa.Table:
        """From `key`, which is a digest, and `value`. Gives `digest` and the `scan_columns` of all not rejected."""
        raise NotImplementedError


class SplitJob(ExtendedJob):
    """It takes all a task's rows as they come, so no single record can be blamed for a failure."""

    @property
    def attempt(self) -> tuple[str, int, int]:
        """The phase, the task's number in it, and a number that no other attempt at that task has."""
        return self._attempt.commit.phase, self._attempt.commit.number, int(self._attempt.name[-7:], 16)

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Generator[pa.Table, None, None]:
        """In place of `map`: takes a task's whole input, file by file."""
        raise NotImplementedError

    def reduce_partition(self, number: int, rows: Iterator[pa.Table]) -> Generator[pa.Table, None, None]:
        """In place of `reduce_batch`, beside `combine_batch`: takes all a partition's rows, sorted."""
        raise NotImplementedError

    def partition_keys(self, rows: pa.Table) -> pa.Array | None:
        """Text or bytes to hash for each row's partition, if not its key. Equal keys must agree."""
        return None
