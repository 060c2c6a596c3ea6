"""The first look at records that have ids: each one's key and digest, and each file that is skipped.

A listing knows a file by its stamp and holds no path, so it serves for as long as the file's name, size and time do.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from facereduce.cluster.formats.format import InputFile, Piece, batched, photo_digest
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.writers import Parquet
from facereduce.cluster.inputs.limit import batches_of
from facereduce.cluster.job.extended_job import ScanJob
from facereduce.cluster.job.job import Job, defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.layout import ROWS
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.tasks.attempt import Attempt, Task
from facereduce.cluster.tasks.splits import Split

WITH_DIGESTS = "digests"  # the variant of a listing that has them


class Listed(NamedTuple):
    stamp: str
    key: str  # as the file has it
    digest: str | None = None
    error: str | None = None  # why the record cannot be read
    skipped: str | None = None  # why the file is no record
    note: str | None = None  # what the job made of its sidecars


class Place(NamedTuple):
    """Of a record in its split."""

    source: str
    key: str
    repeat: int  # how many records before it have that source and key


class Label(NamedTuple):
    id: str
    copy_of: str | None = None  # the id of its twin, if it is skipped as a copy


Labels = dict[Place, Label]  # only for the records that do not simply have their key as their id
SCHEMA = pa.schema(dict.fromkeys(Listed._fields, pa.string()))


class Places:
    def __init__(self) -> None:
        self._seen: Counter[tuple[str, str]] = Counter()

    def next(self, source: str, key: str) -> Place:
        self._seen[source, key] += 1
        return Place(source, key, self._seen[source, key] - 1)


def read_listing(file: StoredFile) -> list[Listed]:
    return list(map(Listed, *(column.to_pylist() for column in file.read().columns)))


def with_pieces(file: StoredFile, split: Split) -> Iterator[tuple[Listed, Piece]]:
    pieces = dict(zip(split.stamps, split.pieces, strict=True))
    return ((listed, pieces[listed.stamp]) for listed in read_listing(file))


class Contents:
    """Records as a job that reads their sidecars has them."""

    def __init__(self, job: Job) -> None:
        self._job = job if isinstance(job, ScanJob) and defines(job, "with_sidecars") else None
        self._sidecar_reader = lru_cache(1)(job.input_format.sidecar_reader)

    def of(self, file: InputFile, key: str, value: pa.Scalar) -> tuple[pa.Scalar, str | None]:
        """The content and the note."""
        if not self._job or not (sidecars := self._sidecar_reader(file)(key)):
            return value, None
        data, note = self._job.with_sidecars(value.as_py(), sidecars)
        return pa.scalar(data, pa.binary()), note


class Lister:
    def __init__(self, job: Job) -> None:
        self.rows: list[Listed] = []
        self._format, self._contents, self._tally = job.input_format, Contents(job), Tally()

    def contents(self, stamp: str, piece: Piece) -> Iterator[tuple[str, pa.Scalar]]:
        """Lists the piece, and gives each record's digest and bytes."""
        for batch in batches_of(self._format, [piece], self._tally):
            self._add_others(stamp)
            for key, stored in zip(batch["key"].to_pylist(), batch["value"], strict=True):
                value, note = self._contents.of(piece.file, key, stored)
                self.rows.append(Listed(stamp, key, digest := photo_digest(value.as_buffer()), note=note))
                yield digest, value
        self._add_others(stamp)

    def add(self, stamp: str, piece: Piece, with_digests: bool) -> None:
        if not with_digests and not piece.file.problem:
            with suppress(PermissionError):  # reading it in full lists that
                keys = list(islice(self._format.keys(piece, self._tally), piece.file.limit))
                self._add_others(stamp)
                self.rows += [Listed(stamp, key) for key in keys]
                return
        for _ in self.contents(stamp, piece):
            pass

    def save(self, attempt: Attempt) -> None:
        attempt.tally.damage += self._tally.damage
        attempt.tally.try_again |= self._tally.try_again or bool(self._tally.damage)  # its message has the path
        with attempt.create("listing", ROWS) as stream:
            Parquet()(stream, SCHEMA, batched(self.rows, SCHEMA))

    def _add_others(self, stamp: str) -> None:
        self.rows += [Listed(stamp, each.key, error=each.reason) for each in self._tally.rejections]
        self.rows += [Listed(stamp, each.key, skipped=each.reason) for each in self._tally.skipped]
        self._tally.rejections, self._tally.skipped = [], []


@dataclass
class ListTask(Task):
    number: int
    split: Split
    bases: list[str]
    earlier: Sequence[StoredFile]  # listings that have some of its files
    variant: str = ""
    phase = "list"
    needs_setup = False

    def __post_init__(self) -> None:
        self.made_from, self.weight = self.split.made_from, self.split.weight

    def run(self, attempt: Attempt) -> None:
        by_file = (groupby(read_listing(file), attrgetter("stamp")) for file in self.earlier)
        known = {stamp: list(rows) for files in by_file for stamp, rows in files}
        lister = Lister(attempt.job)
        for stamp, piece in zip(self.split.stamps, self.split.pieces, strict=True):
            if stamp in known and not any(listed.error for listed in known[stamp]):
                lister.rows += known[stamp]
            else:
                lister.add(stamp, piece, self.variant == WITH_DIGESTS)
        lister.save(attempt)
        attempt.tally.counters["records_in"] = sum(not listed.skipped for listed in lister.rows)

    def commit_for(self, made: Commit) -> Commit:
        return replace(made, bases=self.bases)

    def __str__(self) -> str:
        return f"listing {self.split}"
