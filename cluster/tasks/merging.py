"""The tasks that make one file of the parts. A large one is made in fragments, side by side, which are then joined."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import BinaryIO, cast

import pyarrow as pa

from facereduce.cluster.core.ahead import Item, made_ahead
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.formats import writers
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.merged_file import staging_merged
from facereduce.cluster.output.ranges import Range
from facereduce.cluster.output.result import StoredFile, merged_parts
from facereduce.cluster.shuffle.file import ShuffleWriter, open_shuffle_file, read_section
from facereduce.cluster.shuffle.sorting import sorted_by_column, sorted_tables, without_order
from facereduce.cluster.tasks.attempt import Attempt, Task

ITEMS_AHEAD, WORTH_A_THREAD_BYTES = 4, 1 << 20
HEADER, ROWS = 0, 1  # the sections of a fragment, which is a shuffle file


@dataclass
class _MergingTask(Task):
    number: int
    made_from: str
    phase = "merge"
    weight = 1
    needs_setup = False  # which might load a model, or need a GPU


@dataclass
class MergeTask(_MergingTask):
    """All at once. The upstream files are the parts."""

    def run(self, attempt: Attempt) -> None:
        parts, settings = attempt.context.upstream, attempt.job.output_settings
        ordered = merged_parts(parts, settings.sort_column, attempt.context.options.sort_memory, settings.keeps_order)
        _write_merged(
            attempt, _exported(attempt, _ahead(attempt, ordered) if parts else [settings.schema.empty_table()])
        )

    def __str__(self) -> str:
        return "merging the parts"


@dataclass
class SortPartsTask(_MergingTask):
    """Writes neighbouring rows of the parts as a Parquet file that is sorted by its first column."""

    rows: Range
    phase = "sort parts"

    def run(self, attempt: Attempt) -> None:
        column, memory = attempt.job.output_settings.sort_column, attempt.context.options.sort_memory
        attempt.write_rows(sorted_by_column(self.rows.tables(), column, memory), "shuffle")

    def __str__(self) -> str:
        return f"sorting range {self.number} of the parts"


@dataclass
class FragmentTask(_MergingTask):
    """Writes a range of the rows: as the very bytes if the merged file is text, and else as tables."""

    rows: Range
    phase = "fragments"

    def run(self, attempt: Attempt) -> None:
        memory, suffix = attempt.context.options.sort_memory, attempt.workspace.output.suffix
        tables = self.rows.tables()
        if not attempt.job.output_settings.keeps_order:
            tables = map(without_order, sorted_tables(tables, memory))
        with attempt.create("shuffle", ".arrows") as stream:
            fragment = ShuffleWriter(stream)
            if suffix in writers.TEXT_SUFFIXES:
                _write_text(fragment, writers.BY_SUFFIX[suffix], _exported(attempt, tables))
            else:
                fragment.write_tables(ROWS, _exported(attempt, tables))
            fragment.finish()

    def __str__(self) -> str:
        return f"merging range {self.number} of the parts"


@dataclass
class JoinTask(_MergingTask):
    """The upstream files are the fragments."""

    earlier: Sequence[Commit]  # of the tasks that made those. They are not kept, so this one takes over their accounts.

    def run(self, attempt: Attempt) -> None:
        fragments = attempt.context.upstream
        if attempt.workspace.output.suffix not in writers.TEXT_SUFFIXES:
            _write_merged(
                attempt, _ahead(attempt, (table for fragment in fragments for table in read_section(*fragment, ROWS)))
            )
            return
        with staging_merged(attempt.workspace, attempt.name, attempt.job.output_settings.private) as merged:
            for segment in chain(islice(_segments(fragments, HEADER), 1), _ahead(attempt, _segments(fragments, ROWS))):
                merged.write(segment)
        attempt.commit.written = [merged.file]

    def commit_for(self, made: Commit) -> Commit:
        counters = sum((Counter(commit.counters) for commit in self.earlier), Counter(made.counters))
        seconds = sum(commit.seconds[commit.phase] for commit in (made, *self.earlier))
        return replace(made, seconds={self.phase: seconds}, counters=dict(counters))

    def __str__(self) -> str:
        return "joining the fragments of the merged file"


def _ahead(attempt: Attempt, items: Iterator[Item]) -> Iterator[Item]:
    """Reads ahead on a thread. The task that writes the merged file runs alone, so a core is free."""
    if sum(file.size for file in attempt.context.upstream) < WORTH_A_THREAD_BYTES:
        return items
    return attempt.at_end.enter_context(closing(made_ahead(items, ITEMS_AHEAD)))


def _exported(attempt: Attempt, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return (attempt.job.export_batch(rows, attempt.workspace.output.suffix) for rows in tables)


def _write_merged(attempt: Attempt, tables: Iterator[pa.Table]) -> None:
    suffix, settings, first = attempt.workspace.output.suffix, attempt.job.output_settings, next(tables)
    write = settings.part_format if settings.part_format.suffix == suffix else writers.BY_SUFFIX[suffix]
    schema = first.schema.with_metadata({ABOUT: attempt.context.about})
    with staging_merged(attempt.workspace, attempt.name, settings.private) as merged:
        write(cast(BinaryIO, merged), schema, filter(len, chain([first], tables)))
    attempt.commit.written = [merged.file]


def _write_text(fragment: ShuffleWriter, write: writers.Writer, tables: Iterable[pa.Table]) -> None:
    """A text file is what its writer gives for no rows, and then the lines of each table."""

    def text_of(schema: pa.Schema, rows: Iterable[pa.Table]) -> pa.Buffer:
        write(sink := pa.BufferOutputStream(), schema, filter(len, rows))
        return sink.getvalue()

    header = None
    for table in tables:
        if header is None:
            fragment.write_segment(HEADER, header := text_of(table.schema, []))
        fragment.write_segment(ROWS, text_of(table.schema, [table])[len(header) :])


def _segments(fragments: Iterable[StoredFile], section: int) -> Iterator[bytes]:
    for fragment in fragments:
        with open_shuffle_file(*fragment) as reader:
            yield from reader.segments(section)
