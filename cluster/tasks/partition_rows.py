"""One partition's rows, on their way from the shuffle files to a reducer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from facereduce.cluster.core.errors import TransientError
from facereduce.cluster.shuffle.file import read_section
from facereduce.cluster.shuffle.runs import SortedRun
from facereduce.cluster.shuffle.sorting import merged
from facereduce.cluster.tasks.attempt import Attempt


class PartitionRows:
    """From `sorted_runs` if there are any, and else from the upstream files. They are read on demand."""

    def __init__(self, attempt: Attempt, sorted_runs: Sequence[SortedRun], usual_rows: int) -> None:
        self._attempt, self._sorted_runs, self._usual_rows = attempt, sorted_runs, usual_rows
        self._rows_done = 0
        self._failure: Exception | None = None
        self._unread: list[Iterator[pa.Table]] = []

    def sources(self, section: int) -> Iterator[Iterator[pa.Table]]:
        if self._sorted_runs:
            return (each.tables(section) for each in self._sorted_runs)
        return (read_section(*file, section) for file in self._attempt.context.upstream)

    def in_order(self, partition: int, sort: Callable[[Iterable[pa.Table]], Iterator[pa.Table]]) -> Iterator[pa.Table]:
        sources = map(self._counted, self.sources(partition))
        if self._sorted_runs:
            self._unread = list(sources)
            tables = merged(self._unread, self._attempt.context.options.sort_memory)
        else:
            tables = sort(chain.from_iterable(sources))
        try:
            for table in tables:
                yield table
                self._rows_done += len(table)
                self._show_progress()
        except Exception as error:
            self._failure = error
            raise

    def raise_any_failure(self) -> None:
        """One of reading surfaces inside the job's `reduce`, which may have caught it."""
        if self._failure:
            raise self._failure

    def read_the_rest(self) -> None:
        """A reducer may stop early, and the driver counts the rows that were read."""
        for _ in chain.from_iterable(self._unread):
            pass

    def _counted(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        try:
            for table in tables:
                self._attempt.commit.shuffled += len(table)
                self._show_progress()
                yield table
        except OSError as error:
            raise TransientError(str(error)) from error

    def _show_progress(self) -> None:
        """Reading counts for half, and reducing for the other."""
        read = self._attempt.commit.shuffled
        self._attempt.heartbeat.share = (read + self._rows_done) / (2 * max(1, read, self._usual_rows))
