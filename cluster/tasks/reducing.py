"""The tasks that follow the map. They pull committed files and keep nothing between calls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from facereduce.cluster.core.errors import TransientError
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.formats import writers
from facereduce.cluster.formats.schemas import conformed
from facereduce.cluster.job.extended_job import SplitJob
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.merged_file import refuse_too_large, stage_merged
from facereduce.cluster.output.result import StoredFile, merged_parts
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
class ReduceTask(Task):
    number: int
    made_from: str
    weight: int = 1
    phase = "reduce"

    def run(self, attempt: Attempt) -> None:
        context, job = attempt.context, attempt.job

        def tables(section: int) -> Iterator[pa.Table]:
            try:
                for place, file in enumerate(context.upstream):
                    attempt.heartbeat.share = READING_SHARE * place / len(context.upstream)
                    for table in read_partition(*file, section):
                        attempt.commit.shuffled += len(table)
                        yield table
                attempt.heartbeat.share = READING_SHARE
            except OSError as error:  # it may surface inside the user's `reduce`, whose fault it is not
                raise TransientError(str(error)) from error

        def advance(rows: int) -> None:
            attempt.heartbeat.share += (1 - READING_SHARE) * rows / attempt.commit.shuffled

        if defines(context.job, "partition"):
            check_claims(tables(claims_section(self.number, context.partitions)), context.options.sort_memory)
        grouping = grouping_for(job)(job, context.options, context.partitions)
        grouping.advance = advance
        if isinstance(job, SplitJob) and defines(job, "reduce_partition") and isinstance(grouping, ByColumns):
            rows = map(without_order, grouping.in_order(tables(self.number)))
            attempt.write_rows(attempt.output_of("reduce_partition", job.reduce_partition(self.number, rows)))
        else:
            attempt.write_rows(grouping.reduce(tables(self.number)))

    def __str__(self) -> str:
        return f"reducing partition {self.number}"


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


@dataclass
class MergeTask(Task):
    made_from: str
    number: int = 0
    weight: int = 1
    phase = "merge"
    needs_setup = False  # which might load a model, or need a GPU

    def run(self, attempt: Attempt) -> None:
        output, parts, settings = attempt.workspace.output, attempt.context.upstream, attempt.job.output_settings
        refuse_too_large(output, sum(part.size for part in parts))
        ordered = merged_parts(parts, settings.sort_column, attempt.context.options.sort_memory, settings.keeps_order)
        tables = ordered if parts else [settings.schema.empty_table()]
        first = next(exported := (attempt.job.export_batch(rows, output.suffix) for rows in tables))
        schema = first.schema.with_metadata({ABOUT: attempt.context.about})
        is_as_parts = settings.part_format.suffix == output.suffix
        write = settings.part_format if is_as_parts else writers.BY_SUFFIX[output.suffix]
        rows = filter(len, chain([first], exported))
        attempt.commit.written = [stage_merged(attempt.workspace, attempt.name, write, schema, rows, settings.private)]

    def __str__(self) -> str:
        return "merging the parts"
