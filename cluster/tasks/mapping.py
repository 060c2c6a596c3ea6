"""Calling a job on records, so that every one is either mapped or listed as an error."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import BadRecord, FacereduceError, JobRaised, is_machines_fault
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.tally import Rejection, check_accounts
from facereduce.cluster.formats.values import column_values, has_sources, pairs_of, to_text
from facereduce.cluster.inputs.limit import batches_of, readable
from facereduce.cluster.job.extended_job import ExtendedJob, ScanJob, SplitJob
from facereduce.cluster.job.failures import NOT_THE_RECORDS_FAULT, fatal_hook, user_traceback
from facereduce.cluster.job.job import defines, is_keyed
from facereduce.cluster.shuffle.file import SpillWriter
from facereduce.cluster.shuffle.pairs import Chunk, Pairs, as_table, in_chunks
from facereduce.cluster.shuffle.runs import sorts_in_maps
from facereduce.cluster.storage.location import is_disk_full
from facereduce.cluster.tasks.attempt import Attempt, Task
from facereduce.cluster.tasks.bad_records import AttemptFailure, Suspects
from facereduce.cluster.tasks.batching import Batch, of_size, shown_ahead, with_sources
from facereduce.cluster.tasks.splits import Split

MOST_OPENING_EXCEPTIONS = 10_000  # if a split begins with so many and no success, the job is at fault


@dataclass
class MapTask(Task):
    number: int
    split: Split
    variant: str = ""
    suspects: Suspects = field(default_factory=Suspects, kw_only=True)
    phase = "map"

    def __post_init__(self) -> None:
        self.made_from, self.weight = self.split.made_from, self.split.weight

    def run(self, attempt: Attempt) -> None:
        job, context = attempt.job, attempt.context
        if name := self.split.pieces[0].file.input_name:
            object.__setattr__(job, "input_name", name)
        if isinstance(job, SplitJob) and defines(job, "map_split"):
            chunks: Iterator[Chunk] = attempt.output_of("map_split", job.map_split(self._by_file(attempt)))
        else:
            chunks = Mapper(attempt, self.suspects, "map_batch").chunks(self.batches(attempt, self.split.pieces))
        if is_keyed(job):
            with attempt.create("shuffle", ".arrows") as stream:
                grouping = attempt.grouping()
                writer = SpillWriter(stream, context.options.sort_memory, sorts_in_maps(job))
                grouping.shuffle(chunks, writer)
                writer.finish()
            attempt.commit.columns, attempt.commit.shuffled = grouping.columns, writer.rows
            attempt.commit.sorted_runs = writer.sorted_runs
        else:
            attempt.write_rows(map(as_table, chunks))
        attempt.take_rejections()
        check_accounts(attempt.tally.counters, str(self))

    def batches(self, attempt: Attempt, pieces: list[Piece]) -> Iterator[pa.Table]:
        for batch in batches_of(attempt.job.input_format, pieces, attempt.tally):
            attempt.tally.counters["records_in"] += len(batch)
            yield batch

    def _by_file(self, attempt: Attempt) -> Iterator[tuple[Piece, Iterator[pa.Table]]]:
        input_format, tally = attempt.job.input_format, attempt.tally

        def coming_in(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
            for batch in batches:
                tally.counters["records_in"] += len(batch)
                yield batch

        def until_done(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
            """A batch is done once the next is asked for, so the accounts show a job that stops early."""
            for batch in batches:
                yield batch
                tally.counters["records_done"] += len(batch)

        for piece in readable(self.split.pieces, tally):
            if piece.file.limit or input_format.has_ids:  # these are cut short, or labelled, as a whole
                yield piece, until_done(self.batches(attempt, [piece]))
            else:
                for inner, batches in input_format.by_file(piece, tally):
                    yield inner, until_done(coming_in(batches))

    def learn_from(self, failure: AttemptFailure) -> bool:
        return self.suspects.learn(failure)

    @property
    def needs_trial_alone(self) -> bool:
        return self.suspects.need_trial_alone

    def __str__(self) -> str:
        return f"mapping {self.split}"


class Mapper:
    def __init__(self, attempt: Attempt, suspects: Suspects, batch_hook: str) -> None:
        self._attempt, self._job, self._tally, self._hook = attempt, attempt.job, attempt.tally, batch_hook
        self._options, self._suspects, self._heartbeat = attempt.context.options, suspects, attempt.heartbeat
        self._errors: list[Rejection] = []  # that have been listed, and have yet to get their rows
        self._exceptions = 0
        self._has_succeeded = False

    def chunks(self, batches: Iterable[pa.Table]) -> Iterator[Chunk]:
        if self._suspects.need_trial_alone:
            self._heartbeat.trace_crashes()
        position = 0
        for batch, source in self._shaped(batches):
            being_read, self._tally.source, self._tally.batch = self._tally.source, source, batch
            for records in self._suspects.portions(range(position, position + len(batch))):
                yield from self._map_portion(batch.slice(records.start - position, len(records)), records)
            position, self._tally.source = position + len(batch), being_read
            yield from self._rows_for_errors()
        yield from self._rows_for_errors()
        if self._hook == "map_batch" and defines(self._job, "cleanup"):
            yield from self._attempt.output_of("cleanup", self._cleaned_up())

    def _shaped(self, tables: Iterable[pa.Table]) -> Iterator[Batch]:
        def taking_errors() -> Iterator[pa.Table]:
            """At once, since the reader may be asked again before anything is mapped."""
            for table in tables:
                self._errors += self._attempt.take_rejections()
                yield table

        batches, job = with_sources(taking_errors(), self._tally), self._job
        if job.batch_size:
            batches = of_size(batches, job.batch_size)
        # After a crash or a hang, work on a later batch would have the wrong records blamed.
        has_failed_before = self._suspects.are_announced or self._suspects.failures
        if not has_failed_before and isinstance(job, ExtendedJob) and defines(job, "read_ahead"):
            batches = shown_ahead(batches, job.read_ahead)
        return batches

    def _cleaned_up(self) -> Generator[Chunk, None, None]:
        output = self._job.cleanup()
        if isinstance(output, pa.Table):
            yield output
        else:
            yield from in_chunks(output or ())

    def _map_portion(self, batch: pa.Table, records: range) -> Iterator[Chunk]:
        if failure := self._suspects.blamed.get(records.start):
            self._tally.try_again |= not failure.trace  # without one, it may have been the machine
            self._tally.reject(next(pairs_of(batch))[0], failure.cause.value, _source(batch, 0), failure.trace)
            return
        if defines(self._job, self._hook):
            chunks: Iterator[Chunk] = self._by_batch(batch, records)
        else:
            chunks = self._by_record(batch, records.start)
        while True:
            if self._suspects.are_announced:
                self._heartbeat.announce(records)
            chunk = next(chunks, None)
            if self._suspects.are_announced:
                self._heartbeat.announce(None)
            if chunk is None:
                return
            yield chunk

    def _by_record(self, batch: pa.Table, first: int) -> Iterator[Pairs]:
        heartbeat, rejected, job_map, done = self._heartbeat, self._tally.rejected_by_job, self._job.map, 0
        files, pairs = self._attempt.staged_files.files, Pairs()
        keys, values = pairs.keys, pairs.values
        for place, (key, value) in enumerate(pairs_of(batch), first):
            earlier_files, earlier_pairs = len(files), len(keys)
            if rejected:
                self._attempt.log_rejected_keys()
            heartbeat.mapping = place
            try:  # all of a record's output, or none
                for new_key, new_value in job_map(key, value) or ():
                    keys.append(new_key)
                    values.append(new_value)
            except (Exception, SystemExit) as error:
                heartbeat.mapping = None
                rejected.clear()
                del files[earlier_files:], keys[earlier_pairs:], values[earlier_pairs:]
                self._has_succeeded |= done > 0
                self._blame(error, key, value, _source(batch, place - first))
                continue
            heartbeat.mapping = None
            if rejected:
                self._tally.rejections.append(_as_one(rejected))
                rejected.clear()
            else:
                done += 1
            if len(keys) > pairs.next_weighing and pairs.is_full():
                yield pairs
                pairs = Pairs()
                keys, values = pairs.keys, pairs.values
        self._tally.counters["records_done"] += done
        if keys:
            yield pairs

    def _by_batch(self, batch: pa.Table, portion: range) -> Iterator[Chunk]:
        """A batch that fails is halved until the records at fault stand alone."""
        self._attempt.log_rejected_keys()
        counters, rejected = self._tally.counters.copy(), self._tally.rejected_by_job
        earlier_files, self._heartbeat.mapping = len(self._attempt.staged_files.files), (portion.start, portion.stop)
        try:
            output = getattr(self._job, self._hook)(batch)
        except (Exception, SystemExit) as error:
            self._heartbeat.mapping, self._tally.counters = None, counters
            rejected.clear()
            del self._attempt.staged_files.files[earlier_files:]
            if len(batch) == 1:
                self._blame(error, *next(pairs_of(batch)), _source(batch, 0))
                return
            self._raise_unless_records_fault(error)
            if defines(self._job, "cleanup"):  # it may have gathered some of the batch, and would do so twice
                with fatal_hook(self._hook, self._options):
                    raise
        else:
            self._heartbeat.mapping = None
            if not isinstance(output, pa.Table | pa.RecordBatch):
                raise FacereduceError(f"{self._hook} must return an Arrow table, not {type(output).__name__}")
            rejections = _one_for_each_record(rejected, batch)
            rejected.clear()
            self._tally.rejections += rejections
            self._tally.counters["records_done"] += max(0, len(batch) - len(rejections))
            yield pa.table(output)
            return
        yield from self._by_batch(batch.slice(0, len(batch) // 2), portion)
        yield from self._by_batch(batch.slice(len(batch) // 2), portion)

    def _raise_unless_records_fault(self, error: BaseException) -> None:
        if isinstance(error, NOT_THE_RECORDS_FAULT) or is_disk_full(error):
            raise error

    def _blame(self, error: BaseException, key: Any, value: Any, source: str | None) -> None:
        self._raise_unless_records_fault(error)
        if isinstance(error, BadRecord):
            self._tally.reject(key, str(error), source)
            return
        is_plain = not isinstance(self._job, ScanJob)  # whose scans may hold biometric data
        shown = f"{len(value):,} bytes" if isinstance(value, bytes) else f"{value!r:.300}" if is_plain else "its scan"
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
        rejections, self._errors = self._errors + self._attempt.take_rejections(), []
        if rejections and self._hook == "map_batch" and (rows := self._job.rejected_rows(rejections)):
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
    return batch["source"][row].as_py() if has_sources(batch) else None
