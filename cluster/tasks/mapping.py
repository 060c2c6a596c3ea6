"""The map task. Every record it reads is either mapped or listed as an error."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import BadRecord, FacereduceError, JobRaised, is_machines_fault
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.photos.reader import SCHEMA as PHOTO_COLUMNS
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.formats.schemas import concatenated
from facereduce.cluster.formats.tally import Rejection, check_accounts
from facereduce.cluster.formats.values import Pair, column_values, pairs_of, to_text
from facereduce.cluster.inputs.limit import batches_within_limits
from facereduce.cluster.job.extended_job import defines_extended
from facereduce.cluster.job.job import defines, is_keyed
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.shuffle.file import ShuffleWriter
from facereduce.cluster.shuffle.grouping import Chunk, as_table, grouping_for, in_chunks
from facereduce.cluster.storage.location import is_disk_full
from facereduce.cluster.tasks.attempt import NOT_THE_RECORDS_FAULT, Attempt, Task, fatal_hook, user_traceback
from facereduce.cluster.tasks.bad_records import Setback, Suspects
from facereduce.cluster.tasks.intake import Intake
from facereduce.cluster.tasks.listing import Verdicts
from facereduce.cluster.tasks.splits import Split

MOST_OPENING_EXCEPTIONS = 10_000  # if a split begins with so many and no success, the job is at fault


class NeedsSetup(Exception):
    """A task that was only to copy rows has met a photo that has none."""


@dataclass
class MapTask(Task):
    number: int
    split: Split
    verdicts: Verdicts | None = None
    needs_setup: bool = True
    suspects: Suspects = field(default_factory=Suspects)
    phase = "map"

    def __post_init__(self) -> None:
        self.made_from, self.weight = self.split.made_from, self.split.weight

    @classmethod
    def again(cls, split: Split, verdicts: Verdicts | None = None) -> "MapTask":
        """To take the place of the split's commit, under the same number."""
        names = split.earlier[0].commit.files
        return cls(int(next(iter(names)).split("-")[1]), split, verdicts)

    @property
    def replaces(self) -> Commit | None:
        return next((earlier.commit for earlier in self.split.earlier if not earlier.is_withdrawn), None)

    def commit_for(self, made: Commit) -> Commit:
        return replace(made, is_listed=True, bases=self.split.bases) if made.file("listing") else made

    def run(self, attempt: Attempt) -> None:
        if self.suspects.need_trial_alone:
            attempt.heartbeat.trace_crashes()
        chunks = _Mapper(self, attempt).chunks()
        if is_keyed(attempt.context.job):
            with attempt.create("shuffle", ".arrows") as stream:
                grouping, writer = grouping_for(attempt.context), ShuffleWriter(stream)
                grouping.shuffle(chunks, writer)
                writer.finish()
            attempt.columns, attempt.shuffled = grouping.columns, writer.rows
        else:
            attempt.write_part(map(as_table, chunks))
        check_accounts(attempt.tally.counters, str(self))

    def learn_from(self, setback: Setback) -> bool:
        return self.suspects.learn(setback)

    @property
    def needs_trial_alone(self) -> bool:
        return self.suspects.need_trial_alone

    def __str__(self) -> str:
        return f"mapping {self.split}"


class _Mapper:
    def __init__(self, task: MapTask, attempt: Attempt) -> None:
        self._task, self._attempt, self._job, self._tally = task, attempt, attempt.context.job, attempt.tally
        self._options, self._suspects, self._heartbeat = attempt.context.options, task.suspects, attempt.heartbeat
        self._position = self._exceptions = 0
        self._has_succeeded = False
        self._intake: Intake | None = None
        if isinstance(photos := self._job.input_format, Photos) and attempt.context.workspace:
            self._intake = Intake(attempt, task.split, photos.copies, task.verdicts)
            attempt.has_digests = bool(photos.copies)

    def chunks(self) -> Iterator[Chunk]:
        intake = self._intake
        if name := self._task.split.pieces[0].file.input_name:
            object.__setattr__(self._job, "input_name", name)
        pieces = self._readable(intake.pieces_to_read() if intake else self._task.split.pieces)
        chunks = self._mapped_whole(pieces) if defines_extended(self._job, "map_split") else self._mapped(pieces)
        if intake and intake.reuses_rows and (tables := [*map(as_table, chunks), *intake.reused_rows()]):
            chunks = iter([intake.in_input_order(concatenated(tables))])
        for chunk in chunks:
            if isinstance(chunk, pa.Table):
                self._attempt.job.count_rows(chunk)
            yield chunk
        if intake:
            intake.save()

    def _batches(self, pieces: Iterable[Piece]) -> Iterator[pa.Table]:
        for batch in batches_within_limits(self._job.input_format, pieces, self._tally):
            self._tally.counters["records_in"] += len(batch)
            self._name_unread()
            if self._intake and batch.column_names == PHOTO_COLUMNS.names:
                batch = self._intake.take(batch)
            if len(batch) and not self._task.needs_setup:
                raise NeedsSetup
            self._tally.batch = batch
            yield batch
        self._name_unread()

    def _mapped_whole(self, pieces: Iterable[Piece]) -> Iterator[Chunk]:
        def handed_over(piece: Piece) -> Iterator[pa.Table]:
            for batch in self._batches([piece]):
                yield batch
                self._tally.counters["records_done"] += len(batch)

        output = self._attempt.job.map_split((piece, handed_over(piece)) for piece in pieces)
        yield from self._attempt.output_of("map_split", output)
        yield from self._rows_for_errors()

    def _mapped(self, pieces: Iterable[Piece]) -> Iterator[Chunk]:
        for batch in self._batches(pieces):
            for records in self._suspects.portions(range(self._position, self._position + len(batch))):
                yield from self._map_portion(batch.slice(records.start - self._position, len(records)), records)
            self._position += len(batch)
            yield from self._rows_for_errors()
        yield from self._rows_for_errors()
        if defines(self._job, "cleanup"):
            yield from self._attempt.output_of("cleanup", self._cleaned_up())

    def _cleaned_up(self) -> Generator[Chunk, None, None]:
        output = self._job.cleanup()
        if isinstance(output, pa.Table):
            yield output
        else:
            yield from in_chunks([(key, value)] for key, value in output or ())

    def _name_unread(self) -> None:
        if self._intake:
            self._tally.rejections = self._intake.take_unread(self._tally.rejections)

    def _readable(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if not (problem := piece.file.problem):
                try:
                    piece = piece.fetched()
                except PermissionError:
                    problem, self._tally.try_again = "permission to read the file is denied", True
            if problem:
                self._tally.reject_unread(piece.file.id, problem, str(piece.file.location))
            else:
                yield piece

    def _map_portion(self, batch: pa.Table, records: range) -> Iterator[Chunk]:
        if setback := self._suspects.blamed.get(records.start):
            self._tally.try_again |= not setback.trace  # without one, it may have been the machine
            self._tally.reject(next(pairs_of(batch))[0], setback.cause.value, _source(batch, 0), setback.trace)
            return
        if defines(self._job, "map_batch"):
            chunks: Iterator[Chunk] = self._by_batch(batch, records)
        else:
            chunks = in_chunks(self._by_record(batch, records.start))
        while True:
            if self._suspects.are_announced:
                self._heartbeat.announce(records)
            chunk = next(chunks, None)
            if self._suspects.are_announced:
                self._heartbeat.announce(None)
            if chunk is None:
                return
            yield chunk

    def _by_record(self, batch: pa.Table, first: int) -> Iterator[list[Pair]]:
        heartbeat, rejected, job_map, done = self._heartbeat, self._tally.rejected_by_job, self._job.map, 0
        files = self._attempt.outbox.files
        for place, (key, value) in enumerate(pairs_of(batch), first):
            earlier_files = len(files)
            if rejected:
                self._attempt.log_rejected_keys()
            heartbeat.mapping = place
            try:  # all of a record's output, or none
                pairs = [(new_key, new_value) for new_key, new_value in job_map(key, value) or ()]
            except (Exception, SystemExit) as error:
                heartbeat.mapping = None
                rejected.clear()
                del files[earlier_files:]
                self._has_succeeded |= done > 0
                self._blame(error, key, value, _source(batch, place - first))
                continue
            heartbeat.mapping = None
            if rejected:
                self._tally.rejections.append(_as_one(rejected))
                rejected.clear()
            else:
                done += 1
            yield pairs
        self._tally.counters["records_done"] += done

    def _by_batch(self, batch: pa.Table, portion: range) -> Iterator[Chunk]:
        """A batch that fails is halved until the records at fault stand alone."""
        self._attempt.log_rejected_keys()
        counters, rejected = self._tally.counters.copy(), self._tally.rejected_by_job
        earlier_files, self._heartbeat.mapping = len(self._attempt.outbox.files), (portion.start, portion.stop)
        try:
            output = self._job.map_batch(batch)
        except (Exception, SystemExit) as error:
            self._heartbeat.mapping, self._tally.counters = None, counters
            rejected.clear()
            del self._attempt.outbox.files[earlier_files:]
            if len(batch) == 1:
                self._blame(error, *next(pairs_of(batch)), _source(batch, 0))
                return
            self._raise_unless_records_fault(error)
            if defines(self._job, "cleanup"):  # it may have gathered some of the batch, and would do so twice
                with fatal_hook("map_batch", self._options):
                    raise
        else:
            self._heartbeat.mapping = None
            if not isinstance(output, pa.Table | pa.RecordBatch):
                raise FacereduceError(f"map_batch must return an Arrow table, not {type(output).__name__}")
            rejections = _one_for_each_record(rejected, batch)
            rejected.clear()
            self._tally.rejections += rejections
            self._tally.counters["records_done"] += self._count_done(batch, output, len(rejections))
            yield pa.table(output)
            return
        yield from self._by_batch(batch.slice(0, len(batch) // 2), portion)
        yield from self._by_batch(batch.slice(len(batch) // 2), portion)

    def _count_done(self, batch: pa.Table, output: pa.Table, rejected: int) -> int:
        """From the rows that came out, if the job promises one for each record."""
        if self._attempt.job.one_row_per_record and len(output) != len(batch):
            return len(output)
        return max(0, len(batch) - rejected)

    def _raise_unless_records_fault(self, error: BaseException) -> None:
        if isinstance(error, NOT_THE_RECORDS_FAULT) or is_disk_full(error):
            raise error

    def _blame(self, error: BaseException, key: Any, value: Any, source: str | None) -> None:
        self._raise_unless_records_fault(error)
        if isinstance(error, BadRecord):
            self._tally.reject(key, str(error), source)
            return
        shown = f"{len(value):,} bytes" if isinstance(value, bytes) else f"{value!r:.300}"
        record = f"in map, on the record of {source or self._tally.source} with key {key!r:.200}: {shown}"
        if self._options.local and self._options.max_errors is None:
            error.add_note(record)
            raise JobRaised from error
        self._tally.try_again |= is_machines_fault(error)
        trace = f"{user_traceback(error)}\n{record}"
        self._exceptions += 1
        self._has_succeeded |= self._tally.counters["records_done"] > 0
        if self._exceptions == MOST_OPENING_EXCEPTIONS and not self._has_succeeded:
            raise FacereduceError(f"map failed on {self._exceptions:,} records and worked on none:\n{trace}")
        self._tally.reject(key, f"{type(error).__name__}: {error}", source, trace)

    def _rows_for_errors(self) -> Iterator[pa.Table]:
        if (rejections := self._attempt.take_rejections()) and (rows := self._attempt.job.rejected_rows(rejections)):
            yield rows


def _one_for_each_record(rejections: list[Rejection], batch: pa.Table) -> list[Rejection]:
    """A job may reject one record for several reasons, and a batch may hold one key several times."""
    by_record: dict[tuple[str, str], list[Rejection]] = {}
    for rejection in rejections:
        by_record.setdefault((rejection.key, rejection.source), []).append(rejection)
    if len(by_record) == len(rejections):
        return list(rejections)
    occurrences, listed = Counter(map(to_text, column_values(batch, 0))), []
    for (key, _), same in by_record.items():
        last = min(len(same), occurrences[key] or len(same)) - 1
        listed += [*same[:last], _as_one(same[last:])]
    return listed


def _as_one(rejections: list[Rejection]) -> Rejection:
    return rejections[0]._replace(reason="; ".join(each.reason for each in rejections))


def _source(batch: pa.Table, row: int) -> str | None:
    return batch["source"][row].as_py() if batch.column_names == ["key", "value", "source"] else None
