"""Stands between `Photos` and the job: it gives ids, holds back copies and photos that are done, and lists them all."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.photos.reader import Copies, photo_digest
from facereduce.cluster.formats.tally import Rejection
from facereduce.cluster.tasks.attempt import Attempt
from facereduce.cluster.tasks.listing import Listed, Place, Verdict, Verdicts, as_a_copy, save_listing, with_places
from facereduce.cluster.tasks.reuse import Made, Reuse
from facereduce.cluster.tasks.splits import Split


class Intake:
    """Without verdicts, a key is the id, and a copy is skipped in the hope that its twin is in the input."""

    def __init__(self, attempt: Attempt, split: Split, copies: Copies | None, verdicts: Verdicts | None) -> None:
        self._attempt, self._tally, self._copies, self._verdicts = attempt, attempt.tally, copies, verdicts
        self._notes = attempt.job.photo_notes()
        self._pieces = split.pieces
        self._sources = [str(piece.file.location) for piece in split.pieces]
        self._file_of = {source: file for file, source in enumerate(self._sources)}
        reuses_rows = attempt.job.one_row_per_record and not attempt.job.writes_files
        self._reuse = Reuse(split.earlier if reuses_rows else (), attempt.workspace)
        self._listing: list[Listed] = []
        self._seen: Counter[tuple[int, str]] = Counter()
        self._reused_rows: list[tuple[int, str, str]] = []  # with the id and source that each is to have

    def pieces_to_read(self) -> Iterator[Piece]:
        for file, piece in enumerate(self._pieces):
            if not self._settle_unread(file):
                yield piece

    def take(self, batch: pa.Table) -> pa.Table:
        """The photos that the job has to map, under their ids. The others are counted here."""
        rows, ids = [], []
        for row, (key, source) in enumerate(zip(batch["key"].to_pylist(), batch["source"].to_pylist(), strict=True)):
            digest = photo_digest(batch["value"][row].as_buffer()) if self._copies else None
            place = self._next_place(key, source)
            if (id := self._settle(place, digest)) is not None:
                rows.append(row)
                ids.append(id)
        batch = batch if len(rows) == len(batch) else batch.take(pa.array(rows, pa.int64()))
        return batch.set_column(0, "key", pa.array(ids, pa.string()))

    def take_unread(self, rejections: Iterable[Rejection]) -> list[Rejection]:
        """The records that the reader rejected, under their ids."""
        renamed = []
        for rejection in rejections:
            place = self._next_place(rejection.key, rejection.source)
            id = self._verdict(place, None).id or place.key
            self._listing.append(Listed(place.file, place.key, None, id, None, self._notes.get(id)))
            renamed.append(rejection._replace(key=id))
        return renamed

    @property
    def reuses_rows(self) -> bool:
        return bool(self._reuse.made)

    def reused_rows(self) -> Iterator[pa.Table]:
        if self._reused_rows:
            numbers, ids, sources = map(list, zip(*self._reused_rows, strict=True))
            rows = self._reuse.rows(numbers)
            for column, values in (0, ids), (rows.schema.get_field_index("source"), sources):
                rows = rows.set_column(column, rows.field(column), pa.array(values, rows.field(column).type))
            yield rows

    def in_input_order(self, rows: pa.Table) -> pa.Table:
        listing = sorted(self._listing, key=lambda listed: listed.file)
        order = {(self._sources[listed.file], listed.id): place for place, listed in enumerate(listing)}
        places = [order.get(name, 0) for name in zip(rows["source"].to_pylist(), rows[0].to_pylist(), strict=True)]
        return rows.take(sorted(range(len(rows)), key=places.__getitem__))

    def save(self) -> None:
        skipped = [Listed(self._file_of[source], key, None, None, why) for key, source, why in self._tally.skipped]
        save_listing(self._attempt, self._listing + skipped)

    def _next_place(self, key: str, source: str) -> Place:
        file = self._file_of[source]
        self._seen[file, key] += 1
        return Place(file, key, self._seen[file, key] - 1)

    def _verdict(self, place: Place, digest: str | None) -> Verdict:
        if self._verdicts is not None:
            return self._verdicts.get(place) or Verdict(place.key)
        twin = self._copies and digest and self._copies.twin_of(self._sources[place.file], place.key, digest)
        return as_a_copy(twin[1]) if twin else Verdict(place.key)

    def _made(self, place: Place, id: str) -> Made | None:
        made = self._reuse.made.get(place)
        return made if made and made.note == self._notes.get(id) else None

    def _settle(self, place: Place, digest: str | None) -> str | None:
        """Lists the photo. Gives its id if it still has to be mapped."""
        id, skipped = self._verdict(place, digest)
        self._listing.append(Listed(place.file, place.key, digest, id, skipped, self._notes.get(id or "")))
        if id is None:
            self._tally.counters.update(records_done=1, copies_skipped=1)
            return None
        if not (made := self._made(place, id)):
            return id
        if made.row is not None:
            self._reused_rows.append((made.row, id, self._sources[place.file]))
        if made.error:
            self._attempt.log_rejections([made.error._replace(key=id, source=self._sources[place.file])])
        else:
            self._tally.counters["records_done"] += 1
            self._attempt.copied += 1
        return None

    def _settle_unread(self, file: int) -> bool:
        """From the earlier listing, if that leaves nothing of the file to be mapped."""
        if (listing := self._reuse.listings.get(file)) is None:
            return False
        records = [(place._replace(file=file), listed.digest) for place, listed in with_places(listing)]
        for place, digest in records:
            lacks_digest = self._copies and not digest
            if lacks_digest or ((id := self._verdict(place, digest).id) is not None and not self._made(place, id)):
                return False
        self._tally.counters["records_in"] += len(records)
        for place, digest in records:
            self._settle(place, digest if self._copies else None)
        for listed in listing:
            if not listed.is_record:
                self._tally.skip(listed.key, str(listed.skipped), self._sources[file])
        return True
