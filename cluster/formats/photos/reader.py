"""Photos from folders, SequenceFiles, tars, zips and Parquet."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Protocol

import pyarrow as pa

from facereduce.cluster.core.errors import BadRecord
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.archives import NOT_A_PHOTO, TOO_LARGE, tar_photos, zip_photos
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.format import Format, InputFile, Piece, batched
from facereduce.cluster.formats.hadoop.sequencefile import MAX_BYTES
from facereduce.cluster.formats.links import once_each
from facereduce.cluster.formats.photos.kinds import is_clutter, is_photo
from facereduce.cluster.formats.photos.parquet import table_cuts, table_photos
from facereduce.cluster.formats.photos.shards import shard_photos, shard_unwrapper
from facereduce.cluster.formats.tally import Tally

SCHEMA = pa.schema({"key": pa.string(), "value": pa.binary(), "source": pa.string()})
SHARD_NAME = re.compile(r"part(-[mr])?-\d+")
_READERS = {Kind.SEQUENCE: shard_photos, Kind.TAR: tar_photos, Kind.ZIP: zip_photos, Kind.PARQUET: table_photos}


class Copies(Protocol):
    """Photos that need not be mapped if their twin is. The engine sees to it that the twin is in the input."""

    def involves(self, digest: str) -> bool:
        """Whether a photo with this `photo_digest` may be a copy or a twin."""

    def twin_of(self, source: str, key: str, digest: str) -> tuple[str, str] | None:
        """If the photo is a copy, its twin's digest and id."""


class Photos(Format):
    """`key` is the photo's id, `value` its bytes, and `source` the file that holds it."""

    copies: Copies | None = None

    def __init__(self, batch_bytes: int = 16 << 20) -> None:
        self.batch_bytes = batch_bytes

    def skips(self, name: str) -> bool:
        return is_clutter(name)

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        return once_each(files)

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
        return batched((row for piece in pieces for row in self._rows(piece, tally)), SCHEMA, self.batch_bytes)

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes, str]]:
        tally.source = source = str(piece.file.location)
        try:
            for key, data in _READERS.get(containers.sniff(piece.file), _loose_photo)(piece, tally):
                yield key, data, source
        except BadRecord as error:
            if piece.start == 0:
                tally.reject_unread(piece.file.id, str(error))


def photo_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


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
