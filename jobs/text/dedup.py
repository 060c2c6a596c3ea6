"""Distinct lines, distinct values of a column, or the first whole row of each value."""

import csv
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats import containers, lines
from facereduce.cluster.formats.base import InputFile, Piece
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.dialect import Dialect, comparable_name
from facereduce.cluster.formats.inputs import Sources, list_inputs
from facereduce.cluster.formats.rows import FIELDS, Column, Rows, distinct_names, find_column, is_json_lines
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.job import Job
from facereduce.cluster.shuffle.sorting import key_starts

_RAW_ROWS = pa.schema({FIELDS: pa.list_(pa.string())})  # which writers print with no header


def dedup_job(
    inputs: Sources,
    key: Column | None = None,
    *,
    keep_first: bool = False,
    header: bool = False,
    delimiter: str | None = None,
    encoding: str = "utf-8",
) -> Job:
    """The inputs are needed here because the first one's header names the output's columns."""
    options: dict[str, Any] = {"header": header, "delimiter": delimiter, "encoding": encoding}
    rows = Rows(key, **options) if key else WholeLines(**options)
    dialect, columns, source = Dialect("\t", quoted=False), [], ""
    if first := next((file for file in list_inputs(inputs, rows) if file.size), None):
        source = str(first.location)
        if containers.sniff(first) is Kind.OTHER and not is_json_lines(first):
            dialect = rows.dialect(first)
            columns = distinct_names(dialect.header or ())
        elif key:
            columns = next((table.column_names for table in rows.read(Piece.whole(first), Tally())), [])
    if not key:
        return DistinctLines(rows, dialect, columns)
    if (number := find_column(columns, key, source) if columns else 0) >= max(1, len(columns)):
        raise FacereduceError(f"--key {key} is past the header of {source}: {', '.join(columns)}")
    if not keep_first:
        return DistinctValues(Rows(key, only=True, **options), columns[number] if columns else None)
    return FirstRows(rows, columns, columns[number]) if columns else FirstRawRows(rows)


class WholeLines(Rows):
    """Lines as they stand. In a .csv or .tsv file, a row with quoted line breaks is one line."""

    def dialect(self, file: InputFile) -> Dialect:
        if self.header or self.delimiter or lines.content_suffix(file) in (".csv", ".tsv"):
            return super().dialect(file)
        return Dialect("\t", quoted=False)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if containers.sniff(piece.file) is Kind.OTHER:
            texts = (block.text() for block in self.data_blocks(piece, self.dialect(piece.file), tally))
        else:
            tables = super().read(piece, tally)
            texts = (pc.binary_join_element_wise(*table.columns, "\t", null_handling="replace") for table in tables)
        return (pa.table({"line": text}) for text in texts)


class _FirstOfEachKey(Job):
    def combine_batch(self, batch: pa.Table) -> pa.Table:
        if batch.num_columns == 1:
            return batch.group_by(batch.column_names, use_threads=False).aggregate([])
        return batch.take(pc.index_in(pc.unique(batch[0]), batch[0].combine_chunks()))

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        return batch.take(key_starts(batch))


class DistinctLines(_FirstOfEachKey):
    def __init__(self, rows: Rows, dialect: Dialect, columns: list[str]) -> None:
        self.input_format, self.dialect, self.columns = rows, dialect, columns

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """A delimited file gets each line's cells, and a header only if the input had one."""
        if suffix not in (".csv", ".tsv"):
            return rows
        cells = [self._cells(line) for line in rows[0].to_pylist()]
        if not self.columns:
            return pa.table([cells], schema=_RAW_ROWS)
        if any(any(row[len(self.columns) :]) for row in cells):
            raise FacereduceError("a row has more fields than the header. Write to .txt, which keeps lines whole.")
        return pa.Table.from_pylist([dict(zip(self.columns, row, strict=False)) for row in cells], _texts(self.columns))

    def empty_schema(self) -> pa.Schema:
        return _texts(["line"])

    def fingerprint_fields(self) -> dict[str, Any]:
        return {"input options": self.input_format, "columns": self.columns, "delimiter": self.dialect.delimiter}

    def _cells(self, line: str) -> list[str]:
        try:
            return self.dialect.fields(line)
        except csv.Error:
            return [line]


class DistinctValues(_FirstOfEachKey):
    def __init__(self, rows: Rows, column: str | None) -> None:
        self.input_format, self.column = rows, column

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch.rename_columns(self.empty_schema().names)

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        if self.column or suffix not in (".csv", ".tsv"):
            return rows
        cells = pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32), rows[0].combine_chunks())
        return pa.table([cells], schema=_RAW_ROWS)

    def empty_schema(self) -> pa.Schema:
        return _texts([self.column or "key"])


class FirstRows(_FirstOfEachKey):
    """Files may order their columns differently: the first file's order is kept."""

    def __init__(self, rows: Rows, columns: list[str], key_column: str) -> None:
        self.input_format, self.columns, self.sort_column = rows, columns, key_column

    def map_batch(self, batch: pa.Table) -> pa.Table:
        found = {comparable_name(name): batch[name] for name in batch.column_names}
        if extra := found.keys() - set(map(comparable_name, self.columns)):
            raise FacereduceError(f"column {min(extra)!r} is not among the first file's: {', '.join(self.columns)}")
        found |= {name: batch[name] for name in batch.column_names}  # two names may differ in case alone
        key_first = sorted(self.columns, key=lambda name: name != self.sort_column)
        missing = pa.nulls(len(batch), pa.string())
        return pa.table({name: found.get(name, found.get(comparable_name(name), missing)) for name in key_first})

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        return super().reduce_batch(batch).select(self.columns)

    def empty_schema(self) -> pa.Schema:
        return _texts(self.columns)


class FirstRawRows(_FirstOfEachKey):
    """Rows with no header, which may differ in width."""

    def __init__(self, rows: Rows) -> None:
        self.input_format, self.key = rows, rows.required

    def map_batch(self, batch: pa.Table) -> pa.Table:
        if batch.column_names != [FIELDS] or not isinstance(self.key, int):
            raise FacereduceError("the first input has no header or no rows, but a later one has named columns.")
        return batch.add_column(0, "key", pc.list_element(batch[FIELDS], self.key - 1))

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        return rows.select([FIELDS]).cast(_RAW_ROWS) if suffix in (".csv", ".tsv", ".txt") else rows

    def empty_schema(self) -> pa.Schema:
        return _RAW_ROWS.insert(0, pa.field("key", pa.string()))


def _texts(names: list[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(names, pa.string()))
