"""The lines of a table, not cut into cells."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text.dialect import Dialect
from facereduce.cluster.formats.text.rows import Rows


class WholeLines(Rows):
    """One column, `line`. In a .csv or .tsv file, a row with quoted line breaks is one line."""

    def dialect(self, file: InputFile) -> Dialect:
        if self.header or self.delimiter or file.content_suffix in (".csv", ".tsv"):
            return super().dialect(file)
        return Dialect("\t", quoted=False)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if sniff(piece.file) is Kind.OTHER:
            texts = (block.text() for block in self.data_blocks(piece, self.dialect(piece.file), tally))
        else:
            tables = super().read(piece, tally)
            texts = (pc.binary_join_element_wise(*table.columns, "\t", null_handling="replace") for table in tables)
        return (pa.table({"line": text}) for text in texts)
