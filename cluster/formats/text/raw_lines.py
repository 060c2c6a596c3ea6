"""Lines of bytes, as Hadoop Streaming exchanges them with a command."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.strings import slices
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines
from facereduce.cluster.formats.values import has_sources, rows_of, to_text

HADOOP_BLOCK_BYTES = 128 << 20
HADOOP_SLOP = 0.1  # of a block, by which a file's last split may be longer
_LINES = pa.schema({"line": pa.binary()})


class RawLines(Records):
    """One column of bytes, `line`. Text need not be UTF-8. Other records are their cells, with tabs between.

    Files are cut only where Hadoop would, unless `cuts_anywhere`: a script may count on that to skip a header.
    """

    def __init__(self, encoding: str = "utf-8", cuts_anywhere: bool = False) -> None:
        super().__init__(encoding)
        self.cuts_anywhere = cuts_anywhere

    def text_cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        if self.cuts_anywhere:
            return wanted
        last = piece.end - int(HADOOP_SLOP * HADOOP_BLOCK_BYTES)
        return list(range(piece.start + HADOOP_BLOCK_BYTES, last, HADOOP_BLOCK_BYTES))

    def by_file(self, piece: Piece, tally: Tally) -> Iterator[tuple[Piece, Iterator[pa.Table]]]:
        return ((each, map(_as_lines, tables)) for each, tables in super().by_file(piece, tally))

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if sniff(piece.file) is not Kind.OTHER or is_photo(piece.file.name, piece.file.head()):
            return super().read(piece, tally)
        blocks = lines.blocks(piece, self.encoding, any_bytes=True)
        return (pa.table([block.text().view(pa.binary())], schema=_LINES) for block in blocks)


def _as_lines(table: pa.Table) -> pa.Table:
    if table.schema == _LINES:
        return table
    if has_sources(table):
        table = table.remove_column(2)
    rows = (list(row.values()) for row in rows_of(table))
    texts = ("\t".join(map(_cell, cells[:1] if cells[1:] == [None] else cells)) for cells in rows)
    return pa.table([[text.encode(errors="surrogateescape") for text in texts]], schema=_LINES)


def _cell(value: Any) -> str:
    return value.hex(" ") if isinstance(value, bytes) else to_text(value)  # as a BytesWritable prints itself


def lines_in(chunks: Iterable[bytes], source: str) -> Iterator[pa.Array]:
    """The chunks may end anywhere."""
    rest = b""
    for chunk in chunks:
        found, rest = _whole_lines(rest + chunk, final=False)
        if len(rest) > lines.MAX_LINE_BYTES:
            raise FacereduceError(f"{source} gave a line of more than {lines.MAX_LINE_BYTES >> 20} MiB.")
        if len(found):
            yield found
    if rest:
        yield _whole_lines(rest, final=True)[0]


def _whole_lines(data: bytes, final: bool) -> tuple[pa.Array, bytes]:
    ends, nexts = lines.line_ends(data, "", final)
    starts = np.append(0, nexts)
    return slices(data, starts[:-1], ends).view(pa.binary()), data[starts[-1] :]
