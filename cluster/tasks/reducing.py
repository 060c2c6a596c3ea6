"""The tasks from the map to the parts. They pull committed files and keep nothing between calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from facereduce.cluster.formats.schemas import conformed
from facereduce.cluster.job.extended_job import SplitJob
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.bundles import write_bundle
from facereduce.cluster.shuffle.by_columns import ByColumns
from facereduce.cluster.shuffle.claims import check_claims, claims_section
from facereduce.cluster.shuffle.file import ShuffleWriter
from facereduce.cluster.shuffle.runs import SortedRun
from facereduce.cluster.shuffle.sorting import merged, without_order
from facereduce.cluster.tasks.attempt import Attempt, Task
from facereduce.cluster.tasks.partition_rows import PartitionRows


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
            write_bundle(self.files, ShuffleWriter(stream))

    def __str__(self) -> str:
        return f"bundling the output of {len(self.files)} maps"


@dataclass
class MergeRunsTask(Task):
    number: int
    made_from: str
    sorted_runs: Sequence[SortedRun]
    weight: int = 1
    phase = "sort"
    needs_setup = False

    def run(self, attempt: Attempt) -> None:
        memory, partitions = attempt.context.options.sort_memory, attempt.context.partitions
        with attempt.create("shuffle", ".arrows") as stream:
            writer = ShuffleWriter(stream)
            for section in range(claims_section(partitions, partitions) if _has_claims(attempt) else partitions):
                writer.write_tables(section, merged([each.tables(section) for each in self.sorted_runs], memory))
            writer.finish()
        attempt.commit.sorted_runs = 1

    def __str__(self) -> str:
        return f"merging {len(self.sorted_runs)} sorted runs"


@dataclass
class ReduceTask(Task):
    number: int
    made_from: str
    usual_rows: int  # of a partition
    sorted_runs: Sequence[SortedRun] = ()  # with none, it sorts what the upstream files hold for it
    weight: int = 1
    phase = "reduce"

    def run(self, attempt: Attempt) -> None:
        context, job, grouping = attempt.context, attempt.job, attempt.grouping()
        partition = PartitionRows(attempt, self.sorted_runs, self.usual_rows)
        if _has_claims(attempt):
            claims = chain.from_iterable(partition.sources(claims_section(self.number, context.partitions)))
            check_claims(claims, context.options.sort_memory)
        rows = partition.in_order(self.number, grouping.sort)
        if isinstance(job, SplitJob) and defines(job, "reduce_partition") and isinstance(grouping, ByColumns):
            reduced = attempt.output_of("reduce_partition", job.reduce_partition(self.number, map(without_order, rows)))
        else:
            reduced = grouping.reduce(rows)
        try:
            attempt.write_rows(reduced)
        finally:
            partition.raise_any_failure()
        partition.read_the_rest()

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
