"""The default input format, which reads each file as what it is."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import BadRecord, FacereduceError
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.archives import Member, members_of
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.format import HEAD_BYTES, WITH_IDS, Format, InputFile, Piece, batched
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.photos.reader import Photos, photo_in
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines

_ARCHIVES = Kind.TAR, Kind.ZIP
MOST_HELD_BYTES = 1 << 20  # of an archive's file; a larger one is unpacked into TMPDIR


class Records(Format):
    """SequenceFiles and Parquet give their records, photos (id, bytes), and text (byte offset, line).

    A tar or a zip is read as the folder that it would unpack to.
    """

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = "utf-8" if lines.is_utf8(encoding) else encoding

    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        if (cuts := containers.container_cuts(piece, wanted)) is not None:
            return cuts
        if self.encoding != "utf-8" or is_photo(piece.file.name, piece.file.head()):
            return []
        return self.text_cuts(piece, wanted)

    def text_cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        return wanted

    def whole_text(self, file: InputFile) -> str:
        if file.size > lines.MAX_LINE_BYTES:
            raise FacereduceError(f"{file.location} is past the limit of {lines.MAX_LINE_BYTES >> 20} MiB for one text")
        return b"".join(block.data for block in lines.blocks(Piece.whole(file), self.encoding)).decode()

    def batches(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
        return (table for piece in pieces for _, tables in self.by_file(piece, tally) for table in tables)

    def by_file(self, piece: Piece, tally: Tally) -> Iterator[tuple[Piece, Iterator[pa.Table]]]:
        for are_files, found in groupby(self.unpacked([piece], tally), lambda each: isinstance(each, Piece)):
            if are_files:
                yield from ((each, Format.batches(self, [each], tally)) for each in found)
            else:
                yield piece, batched(found, WITH_IDS)

    def unpacked(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[Any]:
        """The pieces, with an archive's files in its place. A photo there is a row.

        Each is valid only until the next is asked for.
        """
        for piece in pieces:
            if containers.sniff(piece.file) in _ARCHIVES:
                yield from members_of(piece, tally, partial(self._from_member, piece.file, tally))
            else:
                yield piece

    def _from_member(self, archive: InputFile, tally: Tally, member: Member) -> Iterator[Any]:
        tally.source = str(archive.location)
        if is_photo(member.name, b""):
            yield from ((*photo, tally.source) for photo in photo_in(member, archive, tally))
        elif not any(self.skips(name) for name in member.name.split("/")):
            try:
                with _unpacking(archive, member) as file:
                    if is_photo("", file.head()):
                        yield member.name, file.read(), tally.source
                    elif containers.sniff(file) in _ARCHIVES:
                        raise BadRecord("it is an archive inside another: unpack the outer one first")
                    elif self._is_binary(file):
                        raise BadRecord("it is neither text nor a photo")
                    else:
                        yield Piece.whole(file)
            except BadRecord as error:
                tally.reject_unread(member.name, str(error))
        tally.source = str(archive.location)

    def _is_binary(self, file: InputFile) -> bool:
        is_packed = containers.sniff(file) is not Kind.OTHER or lines.compression_of(file.head())
        return self.encoding == "utf-8" and b"\0" in file.head() and not is_packed

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        head = piece.file.head()
        kind = containers.kind_of(piece.file, head)
        if kind is Kind.SEQUENCE:
            return containers.sequence_tables(piece, tally, self.encoding)
        if kind is Kind.PARQUET:
            return containers.parquet_tables(piece, tally)
        if kind in _ARCHIVES:
            return self.batches([piece], tally)
        if is_photo(piece.file.name, head):
            return Photos().read(piece, tally)
        blocks = lines.blocks(piece, self.encoding)
        return (pa.table({"key": block.starts + block.offset, "value": block.text()}) for block in blocks)


@contextmanager
def _unpacking(archive: InputFile, member: Member) -> Iterator[InputFile]:
    """A table is read more than once, which a compressed archive would make slow."""
    file = InputFile(archive.base, f"{archive.name}/{member.name}", member.size, archive.modified, named=archive.named)
    with member.open() as stream:
        if member.size <= MOST_HELD_BYTES:
            yield file._replace(start=stream.read())
            return
        with tempfile.NamedTemporaryFile() as held:
            held.write(head := stream.read(HEAD_BYTES))
            shutil.copyfileobj(stream, held)
            held.flush()
            yield file._replace(start=head, unpacked=held.name)
