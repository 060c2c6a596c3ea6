"""The tasks from the map to the parts. They pull committed files and keep nothing between calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from facereduce.cluster.core.errors import TransientError
from facereduce.cluster.formats.schemas import conformed
from facereduce.cluster.job.extended_job import SplitJob
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.bundles import write_bundle
from facereduce.cluster.shuffle.by_columns import ByColumns
from facereduce.cluster.shuffle.claims import check_claims, claims_section
from facereduce.cluster.shuffle.file import ShuffleWriter, read_section
from facereduce.cluster.shuffle.runs import SortedRun
from facereduce.cluster.shuffle.sorting import merged, without_order
from facereduce.cluster.tasks.attempt import Attempt, Task


@dataclass
class BundleTask(Task):
    number: int
    made_from: str
    files: list[StoredFile]
    weight: int = 1
    phase = "bundle"
    needs_setup = False

    def run(self, attempt: Attempt) -> None:
        with attempt.create("shuffle", ".arrows") as stream:
            write_bundle(self.files, ShuffleWriter(stream, attempt.context.options.sort_memory))

    def __str__(self) -> str:
        return f"bundling the output of {len(self.files)} maps"


@dataclass
class MergeRunsTask(Task):
    number: int
    made_from: str
    runs: Sequence[SortedRun]
    weight: int = 1
    phase = "sort"
    needs_setup = False

    def run(self, attempt: Attempt) -> None:
        memory, partitions = attempt.context.options.sort_memory, attempt.context.partitions
        with attempt.create("shuffle", ".arrows") as stream:
            writer = ShuffleWriter(stream, memory, sorts=True)
            for section in range(claims_section(partitions, partitions) if _has_claims(attempt) else partitions):
                writer.write_tables(section, merged([run.tables(section) for run in self.runs], memory))
            writer.finish()
        attempt.commit.runs = 1

    def __str__(self) -> str:
        return f"merging {len(self.runs)} sorted runs"


@dataclass
class ReduceTask(Task):
    number: int
    made_from: str
    usual_rows: int  # of a partition
    runs: Sequence[SortedRun] = ()  # with none, it sorts what the upstream files hold for it
    weight: int = 1
    phase = "reduce"

    def run(self, attempt: Attempt) -> None:
        context, job, commit = attempt.context, attempt.job, attempt.commit
        grouping, memory = attempt.grouping(), context.options.sort_memory

        def sources(section: int) -> Iterator[Iterator[pa.Table]]:
            of_files = (read_section(*file, section) for file in context.upstream)
            return (run.tables(section) for run in self.runs) if self.runs else of_files

        def coming_in(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
            try:
                for table in tables:
                    commit.shuffled += len(table)
                    self._show_progress(attempt)
                    yield table
            except OSError as error:  # it may surface inside the user's `reduce`, whose fault it is not
                raise TransientError(str(error)) from error

        def until_done(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
            for table in tables:
                yield table
                self._rows_done += len(table)
                self._show_progress(attempt)

        self._rows_done = 0
        if _has_claims(attempt):
            claims = chain.from_iterable(sources(claims_section(self.number, context.partitions)))
            check_claims(claims, memory)
        incoming = map(coming_in, sources(self.number))
        rows = until_done(merged(list(incoming), memory) if self.runs else grouping.sort(chain.from_iterable(incoming)))
        if isinstance(job, SplitJob) and defines(job, "reduce_partition") and isinstance(grouping, ByColumns):
            reduced = job.reduce_partition(self.number, map(without_order, rows))
            attempt.write_rows(attempt.output_of("reduce_partition", reduced))
        else:
            attempt.write_rows(grouping.reduce(rows))
        for _ in rows if self.runs else ():  # a reducer may stop early, and the driver counts the rows that were read
            pass

    def _show_progress(self, attempt: Attempt) -> None:
        """Reading counts for half, and reducing for the other."""
        read = attempt.commit.shuffled
        attempt.heartbeat.share = (read + self._rows_done) / (2 * max(1, read, self.usual_rows))

    def __str__(self) -> str:
        return f"reducing partition {self.number}"


def _has_claims(attempt: Attempt) -> bool:
    return defines(attempt.job, "partition")


class WidenTask(Task):
    """Writes a committed part again, with the schema that all the parts are to have."""

    phase, weight, needs_setup = "widen", 1, False

    def __init__(self, commit: Commit, part: StoredFile, schema: pa.Schema) -> None:
        self._commit, self._part, self._schema = commit, part, schema
        self.number, self.made_from = commit.number, part.name

    def run(self, attempt: Attempt) -> None:
        attempt.write_rows(conformed(table, self._schema) for table in self._part.tables())

    def commit_for(self, made: Commit) -> Commit:
        others = {name: size for name, size in self._commit.files.items() if name != self._part.name}
        return replace(self._commit, files=others | made.files, columns=made.columns)

    def __str__(self) -> str:
        return f"widening the types of {self._part.name}"
