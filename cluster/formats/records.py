"""The default input format, which reads each file as what it is."""

from collections.abc import Iterator

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.format import Format, InputFile, Piece
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines


class Records(Format):
    """SequenceFiles and Parquet give their records, photos (id, bytes), and text (byte offset, line)."""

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

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        head = piece.file.head()
        kind = containers.kind_of(piece.file, head)
        if kind is Kind.SEQUENCE:
            return containers.sequence_tables(piece, tally, self.encoding)
        if kind is Kind.PARQUET:
            return containers.parquet_tables(piece, tally)
        if kind in (Kind.TAR, Kind.ZIP) or is_photo(piece.file.name, head):
            return Photos().read(piece, tally)
        blocks = lines.blocks(piece, self.encoding)
        return (pa.table({"key": block.starts + block.offset, "value": block.text()}) for block in blocks)
