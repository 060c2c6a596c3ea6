"""The tasks that follow the map. They pull committed files and keep nothing between calls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO, cast

import pyarrow as pa

from facereduce.cluster.core.errors import TransientError
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.formats import writers
from facereduce.cluster.formats.schemas import conformed
from facereduce.cluster.job.extended_job import defines_extended
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.guards import ChecksumWriter, refuse_too_large
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.output.result import merged_parts, read_part
from facereduce.cluster.shuffle.bundles import write_bundle
from facereduce.cluster.shuffle.claims import check_claims, claims_section
from facereduce.cluster.shuffle.file import ShuffleWriter, read_partition
from facereduce.cluster.shuffle.grouping import ByColumns, grouping_for
from facereduce.cluster.shuffle.sorting import without_order
from facereduce.cluster.tasks.attempt import Attempt, Task

READING_SHARE = 0.5  # roughly, of a reducer's time, before its first key


@dataclass
class BundleTask(Task):
    number: int
    made_from: str
    files: dict[str, int]
    weight: int = 1
    phase = "bundle"
    needs_setup = False

    def run(self, attempt: Attempt) -> None:
        with attempt.create("shuffle", ".arrows") as stream:
            files = ((attempt.workspace.home(name), size) for name, size in self.files.items())
            write_bundle(files, ShuffleWriter(stream))

    def __str__(self) -> str:
        return f"bundling the output of {len(self.files)} maps"


@dataclass
class ReduceTask(Task):
    number: int
    made_from: str
    weight: int = 1
    phase = "reduce"

    def run(self, attempt: Attempt) -> None:
        context = attempt.context

        def tables(section: int) -> Iterator[pa.Table]:
            try:
                for place, (name, size) in enumerate(upstream := list(context.upstream)):
                    attempt.heartbeat.share = READING_SHARE * place / len(upstream)
                    for table in read_partition(attempt.workspace.home(name), size, section):
                        attempt.shuffled += len(table)
                        yield table
                attempt.heartbeat.share = READING_SHARE
            except OSError as error:  # it may surface inside the user's `reduce`, whose fault it is not
                raise TransientError(str(error)) from error

        def advance(rows: int) -> None:
            attempt.heartbeat.share += (1 - READING_SHARE) * rows / attempt.shuffled

        if defines(context.job, "partition"):
            check_claims(tables(claims_section(self.number, context.partitions)), context.options.sort_memory)
        grouping = grouping_for(context, advance)
        if defines_extended(context.job, "reduce_partition") and isinstance(grouping, ByColumns):
            rows = map(without_order, grouping.in_order(tables(self.number)))
            attempt.write_part(attempt.output_of("reduce_partition", attempt.job.reduce_partition(self.number, rows)))
        else:
            attempt.write_part(grouping.reduce(tables(self.number)))

    def __str__(self) -> str:
        return f"reducing partition {self.number}"


class WidenTask(Task):
    """Writes a committed part again, with the schema that all the parts are to have."""

    phase, weight, needs_setup = "widen", 1, False

    def __init__(self, commit: Commit, schema: pa.Schema) -> None:
        self._commit, self._schema, self._part = commit, schema, str(commit.file("part"))
        self.number, self.made_from = int(self._part.split("-")[1]), self._part

    def run(self, attempt: Attempt) -> None:
        tables = read_part(attempt.workspace.home(self._part), self._commit.files[self._part])
        attempt.write_part(conformed(table, self._schema) for table in tables)

    def commit_for(self, made: Commit) -> Commit:
        others = {name: size for name, size in self._commit.files.items() if name != self._part}
        return replace(self._commit, files=others | made.files, columns=made.columns)

    def __str__(self) -> str:
        return f"widening the types of {self._part}"


@dataclass
class MergeTask(Task):
    made_from: str
    number: int = 0
    weight: int = 1
    phase = "merge"
    needs_setup = False  # which might load a model, or need a GPU

    def run(self, attempt: Attempt) -> None:
        job, suffix = attempt.job, attempt.workspace.output.suffix
        parts = [(attempt.workspace.home(name), size) for name, size in attempt.context.upstream]
        refuse_too_large(attempt.workspace.output, sum(size for _, size in parts))
        ordered = merged_parts(parts, job.sort_column, attempt.context.options.sort_memory, job.keeps_order)
        exported = (
            job.export_batch(rows, suffix) for rows in (ordered if parts else [job.empty_schema().empty_table()])
        )
        first = next(exported)
        schema = first.schema.with_metadata({ABOUT: attempt.context.about})
        write = job.part_format if job.part_format.suffix == suffix else writers.BY_SUFFIX[suffix]
        with attempt.create("merged", suffix) as stream:
            checked = ChecksumWriter(stream, attempt.workspace.output)
            write(cast(BinaryIO, checked), schema, filter(len, chain([first], exported)))
            attempt.crc32 = checked.crc32

    def __str__(self) -> str:
        return "merging the parts"
