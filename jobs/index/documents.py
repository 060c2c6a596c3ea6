"""Documents from tables, folders of text files, SequenceFiles and face results: an id and fields of text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Rows
from facereduce.jobs.results.face_rows import FaceRows, FlatFaces
from facereduce.toolkit import (
    Column,
    Format,
    InputFile,
    Kind,
    Piece,
    Tally,
    batched,
    comparable_name,
    find_column,
    is_photo,
    sniff,
)

ID = "\0id"
_TERMS = pa.list_(pa.string())
_TEXT_FILES = pa.schema({ID: pa.string(), "content": pa.string()})


class Documents(Format):
    def __init__(self, id: Column | None, fields: Sequence[str], delimiter: str | None, encoding: str) -> None:
        self.id, self.fields = id, tuple(fields)
        self.rows = Rows(id, names=fields, delimiter=delimiter, encoding=encoding)

    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        return [] if self._is_one_document(piece.file) else self.rows.cuts(piece, wanted)

    def batches(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
        unpacked = self.rows.unpacked(pieces, tally)
        for are_documents, run in groupby(unpacked, lambda each: self._is_one_document(each.file)):
            if are_documents:
                yield from batched(self._texts(run, tally), _TEXT_FILES)
            else:
                yield from super().batches(run, tally)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if sniff(piece.file) is Kind.SEQUENCE:
            tables = Rows(encoding=self.rows.encoding).read(piece, tally)
            tables = (table.rename_columns(["id", "content"]) for table in tables)
        else:
            tables = self.rows.read(piece, tally)
        for table in filter(len, tables):
            names = table.column_names
            if not self.id and "id" not in map(comparable_name, names):
                raise FacereduceError(f"{tally.source} has no column 'id'. Choose one with --id: {', '.join(names)}")
            number = find_column(names, self.id or "id", tally.source)
            fields = [find_column(names, name, tally.source) for name in self.fields]
            fields = fields or [other for other in range(len(names)) if other != number]
            has_id = pc.not_equal(pc.utf8_trim_whitespace(table[number].fill_null("")), "")
            for row in table.filter(pc.invert(has_id)).to_pylist():
                tally.reject_unread(None, f"the row has no id: {row!r:.200}")
            yield table.select([number, *fields]).rename_columns([ID, *(names[at] for at in fields)]).filter(has_id)

    def _is_one_document(self, file: InputFile) -> bool:
        """A text file is a table if its suffix or the options say so, or if it was named and has an id column."""
        if self.id or self.rows.is_json_lines(file) or file.content_suffix in (".csv", ".tsv", ".tab"):
            return False
        if sniff(file) is not Kind.OTHER or set(map(comparable_name, self.fields)) - {"content"}:
            return False
        header = self.rows.dialect(file).header if file.named and not self.fields else None
        return not (header and len(header) > 1 and "id" in map(comparable_name, header))

    def _texts(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[tuple[str, str]]:
        for piece in pieces:
            if is_photo(piece.file.name, b""):
                tally.reject_unread(piece.file.id, Rows.NOT_TEXT, str(piece.file.location))
            else:
                yield piece.file.id, self.rows.whole_text(piece.file)


class PhotoNames(FaceRows):
    """Each photo is a document, whose fields list the people in it, the folders above it, and when it was taken."""

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        for rows in super().read(piece, tally):
            names, offsets = FlatFaces.of(rows).columns["name"], rows["faces"].combine_chunks().offsets
            paths = zip(rows["image_id"].to_pylist(), rows["source"].to_pylist(), strict=True)
            folders = [sorted({part for path in both for part in path.split("/")[:-1] if part}) for both in paths]
            fields = {"name": pa.ListArray.from_arrays(pc.subtract(offsets, offsets[0]), names)}
            fields["folder"] = pa.array(folders, _TERMS)
            if "taken" in rows.column_names:
                dates = [[time[:4], time[:7], time[:10]] if time else [] for time in rows["taken"].to_pylist()]
                fields["date"] = pa.array(dates, _TERMS)
            yield pa.table({ID: rows["image_id"]} | fields)
