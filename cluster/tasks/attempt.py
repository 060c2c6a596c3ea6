"""One try at a task, as the worker sees it: the job, and the files that it writes."""

import json
import os
import tempfile
import time
import traceback
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import pyarrow as pa

from facereduce import cluster
from facereduce.cluster.core.errors import FacereduceError, JobRaised, LostFile, TransientError
from facereduce.cluster.core.options import Options
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.fingerprint.source_files import Source, loaded_sources
from facereduce.cluster.formats.schemas import common_schema, conformed, same_columns, schema_digest
from facereduce.cluster.formats.tally import Rejection, Tally
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import Job
from facereduce.cluster.output.layout import Workspace
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.output.result import read_part
from facereduce.cluster.tasks.bad_records import Setback
from facereduce.cluster.tasks.heartbeat import Heartbeat
from facereduce.cluster.tasks.staged_files import Outbox

NOT_THE_RECORDS_FAULT = (FacereduceError, TransientError, LostFile, JobRaised)


@dataclass
class Context:
    """What all the tasks of a phase share. It reaches each worker once."""

    job: Job
    options: Options
    workspace: Workspace | None  # None when the output goes back to the driver, in memory
    token: str = ""  # in the workspace's run record, for a worker that sees the driver's storage
    about: str = "{}"
    partitions: int = 0
    upstream: Iterable[tuple[str, int]] = ()  # name and size of the previous phase's files, in order
    watched_packages: frozenset[str] | None = None  # see `Fingerprint`


class Outcome(NamedTuple):
    commit: Commit
    first_rejection: Rejection | None
    tables: list[pa.Table]
    copied: int  # records whose rows came from an earlier run
    sources: Sequence[Source] = ()  # the user's files that the worker has loaded


class Task:
    phase: str
    number: int
    made_from: str
    weight: int
    needs_setup = True

    def run(self, attempt: "Attempt") -> None:
        raise NotImplementedError

    def learn_from(self, setback: Setback) -> bool:
        """Called on the driver. True if the next attempt will know more than this one."""
        return False

    @property
    def needs_trial_alone(self) -> bool:
        return False

    @property
    def replaces(self) -> Commit | None:
        return None

    def commit_for(self, made: Commit) -> Commit:
        """What the ledger records of the winning attempt."""
        return made


def execute(task: Task, name: str, context: Context, heartbeat: Heartbeat) -> Outcome:
    began = time.perf_counter()
    with tempfile.SpooledTemporaryFile(1 << 20) as rejections:
        attempt = Attempt(name, context, heartbeat, rejections)
        with attempt.at_end:
            task.run(attempt)
        attempt.save_rejections()
    tally = attempt.tally
    tally.seconds[task.phase] += time.perf_counter() - began
    commit = Commit(
        task.phase,
        task.made_from,
        attempt.files,
        dict(tally.counters),
        {stage: round(spent, 4) for stage, spent in tally.seconds.items()},
        tally.damage,
        tally.try_again,
        attempt.crc32,
        attempt.columns,
        attempt.shuffled,
        attempt.outbox.files,
        has_digests=attempt.has_digests,
    )
    sources = [] if context.watched_packages is None else loaded_sources(context.watched_packages)
    return Outcome(commit, attempt.first_rejection, attempt.tables, attempt.copied, sources)


def user_traceback(error: BaseException) -> str:
    """Without the engine's own frames."""
    engine = Path(cluster.__file__).parent
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(engine)]
    return "".join(report.format()).rstrip()


@contextmanager
def fatal_hook(what: str, options: Options) -> Iterator[None]:
    """For hooks whose failure would lose more than one record."""
    try:
        yield
    except NOT_THE_RECORDS_FAULT:
        raise
    except Exception as error:
        if options.local:
            error.add_note(f"in {what}")
            raise JobRaised from error
        raise FacereduceError(f"{what} failed:\n{user_traceback(error)}") from None


class Attempt:
    def __init__(self, name: str, context: Context, heartbeat: Heartbeat, rejections: IO[bytes]) -> None:
        self.name, self.context, self.job = name, context, extended(context.job)
        self.heartbeat, self.tally = heartbeat, Tally()
        object.__setattr__(context.job, "_tally", self.tally)  # the job may be a frozen dataclass
        self.outbox = Outbox(context.workspace, name, self.job.private_output)
        object.__setattr__(context.job, "_outbox", self.outbox)
        self.files: dict[str, int] = {}
        self.tables: list[pa.Table] = []
        self.first_rejection: Rejection | None = None
        self.copied = 0
        self.crc32: int | None = None  # of a merged file
        self.columns, self.shuffled, self.has_digests = "", 0, False  # see `Commit`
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

    @property
    def workspace(self) -> Workspace:
        assert self.context.workspace
        return self.context.workspace

    @contextmanager
    def create(self, role: str, suffix: str) -> Iterator[BinaryIO]:
        name = f"{role}-{self.name}{suffix}"
        with (self.workspace.staging / name).create(self.job.private_output) as stream:
            yield stream
            self.files[name] = stream.tell()

    def write_part(self, tables: Iterable[pa.Table]) -> None:
        """Writes nothing if there are no rows. If the types change on the way, it starts over with wider ones."""
        rest = (table for table in tables if len(table))
        if self.context.workspace is None:
            self.tables += rest
            return
        if (first := next(rest, None)) is None:
            return
        waiting: list[Iterable[pa.Table]] = [[first]]
        schema = first.schema

        def fitting(tables: Iterable[pa.Table], written: pa.Schema) -> Iterator[pa.Table]:
            nonlocal schema
            for table in tables:
                schema = common_schema([written, table.schema])
                if not same_columns(schema, written):
                    waiting.append([table])
                    return
                self.tally.counters["records_out"] += len(table)
                yield conformed(table, written)

        while waiting:
            tables, schema = chain(*waiting, rest), schema.with_metadata({ABOUT: self.context.about})
            waiting.clear()
            with self.create("part", self.job.part_format.suffix) as stream:
                self.job.part_format(stream, schema, fitting(tables, schema))
            if waiting:
                name, size = self.files.popitem()
                narrow = self.workspace.staging / f"narrow-{os.urandom(4).hex()}-{name}"
                (self.workspace.staging / name).move(narrow)
                waiting.insert(0, read_part(narrow, size))
                self.tally.counters["records_out"] = 0
        self.columns = schema_digest(schema)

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
