"""Jobs that write files, that keep what they make of each photo, or that take a task's rows as a stream."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import pyarrow as pa

from facereduce.cluster.formats.format import Piece, Sidecar
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.job.defaults import Workers
from facereduce.cluster.job.job import Job
from facereduce.cluster.storage.location import Location


class ExtendedJob(Job):
    _attempt: Any  # set by the engine

    @property
    def files_folder(self) -> Location:
        """In a task: where its files will appear."""
        return self._attempt.workspace.files_folder

    def write_file(self, name: str, data: bytes, note: Any = None) -> str:
        """The file appears, whole, once the run has succeeded. Gives its path, which never leads outside the output.

        The `note` is JSON, and is kept with the record of the file.
        """
        return self._attempt.staged_files.write(name, lambda _: data, is_shared=False, note=note)

    def create_file(self, name: str, note: Any = None) -> AbstractContextManager[BinaryIO]:
        """The same for content that is written bit by bit. The stream cannot seek."""
        return self._attempt.staged_files.create(name, note)

    def update_file(self, name: str, change: Callable[[bytes | None], bytes | None]) -> str | None:
        """The same for a file that may be the user's too: `change` gets what it holds, and gives None to leave it."""
        return self._attempt.staged_files.write(name, change, is_shared=True)

    def stored_key(self, id: str) -> str:
        """In a map of photos: the key that one has in its file. Its id is longer if that clashed."""
        return self._attempt.stored_keys.get(id, id)

    def read_ahead(self, batch: pa.Table) -> None:
        """If a job defines it, it gets each batch before the one before it is mapped. It may start threads on it."""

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
    It gets each photo's `input_columns`, its `digest`, the note on its `sidecars`, and its `scan_columns`.
    """

    input_columns: Sequence[str] = ("key", "source")
    scan_columns: Sequence[str]
    rows_hold_scans = False  # the output has `digest` and the `scan_columns`, which then need no file of their own

    def with_sidecars(self, data: bytes, sidecars: list[Sidecar]) -> tuple[bytes, str | None]:
        """If a job defines it, it runs for each photo that has any, and gives its content and a note."""
        raise NotImplementedError

    def see_input(self, photos: Callable[[], Iterator[tuple[str, str, str]]]) -> None:
        """Runs on the driver before any map. `photos` gives each id, source and digest. It may change `revision`."""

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

    @property
    def tally(self) -> Tally:
        """For a job that reads its files itself, and so keeps the accounts."""
        return self._tally

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Generator[pa.Table, None, None]:
        """In place of `map`: takes a task's whole input, file by file."""
        raise NotImplementedError

    def reduce_partition(self, number: int, rows: Iterator[pa.Table]) -> Generator[pa.Table, None, None]:
        """In place of `reduce_batch`, beside `combine_batch`: takes all a partition's rows, sorted."""
        raise NotImplementedError

    def partition_keys(self, rows: pa.Table) -> pa.Array | None:
        """Text or bytes to hash for each row's partition, if not its key. Equal keys must agree."""
        return None
