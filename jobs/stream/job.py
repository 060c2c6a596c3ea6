"""The streaming job.

Lines cross the shuffle whole, and are sorted whole, so that the result does not depend on splits or workers. Equal
lines cannot be told apart, so they travel as one, with a count.
"""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError, Result, run
from facereduce.jobs.stream.command import Command, refuse_shell_surprises
from facereduce.jobs.stream.fields import Fields, as_bytes, as_rows
from facereduce.toolkit import (
    Output,
    Piece,
    RawLines,
    SideFiles,
    Sources,
    SplitJob,
    files_used_in_place,
    gather_side_files,
    lines_in,
    made_ahead,
    rows_of,
    sorted_by_key,
    unprintable,
    working_folder,
)

PATIENCE_SECONDS = 600  # as Hadoop's mapreduce.task.timeout
SAMPLE_ROWS = 10_000
CHUNKS_AHEAD = 16  # as many as one step of a merge gives
Tables = Generator[pa.Table, None, None]


def stream(
    inputs: Sources,
    output: str | os.PathLike[str],
    mapper: str,
    reducer: str | None = None,
    combiner: str | None = None,
    *,
    reducers: int = 1,
    key_fields: int = 1,
    partition_fields: int | None = None,
    separator: str = "\t",
    files: Sequence[str] | SideFiles = (),
    env: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> Result:
    """Runs Hadoop Streaming's commands. The arguments are those of `facereduce stream`."""
    if (combiner and not reducer) or (reducer and not reducers):
        raise FacereduceError("a combiner needs a reducer, and a reducer needs --reducers of 1 or more.")
    if (partition_fields or 1) > key_fields:
        raise FacereduceError(f"--partition-fields counts fields of the key, which has {key_fields}: see --key-fields.")
    commands = {"mapper": mapper, "combiner": combiner, "reducer": reducer}
    given = {role: command for role, command in commands.items() if command is not None}
    if blank := [role for role, command in given.items() if not command.strip()]:
        raise FacereduceError(f"the {blank[0]} is empty.")
    for role, command in given.items():
        refuse_shell_surprises(role, command)
    job = (Stream if reducers else StreamMap)(
        given,
        files if isinstance(files, dict) else gather_side_files(given.values(), files),
        dict(env or {}),
        Fields(separator, key_fields, partition_fields),
        options.get("record_seconds") or PATIENCE_SECONDS,
        reducers,
        RawLines(encoding, cuts_anywhere=bool(options.get("split_size"))),
    )
    return run(job, inputs, output, **options)


@dataclass
class StreamMap(SplitJob):
    """With no reducers."""

    commands: dict[str, str]  # by role
    side_files: SideFiles
    variables: dict[str, str]
    fields: Fields
    patience: float
    num_partitions: int
    input_format: RawLines

    def __post_init__(self) -> None:
        self.data_files = files_used_in_place(self.commands.values())
        self.output_settings = Output(keeps_order=self.num_partitions <= 1)
        self._folder: Path | None = None

    def fingerprint_fields(self) -> dict[str, Any]:
        settings = {"fields": vars(self.fields), "reducers": self.num_partitions, "env": sorted(self.variables.items())}
        files = {f"data in {name}": content for name, content in self.side_files.items()}
        return self.commands | files | settings | {"encoding": self.input_format.encoding}

    def describe_run(self) -> dict[str, Any]:
        return dict(self.commands)

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Tables:
        with self._in_folder():
            for (file, start, end), tables in pieces:
                about = {"file": unprintable(str(file.location)), "start": str(start), "length": str(end - start)}
                variables = {
                    f"{prefix}map_input_{name}": about[name] for name in about for prefix in ("mapreduce_", "")
                }
                feed = (chunk for table in tables for chunk in as_bytes(table["line"].combine_chunks()))
                with self._running("mapper", feed, variables) as printed:
                    yield from map(self._from_mapper, printed)

    def _from_mapper(self, lines: pa.Array) -> pa.Table:
        return as_rows(self.fields.with_tabs(lines))

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """A .txt file gets the very bytes that were printed. Formats that must be UTF-8 get escapes such as \\xe9."""
        if not any(field.metadata for field in rows.schema) or suffix in (".parquet", ".jsonl"):
            return rows

        def encoded(text: str) -> bytes:
            data = text.encode(errors="surrogateescape")
            return data if suffix == ".txt" else data.decode(errors="backslashreplace").encode()

        cells = list(rows_of(rows))
        columns = {name: [row[name] and encoded(row[name]) for row in cells] for name in rows.column_names}
        return pa.table({name: pa.array(column, pa.binary()).view(pa.string()) for name, column in columns.items()})

    @contextmanager
    def _in_folder(self) -> Iterator[None]:
        """One for all the commands of a task."""
        with working_folder(self.side_files) as self._folder:
            (self._folder / ".tmp").mkdir(exist_ok=True)
            try:
                yield
            finally:
                self._folder = None

    @contextmanager
    def _running(
        self, role: str, feed: Iterable[memoryview], variables: dict[str, str]
    ) -> Iterator[Iterator[pa.Array]]:
        """Gives the lines that the command prints."""
        with nullcontext() if self._folder else self._in_folder():
            assert self._folder
            variables |= self._task_variables() | {"TMPDIR": str(self._folder / ".tmp")} | self.variables
            command = Command(role, self.commands[role], self._folder, variables, self.patience, self.increment)
            with closing(command.output_for(feed)) as output:
                yield lines_in(output, str(command))

    def _task_variables(self) -> dict[str, str]:
        """Under Hadoop's names, new and old."""
        phase, number, unique = self.attempt
        task = f"0_0001_{phase[0]}_{number:06d}"
        values = {
            ("mapreduce_job_reduces", "mapred_reduce_tasks"): self.num_partitions,
            ("mapreduce_task_ismap", "mapred_task_is_map"): str(phase == "map").lower(),
            ("mapreduce_task_partition", "mapred_task_partition"): number,
            ("mapreduce_job_id", "mapred_job_id"): "job_0_0001",
            ("mapreduce_task_id", "mapred_tip_id"): f"task_{task}",
            ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{task}_{unique}",
        }
        return {name: str(value) for names, value in values.items() for name in names}


class Stream(StreamMap):
    def _from_mapper(self, lines: pa.Array) -> pa.Table:
        return _once_each((self.fields.for_reducer if "reducer" in self.commands else self.fields.with_tabs)(lines))

    def partition_keys(self, rows: pa.Table) -> pa.Array:
        return self.fields.partition_keys(rows["line"].combine_chunks())

    def combine_batch(self, batch: pa.Table) -> pa.Table:
        counted = _with_repeats_counted(batch)
        if "combiner" not in self.commands or not len(counted):
            return counted
        with self._running("combiner", _feed([sorted_by_key(counted)]), {}) as printed:
            combined = [_once_each(Fields().for_reducer(lines)) for lines in printed]
        return pa.concat_tables([counted.slice(0, 0), *combined])

    def reduce_partition(self, number: int, rows: Iterator[pa.Table]) -> Tables:
        if "reducer" not in self.commands:
            yield from map(as_rows, lines_in(map(bytes, _feed(rows)), "the mapper"))
            return
        if (first := next(rows, None)) is None:
            return  # Hadoop discards what a reducer prints that gets no input
        feed = made_ahead(_feed(chain([first], rows)), CHUNKS_AHEAD)  # so that the reducer never waits for a merge
        with closing(feed), self._running("reducer", feed, {}) as printed:
            yield from map(as_rows, printed)


def _once_each(lines: pa.Array) -> pa.Table:
    return pa.table({"line": lines, "count": np.ones(len(lines), np.int64)})


def _with_repeats_counted(rows: pa.Table) -> pa.Table:
    """If a sample has hardly any, they are not worth looking for."""
    sample = rows["line"].take(np.arange(0, len(rows), len(rows) // SAMPLE_ROWS + 1))
    if len(sample.unique()) > 0.99 * len(sample):
        return rows
    counted = rows.group_by("line", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"line": counted["line"], "count": counted["count_sum"]})


def _feed(tables: Iterable[pa.Table]) -> Iterator[memoryview]:
    for table in tables:
        yield from as_bytes(table["line"].combine_chunks(), table["count"].to_numpy())
