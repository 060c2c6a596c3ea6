"""The tasks that follow the map. They pull committed files and keep nothing between calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, cast

import pyarrow as pa

from facereduce.cluster.errors import TransientError
from facereduce.cluster.formats import writers
from facereduce.cluster.output.guards import ChecksumWriter
from facereduce.cluster.result import merged_parts
from facereduce.cluster.shuffle.file import read_partition
from facereduce.cluster.shuffle.grouping import grouping_for
from facereduce.cluster.tasks.attempt import Attempt, Task


@dataclass
class ReduceTask(Task):
    number: int
    made_from: str
    weight: int = 1
    phase = "reduce"

    def run(self, attempt: Attempt) -> None:
        def segments() -> Iterator[pa.Table]:
            try:
                for name, size in attempt.context.upstream:
                    yield from read_partition(attempt.workspace.home(name), size, self.number)
            except OSError as error:  # it may surface inside the user's `reduce`, whose fault it is not
                raise TransientError(str(error)) from error

        attempt.write_part(grouping_for(attempt.context).reduce(segments()))

    def __str__(self) -> str:
        return f"reducing partition {self.number}"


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
        ordered = merged_parts(parts, job.sort_column, attempt.context.options.sort_memory)
        exported = (
            job.export_batch(rows, suffix) for rows in (ordered if parts else [job.empty_schema().empty_table()])
        )
        first = next(exported)
        schema = first.schema.with_metadata({writers.ABOUT: attempt.context.about})
        write = job.part_format if job.part_format.suffix == suffix else writers.BY_SUFFIX[suffix]
        with attempt.create("merged", suffix) as stream:
            checked = ChecksumWriter(stream)
            write(cast(BinaryIO, checked), schema, filter(len, chain([first], exported)))
            attempt.crc32 = checked.crc32

    def __str__(self) -> str:
        return "merging the parts"
