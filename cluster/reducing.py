"""The tasks that follow the map. They pull committed files and keep nothing between calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from facereduce.cluster.attempt import Attempt, Task
from facereduce.cluster.errors import LostFile, TransientError
from facereduce.cluster.formats import writers
from facereduce.cluster.grouping import grouping_for
from facereduce.cluster.result import read_part
from facereduce.cluster.shuffle import read_partition
from facereduce.cluster.sorting import sorted_tables, with_order, without_order
from facereduce.cluster.storage import Location
from facereduce.cluster.values import common_schema, conformed


@dataclass
class ReduceTask(Task):
    number: int
    basis: str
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
    """Rows with equal keys stay in the order of the parts, which neither splits nor workers change."""

    basis: str
    number: int = 0
    weight: int = 1
    phase = "merge"

    def run(self, attempt: Attempt) -> None:
        job, suffix = attempt.job, attempt.workspace.output.suffix
        parts = [(attempt.workspace.home(name), size) for name, size in attempt.context.upstream]
        schema = common_schema([_schema_of(*part) for part in parts] or [job.empty_schema()])
        rows = (with_order(conformed(t, schema), job.sort_column or 0) for part in parts for t in read_part(*part))
        ordered = map(without_order, sorted_tables(rows, attempt.context.options.sort_memory))
        exported = (job.export_batch(table, suffix) for table in chain([schema.empty_table()], ordered))
        shown = next(exported).schema.with_metadata({writers.ABOUT: attempt.context.about})
        write = job.part_format if job.part_format.suffix == suffix else writers.BY_SUFFIX[suffix]
        with attempt.create("merged", suffix) as stream:
            write(stream, shown, exported)

    def __str__(self) -> str:
        return "merging the parts"


def _schema_of(part: Location, size: int) -> pa.Schema:
    if part.suffix != ".parquet":
        for table in read_part(part, size):
            return table.schema
    try:
        with part.open() as stream:
            return pq.read_schema(stream)
    except (pa.ArrowInvalid, FileNotFoundError):
        raise LostFile(part.name) from None
