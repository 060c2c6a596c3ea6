"""Reading what a job wrote."""

import json
import os
import posixpath
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import FacereduceError, LostFile
from facereduce.cluster.core.options import Options
from facereduce.cluster.core.version import ABOUT, FORMAT_VERSION
from facereduce.cluster.formats.containers import Kind, open_parquet, parquet_tables, sequence_tables, sniff
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.schemas import common_schema, concatenated, conformed
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import Pair, pairs_of, rows_of, table_of
from facereduce.cluster.output.layout import ERRORS, SKIPPED, STAGED, Workspace, read_record
from facereduce.cluster.shuffle.sorting import sorted_by_column, without_order
from facereduce.cluster.storage.location import Location


class Result:
    """A finished output. It iterates as (key, value) pairs, part by part, and can be another job's input."""

    def __init__(self, output: "str | os.PathLike[str] | Location") -> None:
        self.location = Location.parse(output)
        self._workspace = Workspace.holding(self.location)
        manifest = read_record(self._workspace.manifest)
        if manifest is None:
            started = self._workspace.run_record.stat()
            raise FacereduceError(
                f"{self.location} is unfinished. Run its command again to complete it."
                if started
                else f"{self.location} is not the output of a job."
            )
        self.is_behind = say_if_behind(self._workspace)  # a later run on this output has not finished
        self.job: str = manifest["job"]
        self.about: dict[str, Any] = manifest["about"]
        # Of facereduce, Python and the main libraries: one entry for each set that made some of the rows.
        self.versions: list[dict[str, str]] = manifest.get("versions", [{"facereduce": "0.1.0"}])
        self.counters: Counter[str] = Counter(manifest["counters"])
        self.seconds: dict[str, float] = manifest["seconds"]
        self.damage: list[str] = manifest["damage"]
        self.spared: list[str] = manifest.get("spared", [])  # a sentence for each file that the run left alone
        self.spared_paths: list[str] = manifest.get("spared_paths", [])  # those files, in the folder
        self.inputs: list[str] = manifest.get("inputs", [])  # as they were given; the first 20
        self.finished: str | None = manifest.get("finished")  # in ISO form
        self.skipped_suffixes: Counter[str] = Counter(manifest.get("skipped_suffixes", {}))
        self.partitions: int = manifest["partitions"]  # 0 for a job without a reduce
        self.limit: int | None = manifest.get("limit")  # if this is a trial, on so many records of the input
        self._keeps_order: bool = manifest.get("keeps_order", False)
        self._sort_column: str | None = manifest["sort_column"]
        self._parts: dict[str, int] = manifest["parts"]

    @staticmethod
    def exists(location: Location) -> bool:
        """Whether a run has begun on this output, finished or not."""
        try:
            return Workspace(location).run_record.stat() is not None
        except PermissionError:  # to list what lies beside a file that may itself be read
            return False

    @staticmethod
    def holds_files(location: Location) -> bool:
        """Whether a job writes files there. As input such a folder is its files, though it opens as a `Result`."""
        return Workspace.holding(location).files_folder == location

    def __repr__(self) -> str:
        return f"Result({str(self.location)!r})"

    def __iter__(self) -> Iterator[Pair]:
        return (pair for table in self.batches() for pair in pairs_of(table))

    def rows(self) -> Iterator[dict[str, Any]]:
        return (row for table in self.batches() for row in rows_of(table))

    def table(self) -> pa.Table:
        return concatenated(list(self.batches()) or [table_of([])])

    def batches(self) -> Iterator[pa.Table]:
        for part in self.parts():
            try:
                yield from StoredFile(part.location, part.size).tables()
            except LostFile:
                raise FacereduceError(f"{part.location} is damaged. Delete it and run its command again.") from None

    def sorted_batches(self) -> Iterator[pa.Table]:
        """In the order of a merged file."""
        parts = [StoredFile(part.location, part.size) for part in self.parts()]
        return merged_parts(parts, self._sort_column, Options.sort_memory, self._keeps_order)

    def errors(self) -> Iterator[dict[str, Any]]:
        """The records that were rejected: `key`, `source`, `reason` and `traceback`."""
        return _json_lines(self.errors_file)

    def skipped(self) -> Iterator[dict[str, Any]]:
        """The copies, and the files that were not photos: `key`, `source` and `reason`. Those of its steps too."""
        folder = self._workspace.folder
        for entry in sorted(folder.files()):
            if posixpath.basename(entry.name) == SKIPPED:
                yield from _json_lines(folder / entry.name)

    @property
    def trial_notice(self) -> str | None:
        if self.limit is None:
            return None
        return f"{self.location} is a trial on the first {self.limit:,} records (--limit), and not the whole result."

    @property
    def errors_file(self) -> Location:
        return self._workspace.folder / ERRORS

    @property
    def holds_shards(self) -> bool:
        return any(name.endswith(".seq") for name in self._parts)

    def parts(self) -> list[InputFile]:
        """The files that the manifest lists, whatever else lies in the folder."""
        folder = self._workspace.folder
        present = {entry.name: entry for entry in folder.files(recursive=False)}
        for name, size in self._parts.items():
            if name not in present or present[name].size != size:
                raise FacereduceError(f"{folder / name} is missing or cut short. Run its command again to redo it.")
        return [InputFile(folder, *present[name]) for name in self._parts]


def say_if_behind(workspace: Workspace) -> bool:
    """Once for each unfinished run, however many readers ask."""
    try:
        marker = workspace.behind.stat()
    except PermissionError:  # to list what lies beside a file that may itself be read
        return False
    if marker:
        _say_behind(workspace.files_folder or workspace.output, marker.modified)
    return bool(marker)


@cache
def _say_behind(output: Location, _since: int) -> None:
    cause = "a later run has not finished, and this is the earlier result. Run its command again"
    print(f"{output} may be behind its input: {cause}.", file=sys.stderr)


def _json_lines(location: Location) -> Iterator[dict[str, Any]]:
    if entry := location.stat():
        for table in Records().read_files([InputFile(location.parent, *entry)]):
            yield from map(json.loads, table["value"].to_pylist())


def about_file(file: InputFile) -> dict[str, Any]:
    """What the run that wrote this part or merged file recorded. Empty if no run did."""
    if sniff(file) is not Kind.PARQUET:
        return Result(file.location).about if Result.exists(file.location) else {}
    try:
        with file.location.open() as stream:
            recorded = json.loads((pq.read_schema(stream).metadata or {}).get(ABOUT, "{}"))
    except pa.ArrowInvalid as error:
        raise FacereduceError(f"{file.location} is damaged: {error}") from None
    if recorded.get("format", 0) > FORMAT_VERSION:
        raise FacereduceError(f"{file.location} is from a later release. Upgrade facereduce.")
    return recorded.get("about", {})


class StoredFile(NamedTuple):
    """Rows that a task wrote. Any sign of damage raises `LostFile`."""

    location: Location
    size: int

    @property
    def name(self) -> str:
        return self.location.name.removesuffix(STAGED)

    def tables(self, columns: list[str] | None = None, start: int = 0, end: int | None = None) -> Iterator[pa.Table]:
        file = InputFile(self.location.parent, self.location.name, self.size, 0)
        tally, piece = Tally(), Piece(file, start, end or self.size)
        try:
            is_shard = self.name.endswith(".seq")
            yield from sequence_tables(piece, tally) if is_shard else parquet_tables(piece, tally, columns)
        except FileNotFoundError:
            raise LostFile(self.name) from None
        if tally.damage:
            raise LostFile(self.name)

    def read(self, columns: list[str] | None = None) -> pa.Table:
        return pa.concat_tables(list(self.tables(columns)) or [self.schema().empty_table()])

    def schema(self) -> pa.Schema:
        return next(self.tables()).schema if self.name.endswith(".seq") else self.footer().schema_arrow

    def footer(self) -> pq.ParquetFile:
        try:
            with self.location.open() as stream:
                return open_parquet(stream)
        except (pa.ArrowInvalid, FileNotFoundError):
            raise LostFile(self.name) from None


def merged_parts(
    parts: Sequence[StoredFile], sort_column: str | None, memory: int, keeps_order: bool = False
) -> Iterator[pa.Table]:
    """Rows with equal keys stay in the order of the parts, which neither splits nor workers change."""
    if parts:
        schema = common_schema(part.schema() for part in parts)
        tables = (conformed(table, schema) for part in parts for table in part.tables())
        yield from tables if keeps_order else map(without_order, sorted_by_column(tables, sort_column, memory))
