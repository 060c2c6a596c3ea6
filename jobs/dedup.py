"""Distinct lines, distinct values of a column, or the first whole row of each value."""

import csv
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats import containers, lines
from facereduce.cluster.formats.base import InputFile, Piece
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.dialect import Dialect, folded
from facereduce.cluster.formats.rows import FIELDS, Column, Rows, distinct_names, find_column, is_json_lines
from facereduce.cluster.inputs import Sources, list_inputs
from facereduce.cluster.job import Job
from facereduce.cluster.sorting import key_starts
from facereduce.cluster.tally import Tally


class WholeLines(Rows):
    """Lines as they stand. In a .csv or .tsv file, a row with quoted line breaks is one line."""

    def dialect(self, file: InputFile) -> Dialect:
        if self.header or self.delimiter or lines.content_suffix(file) in (".csv", ".tsv"):
            return super().dialect(file)
        return Dialect("\t", quoted=False)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if containers.sniff(piece.file) is not Kind.OTHER:
            rows = super().read(piece, tally)
            return (
                pa.table({"line": pc.binary_join_element_wise(*t.columns, "\t", null_handling="skip")}) for t in rows
            )
        return (pa.table({"line": block.text()}) for block in self.data_blocks(piece, self.dialect(piece.file), tally))


class Dedup(Job):
    def __init__(
        self,
        inputs: Sources,
        key: Column | None = None,
        *,
        keep_first: bool = False,
        header: bool = False,
        delimiter: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        """The inputs are needed here because the first one's header names the output's columns."""
        self.key, self.keep_first = key, keep_first and key is not None
        options: dict[str, Any] = {"header": header, "delimiter": delimiter, "encoding": encoding}
        self.input_format = rows = Rows(key, only=not keep_first, **options) if key else WholeLines(**options)
        files = list_inputs(inputs, rows)
        first = next((file for file in files if file.size), None)
        self.dialect = Dialect("\t", quoted=False)
        self.columns: list[str] = []
        if first and (is_json_lines(first) or containers.sniff(first) is not Kind.OTHER):
            self.columns = (
                next((table.column_names for table in rows.read(Piece.whole(first), Tally())), []) if key else []
            )
        elif first:
            self.dialect = rows.dialect(first)
            self.columns = distinct_names(self.dialect.header or ())
        self.key_name = "key" if key else "line"
        if key and self.columns:
            number = (
                0
                if len(self.columns) == 1 and not keep_first
                else find_column(self.columns, key, str(first and first.location))
            )
            if number >= len(self.columns):
                raise FacereduceError(
                    f"--key {key} is past the header of {first and first.location}: {', '.join(self.columns)}"
                )
            self.key_name = self.columns[number]
        self.sort_column = self.key_name

    def map_batch(self, batch: pa.Table) -> pa.Table:
        if not self.keep_first:
            return batch.rename_columns([self.key_name])
        if not self.columns:
            return pa.table({"key": pc.list_element(batch[FIELDS], int(self.key or 1) - 1), FIELDS: batch[FIELDS]})
        # Files may order their columns differently.
        by_name = dict(zip(map(folded, batch.column_names), batch.columns, strict=True))
        exact = dict(zip(batch.column_names, batch.columns, strict=True))
        if extra := by_name.keys() - set(map(folded, self.columns)):
            raise FacereduceError(f"column {min(extra)!r} is not among the first file's: {', '.join(self.columns)}")
        missing = pa.nulls(len(batch), pa.string())
        names = sorted(self.columns, key=lambda name: name != self.key_name)
        return pa.table({name: exact.get(name, by_name.get(folded(name), missing)) for name in names})

    def combine_batch(self, batch: pa.Table) -> pa.Table:
        if batch.num_columns == 1:
            return batch.group_by(batch.column_names, use_threads=False).aggregate([])
        return batch.take(pc.index_in(pc.unique(batch[0]), batch[0].combine_chunks()))

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        firsts = batch.take(key_starts(batch))
        return firsts.select(self.columns) if self.keep_first and self.columns else firsts

    def empty_schema(self) -> pa.Schema:
        if self.keep_first and not self.columns:
            return pa.schema({"key": pa.string(), FIELDS: pa.list_(pa.string())})
        return pa.schema(dict.fromkeys(self.columns if self.keep_first else [self.key_name], pa.string()))

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """A delimited file gets the input's own rows back, with a header only if they had one."""
        if self.keep_first and not self.columns and suffix in (".csv", ".tsv", ".txt"):
            return rows.select([FIELDS]).cast(pa.schema({FIELDS: pa.list_(pa.string())}))
        if suffix not in (".csv", ".tsv") or (self.key and self.columns):
            return rows
        fields = [[text] if self.key else self._fields(text) for text in rows[0].to_pylist()]
        if not self.columns:
            return pa.table({FIELDS: pa.array(fields, pa.list_(pa.string()))})
        if any(any(row[len(self.columns) :]) for row in fields):
            raise FacereduceError(
                "a row has more fields than the header. Write to .txt, which keeps lines as they are."
            )
        return pa.table(
            {
                name: pa.array([row[at] if at < len(row) else None for row in fields], pa.string())
                for at, name in enumerate(self.columns)
            }
        )

    def _fields(self, line: str) -> list[str]:
        try:
            return self.dialect.fields(line)
        except csv.Error:
            return [line]

    def fingerprint_fields(self) -> dict[str, Any]:
        return {"key": self.key, "keep": self.keep_first, "columns": self.columns, "input options": self.input_format}
