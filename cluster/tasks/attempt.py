"""One try at a task, as the worker sees it: the job, and the files that it writes."""

import json
import os
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, BinaryIO, NamedTuple

import pyarrow as pa

from facereduce.cluster.core.options import Options
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.fingerprint.source_files import Source, loaded_sources
from facereduce.cluster.formats.schemas import common_schema, conformed, same_columns, schema_digest
from facereduce.cluster.formats.tally import Rejection, Tally
from facereduce.cluster.formats.writers import Parquet
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import Job, defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.layout import ROWS, Workspace
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.by_columns import ByColumns
from facereduce.cluster.shuffle.by_objects import ByObjects
from facereduce.cluster.tasks.bad_records import AttemptFailure
from facereduce.cluster.tasks.heartbeat import Heartbeat
from facereduce.cluster.tasks.staged_files import StagedFiles


@dataclass
class Context:
    """What all the tasks of a phase share. It reaches each worker once."""

    job: Job
    options: Options
    workspace: Workspace | None  # None when the output goes back to the driver, in memory
    token: str = ""  # in the workspace's run record, for a worker that sees the driver's storage
    about: str = "{}"
    partitions: int = 0
    upstream: Sequence[StoredFile] = ()  # the previous phase's files, in order
    watched_packages: frozenset[str] | None = None  # see `Fingerprint`


class Outcome(NamedTuple):
    commit: Commit
    first_rejection: Rejection | None
    tables: list[pa.Table]
    sources: Sequence[Source] = ()  # the user's files that the worker has loaded


class Task:
    phase: str
    number: int
    made_from: str
    weight: int
    variant = ""  # see `Commit`
    needs_setup = True

    def run(self, attempt: "Attempt") -> None:
        raise NotImplementedError

    def learn_from(self, failure: AttemptFailure) -> bool:
        """Called on the driver. True if the next attempt will know more than this one."""
        return False

    @property
    def needs_trial_alone(self) -> bool:
        return False

    def commit_for(self, made: Commit) -> Commit:
        """What the ledger records of the winning attempt."""
        return made


def execute(task: Task, name: str, context: Context, heartbeat: Heartbeat) -> Outcome:
    began = time.perf_counter()
    with tempfile.SpooledTemporaryFile(1 << 20) as rejections:
        attempt = Attempt(task, name, context, heartbeat, rejections)
        with attempt.at_end:
            task.run(attempt)
        attempt.save_rejections()
    commit, tally = attempt.commit, attempt.tally
    tally.seconds[task.phase] += time.perf_counter() - began
    commit.seconds = {stage: round(spent, 4) for stage, spent in tally.seconds.items()}
    commit.counters, commit.damage, commit.try_again = dict(tally.counters), tally.damage, tally.try_again
    commit.written += attempt.staged_files.files
    sources = [] if context.watched_packages is None else loaded_sources(context.watched_packages)
    return Outcome(commit, attempt.first_rejection, attempt.tables, sources)


class Attempt:
    def __init__(self, task: Task, name: str, context: Context, heartbeat: Heartbeat, rejections: IO[bytes]) -> None:
        self.name, self.context, self.job, self.heartbeat = name, context, context.job, heartbeat
        self.commit, self.tally = Commit(task.phase, task.made_from, task.variant, task.number), Tally()
        self.staged_files = StagedFiles(context.workspace, name, self.job.output_settings.private)
        object.__setattr__(self.job, "_tally", self.tally)  # the job may be a frozen dataclass
        object.__setattr__(self.job, "_attempt", self)
        self.tables: list[pa.Table] = []
        self.stored_keys: dict[str, str] = {}  # by id, of the records whose key clashed
        self.first_rejection: Rejection | None = None
        self._rejections = rejections
        self.at_end = ExitStack()

    def output_of(self, hook: str, tables: Generator[pa.Table, None, None]) -> Iterator[pa.Table]:
        """Of a hook that runs as long as the task. It is closed with the attempt, however that ends."""
        self.at_end.callback(tables.close)
        while True:
            try:
                yield next(tables)
            except StopIteration:
                return
            except OSError:  # most likely from the reading that the hook drives, which the scheduler retries
                raise
            except Exception:
                with fatal_hook(hook, self.context.options):
                    raise

    def grouping(self) -> ByColumns | ByObjects:
        kind = ByColumns if defines(self.job, "reduce_batch", "combine_batch") else ByObjects
        return kind(self.job, self.context.options, self.context.partitions)

    @property
    def workspace(self) -> Workspace:
        assert self.context.workspace
        return self.context.workspace

    @contextmanager
    def create(self, role: str, suffix: str) -> Iterator[BinaryIO]:
        name = f"{role}-{self.name}{suffix}"
        with self.workspace.staged(name).create(self.job.output_settings.private) as stream:
            yield stream
            self.commit.files[name] = stream.tell()

    def write_rows(self, tables: Iterable[pa.Table], role: str = "part") -> None:
        """Writes nothing if there are no rows. If the types change on the way, it starts over with wider ones."""
        rest = (table for table in tables if len(table))
        if self.context.workspace is None:
            self.tables += rest
            return
        if (first := next(rest, None)) is None:
            return
        waiting: list[Iterable[pa.Table]] = [[first]]
        rows = 0
        schema, write = first.schema, self.job.output_settings.part_format if role == "part" else Parquet()
        is_internal = role != "part" or (self.workspace.enclosing and write.suffix == ".parquet")

        def fitting(tables: Iterable[pa.Table], written: pa.Schema) -> Iterator[pa.Table]:
            nonlocal schema, rows
            for table in tables:
                schema = common_schema([written, table.schema])
                if not same_columns(schema, written):
                    waiting.append([table])
                    return
                rows += len(table)
                yield conformed(table, written)

        while waiting:
            tables, schema = chain(*waiting, rest), schema.with_metadata({ABOUT: self.context.about})
            waiting.clear()
            rows = 0
            with self.create(role, ROWS if is_internal else write.suffix) as stream:
                write(stream, schema, fitting(tables, schema))
            if waiting:
                name, size = self.commit.files.popitem()
                self.workspace.staged(name).move(narrow := self.workspace.staged(f"{os.urandom(4).hex()}-{name}"))
                waiting.insert(0, StoredFile(narrow, size).tables())
        self.commit.columns = schema_digest(schema)
        if role != "shuffle":  # whose rows have been counted in a part
            self.tally.counters["records_out"] += rows

    def take_rejections(self) -> list[Rejection]:
        taken, self.tally.rejections = self.tally.rejections, []
        self.log_rejections(taken)
        return taken

    def log_rejections(self, rejections: Iterable[Rejection], counter: str = "errors") -> None:
        """Errors are counted here, as they are listed, and records are counted where they are read."""
        for rejection in rejections:
            self.first_rejection = self.first_rejection or rejection
            self._rejections.write(json.dumps(rejection._asdict()).encode() + b"\n")
            self.tally.counters[counter] += 1

    def log_rejected_keys(self) -> None:
        """What the job has rejected outside its map, as in `reduce`, is no record of the input."""
        self.log_rejections(self.tally.rejected_by_job, "keys_rejected")
        self.tally.rejected_by_job.clear()

    def save_rejections(self) -> None:
        self.take_rejections()
        self.log_rejected_keys()
        if self._rejections.tell() and self.context.workspace:
            self._rejections.seek(0)
            with self.create("errors", ".jsonl") as stream:
                while chunk := self._rejections.read(1 << 20):
                    stream.write(chunk)
