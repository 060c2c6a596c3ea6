"""Photos from folders, SequenceFiles, tars, zips and Parquet."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from facereduce.cluster.core.errors import BadRecord
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.archives import Member, members_of
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.format import HEAD_BYTES, WITH_IDS, Format, InputFile, Piece, Sidecar, batched
from facereduce.cluster.formats.hadoop.sequencefile import MAX_BYTES, SHARD_NAME
from facereduce.cluster.formats.links import once_each
from facereduce.cluster.formats.photos import sidecars
from facereduce.cluster.formats.photos.kinds import TOO_LARGE, is_clutter, is_photo
from facereduce.cluster.formats.photos.parquet import table_cuts, table_photos
from facereduce.cluster.formats.photos.shards import shard_photos, shard_unwrapper
from facereduce.cluster.formats.tally import Tally

NOT_A_PHOTO = "it is not a photo"


class Photos(Format):
    """`key` is the photo's id, `value` its bytes, and `source` the file that holds it."""

    has_ids = True
    record_name = "photos"

    def __init__(self, batch_bytes: int = 16 << 20) -> None:
        self.batch_bytes = batch_bytes

    def skips(self, name: str) -> bool:
        return is_clutter(name)

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        return once_each(files)

    def with_sidecars(self, files: list[InputFile]) -> list[InputFile]:
        return sidecars.with_sidecars(files)

    def sidecar_reader(self, file: InputFile) -> Callable[[str], list[Sidecar]]:
        return sidecars.sidecar_reader(file)

    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        try:
            if (kind := containers.sniff(piece.file)) is Kind.PARQUET:
                return table_cuts(piece.file, wanted)
            if kind is Kind.SEQUENCE:
                shard_unwrapper(piece.file)
        except BadRecord:
            return []  # so that it is listed once
        return containers.container_cuts(piece, wanted) or []

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        return self.batches([piece], tally)

    def batches(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
        """A batch spans files, since most hold one photo."""
        return batched((row for piece in pieces for row in self._rows(piece, tally)), WITH_IDS, self.batch_bytes)

    def keys(self, piece: Piece, tally: Tally) -> Iterator[str]:
        if is_photo(piece.file.name, b""):
            return iter([piece.file.id])
        return (key for key, _, _ in self._rows(piece._replace(file=piece.file._replace(keys_only=True)), tally))

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes, str]]:
        tally.source = source = str(piece.file.location)
        try:
            for key, data in _READERS.get(containers.sniff(piece.file), _loose_photo)(piece, tally):
                yield key, data, source
        except BadRecord as error:
            if piece.start == 0:
                tally.reject_unread(piece.file.id, str(error))


def _loose_photo(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
    file = piece.file
    if is_photo(file.name, file.head()) or file.named:
        if file.size > MAX_BYTES:
            raise BadRecord(TOO_LARGE)
        yield file.id, file.read()
    elif SHARD_NAME.fullmatch(file.location.name):
        tally.report_damage(0, "it is named like a shard but is not a SequenceFile")
    else:
        tally.skip(file.id, NOT_A_PHOTO)


def _archived_photos(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
    return members_of(piece, tally, lambda member: photo_in(member, piece.file, tally))


def photo_in(member: Member, archive: InputFile, tally: Tally) -> Iterator[tuple[str, bytes]]:
    """Of a video, only the first bytes are read."""
    if archive.wanted is not None and member.name.lstrip("/") not in archive.wanted:
        return
    if any(map(is_clutter, member.name.split("/"))):
        tally.skip(member.name, "it is hidden, a sidecar or a system's own file")
        return
    try:
        stream = member.open()
    except BadRecord as error:
        (tally.reject_unread if is_photo(member.name, b"") else tally.skip)(member.name, str(error))
        return
    with stream:
        if not is_photo(member.name, head := stream.read(HEAD_BYTES)):
            tally.skip(member.name, NOT_A_PHOTO)
        elif member.size > MAX_BYTES:
            tally.reject_unread(member.name, TOO_LARGE)
        else:
            yield member.name, head if archive.keys_only else head + stream.read(member.size)


_READERS = {
    Kind.SEQUENCE: shard_photos,
    Kind.TAR: _archived_photos,
    Kind.ZIP: _archived_photos,
    Kind.PARQUET: table_photos,
}
