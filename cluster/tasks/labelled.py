"""The map of records that were listed: it gives them their ids, passes over copies, and joins any scans to them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.format import WITH_IDS, Piece, batched, photo_digest
from facereduce.cluster.formats.schemas import concatenated
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.job.extended_job import ScanJob
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.tasks.attempt import Attempt
from facereduce.cluster.tasks.listing import Contents, Label, Labels, Places, with_pieces
from facereduce.cluster.tasks.mapping import MapTask

_UNREAD = pa.schema(
    [WITH_IDS.field("key"), WITH_IDS.field("source"), ("digest", pa.string()), ("sidecars", pa.string())]
)


class ScanFailure(NamedTuple):
    reason: str
    traceback: str | None
    try_again: bool


_CHANGED = ScanFailure("it changed while the run was reading it", None, try_again=True)


@dataclass(kw_only=True)
class LabelledMapTask(MapTask):
    listing: StoredFile
    labels: Labels

    def batches(self, attempt: Attempt, pieces: list[Piece]) -> Iterator[pa.Table]:
        self._places = Places()
        attempt.stored_keys = {label.id: place.key for place, label in self.labels.items()}
        for batch in self._unlabelled(attempt, pieces):
            yield self._labelled(batch, attempt.tally) if self.labels else batch
        self._label_unread(attempt.tally)

    def commit_for(self, made: Commit) -> Commit:
        return replace(made, bases=self.split.bases)

    def _unlabelled(self, attempt: Attempt, pieces: list[Piece]) -> Iterator[pa.Table]:
        return super().batches(attempt, pieces)

    def _label(self, source: str, key: str) -> Label:
        return self.labels.get(self._places.next(source, key)) or Label(key)

    def _label_unread(self, tally: Tally) -> None:
        """Between batches, the only rejections at hand are the reader's."""
        tally.rejections = [each._replace(key=self._label(each.source, each.key).id) for each in tally.rejections]

    def _labelled(self, batch: pa.Table, tally: Tally) -> pa.Table:
        self._label_unread(tally)
        labels = list(map(self._label, batch["source"].to_pylist(), batch["key"].to_pylist()))
        batch = batch.set_column(0, "key", pa.array([label.id for label in labels], pa.string()))
        if copies := sum(label.copy_of is not None for label in labels):
            tally.counters.update(records_done=copies, copies_skipped=copies)
            return batch.filter([label.copy_of is None for label in labels])
        return batch


@dataclass(kw_only=True)
class ScannedMapTask(LabelledMapTask):
    """Of a `ScanJob`. It reads the input only if the job asks for `value`."""

    scans: Sequence[StoredFile] = ()  # that hold its contents; of two rows for one digest, the first counts
    failures: Mapping[str, ScanFailure] = field(default_factory=dict)  # by digest
    needs_setup = False

    def run(self, attempt: Attempt) -> None:
        job = attempt.job
        assert isinstance(job, ScanJob)
        listed, columns = self.listing.read(["digest", "note"]), ["digest", *job.scan_columns]
        digests = listed["digest"].drop_null()
        tables = (file.read(columns).select(columns) for file in self.scans)
        own = [table.filter(pc.is_in(table["digest"], digests)) for table in tables]
        self._scanned = concatenated(own or [_UNREAD.empty_table().select(["digest"])])
        # A row that has something from its sidecars is no longer just what was scanned.
        apart = listed["digest"].filter(listed["note"].is_valid()) if job.rows_hold_scans else digests
        if own:
            attempt.write_rows([self._scans_of(apart.unique())], "scan")
            del attempt.tally.counters["records_out"]
        super().run(attempt)

    def batches(self, attempt: Attempt, pieces: list[Piece]) -> Iterator[pa.Table]:
        return (self._with_scans(batch, attempt.tally) for batch in super().batches(attempt, pieces))

    def _unlabelled(self, attempt: Attempt, pieces: list[Piece]) -> Iterator[pa.Table]:
        if "value" not in attempt.job.input_columns:
            return self._as_listed(attempt.tally)
        contents, files = Contents(attempt.job), {str(piece.file.location): piece.file for piece in pieces}

        def as_scanned(batch: pa.Table) -> pa.Table:
            records = zip(batch["source"].to_pylist(), batch["key"].to_pylist(), batch["value"], strict=True)
            values, notes = zip(*(contents.of(files[source], *rest) for source, *rest in records), strict=True)
            digests = [photo_digest(value.as_buffer()) for value in values]
            batch = batch.set_column(1, "value", pa.array([value.as_py() for value in values], pa.binary()))
            return batch.append_column("digest", [digests]).append_column("sidecars", pa.array(notes, pa.string()))

        return map(as_scanned, super()._unlabelled(attempt, pieces))

    def _as_listed(self, tally: Tally) -> Iterator[pa.Table]:
        def readable() -> Iterator[tuple[str, str, str | None, str | None]]:
            for listed, piece in with_pieces(self.listing, self.split):
                source = str(piece.file.location)
                if listed.skipped:
                    tally.skip(listed.key, listed.skipped, source)
                elif listed.error:
                    tally.reject_unread(listed.key, listed.error, source)
                else:
                    tally.counters["records_in"] += 1
                    yield listed.key, source, listed.digest, listed.note

        return batched(readable(), _UNREAD, 1 << 20)

    def _with_scans(self, batch: pa.Table, tally: Tally) -> pa.Table:
        has_scan = pc.is_in(batch["digest"], self._scanned["digest"])
        for row in batch.select(["key", "source", "digest"]).filter(pc.invert(has_scan)).to_pylist():
            failure = self.failures.get(row["digest"], _CHANGED)
            tally.reject(row["key"], failure.reason, row["source"], failure.traceback)
            tally.try_again |= failure.try_again
        if len(batch := batch.filter(has_scan)):
            scans = self._scans_of(batch["digest"]).drop_columns("digest")
            return pa.table(batch.columns + scans.columns, schema=pa.schema([*batch.schema, *scans.schema]))
        return batch

    def _scans_of(self, digests: pa.Array) -> pa.Table:
        return self._scanned.take(pc.index_in(digests, self._scanned["digest"]).drop_null())
