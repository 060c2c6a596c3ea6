"""Distinct lines, distinct values of a column, or the first whole row of each value."""

import csv
import json
import pickle
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facereduce import FacereduceError, Job, Rows
from facereduce.toolkit import (
    Column,
    Dialect,
    ExtendedJob,
    InputFile,
    Kind,
    Location,
    Output,
    Piece,
    Sources,
    Tally,
    WholeLines,
    comparable_name,
    find_column,
    first_of_each_key,
    key_starts,
    list_inputs,
    rows_of,
    sniff,
    table_of_columns,
    text_columns,
)

_KEY = "\x01key"  # a name that no column of a user has
_PLAIN = Dialect("\t", quoted=False)
_RAW_ROWS = pa.schema({Rows.FIELDS: pa.list_(pa.string())})  # which writers print with no header


def dedup_job(
    inputs: Sources,
    key: Column | None = None,
    *,
    keep_first: bool = False,
    header: bool = False,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    output: str = "",
) -> Job:
    """The first input's header names the output's columns. JSON Lines stay whole unless `output` is a table."""
    options: dict[str, Any] = {"header": header, "delimiter": delimiter, "encoding": encoding}
    rows = Rows(key, **options) if key else WholeLines(**options)
    files = [file for file in list_inputs(inputs, rows) if file.size]
    keeps_lines = Location.parse(output).suffix not in (".parquet", ".csv", ".tsv")
    dialect, columns, source, is_typed = _first_table(files, rows, keeps_lines)
    if is_typed and columns:
        typed_rows = Rows(key, only=bool(key and not keep_first), typed=True, **options)
        return FirstTypedRows(typed_rows, columns, columns[_place_of(key, columns, source)] if key else None, files)
    if not key:
        return DistinctLines(rows, dialect, columns, are_json=is_typed)
    number = _place_of(key, columns, source)
    if not keep_first:
        return DistinctValues(Rows(key, only=True, **options), columns[number] if columns else None)
    return FirstRows(rows, columns, columns[number]) if columns else FirstRawRows(rows)


def _first_table(files: list[InputFile], rows: Rows, keeps_lines: bool) -> tuple[Dialect, list[str], str, bool]:
    """Its dialect, its columns, its path, and whether its cells have types."""
    readable = (Piece.whole(file) for file in files if file.is_readable())
    for piece in rows.unpacked(readable, Tally()):
        file, kind = piece.file, sniff(piece.file)
        if kind is Kind.OTHER and not rows.is_json_lines(file):
            return (dialect := rows.dialect(file)), dialect.columns, str(file.location), False
        if not rows.required and (kind is Kind.SEQUENCE or (kind is Kind.OTHER and keeps_lines)):
            return _PLAIN, [], str(file.location), kind is Kind.OTHER
        if first := next(filter(len, (rows if rows.required else Rows()).read_files([file])), None):
            return _PLAIN, first.column_names, str(file.location), True
    return _PLAIN, [], "", False


def _place_of(key: Column, columns: list[str], source: str) -> int:
    if (number := find_column(columns, key, source) if columns else 0) >= max(1, len(columns)):
        raise FacereduceError(f"--key {key} is past the header of {source}: {', '.join(columns)}")
    return number


class _FirstOfEachKey(ExtendedJob):
    def combine_batch(self, batch: pa.Table) -> pa.Table:
        return first_of_each_key(batch)

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        return batch.take(key_starts(batch))

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.other_fields()


class DistinctLines(_FirstOfEachKey):
    def __init__(self, rows: Rows, dialect: Dialect, columns: list[str], are_json: bool = False) -> None:
        self.input_format, self.dialect, self.columns, self.are_json = rows, dialect, columns, are_json
        self.output_settings = Output(schema=_texts(["line"]))

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        """A delimited file gets each line's cells, and a header only if the input had one."""
        if self.are_json and suffix == ".jsonl":
            if others := [line for line in rows[0].to_pylist() if not _is_json_object(line)]:
                raise FacereduceError(f"the line {others[0]!r:.80} is not a JSON object. A .txt file takes it.")
            return rows.rename_columns([Rows.JSON_LINE])
        if suffix not in (".csv", ".tsv"):
            return rows
        cells = [self._cells(line) for line in rows[0].to_pylist()]
        if not self.columns:
            return pa.table([cells], schema=_RAW_ROWS)
        if any(any(row[len(self.columns) :]) for row in cells):
            raise FacereduceError("a row has more fields than the header. Write to .txt, which keeps lines whole.")
        return pa.Table.from_pylist([dict(zip(self.columns, row, strict=False)) for row in cells], _texts(self.columns))

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = {"input options": self.input_format, "delimiter": self.dialect.delimiter}
        return fields | self.other_fields("input_format", "dialect", "are_json")

    def _cells(self, line: str) -> list[str]:
        try:
            return self.dialect.fields(line)
        except csv.Error:
            return [line]


class DistinctValues(_FirstOfEachKey):
    def __init__(self, rows: Rows, column: str | None) -> None:
        self.input_format, self.column = rows, column
        self.output_settings = Output(schema=_texts([column or "key"]))

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch.rename_columns(self.output_settings.schema.names)

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        if self.column or suffix not in (".csv", ".tsv"):
            return rows
        cells = pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32), rows[0].combine_chunks())
        return pa.table([cells], schema=_RAW_ROWS)


class FirstRows(_FirstOfEachKey):
    """Files may order their columns differently: the first file's order is kept."""

    def __init__(self, rows: Rows, columns: list[str], key_column: str | None) -> None:
        self.input_format, self.columns, self.key_column = rows, columns, key_column
        self.output_settings = Output(schema=_texts(columns), sort_column=key_column)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return self._in_order(batch).select(sorted(self.columns, key=lambda name: name != self.key_column))

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        return super().reduce_batch(batch).select(self.columns)

    def _in_order(self, batch: pa.Table) -> pa.Table:
        found = {comparable_name(name): place for place, name in enumerate(batch.column_names)}
        if extra := found.keys() - set(map(comparable_name, self.columns)):
            raise FacereduceError(f"column {min(extra)!r} is not among the first file's: {', '.join(self.columns)}")
        found |= {name: place for place, name in enumerate(batch.column_names)}  # two may differ in case alone
        padded = batch.append_column("missing", pa.nulls(len(batch), pa.string()))
        places = [found.get(name, found.get(comparable_name(name), batch.num_columns)) for name in self.columns]
        schema = pa.schema(padded.field(at).with_name(name) for at, name in zip(places, self.columns, strict=True))
        return pa.table([padded[place] for place in places], schema=schema)


class FirstTypedRows(FirstRows):
    """Keys are compared as text, as in any table. With no key column, that is the whole row."""

    def __init__(self, rows: Rows, columns: list[str], key_column: str | None, files: list[InputFile]) -> None:
        super().__init__(rows, [key_column] if rows.only and key_column else columns, key_column)
        # Arrow's own types can be kept only if all the input has the same. Otherwise rows travel as Python's values.
        schemas = (_parquet_schema(file) for file in files if file.is_readable())
        first = next(schemas, None)
        self.revision = "alike" if first and all(schema == first for schema in schemas) else "mixed"

    def map_batch(self, batch: pa.Table) -> pa.Table:
        rows = self._in_order(batch)
        key = self.key_column
        keys = text_columns(rows.select([key]))[0] if key else pa.array(map(repr, rows_of(rows)), pa.string())
        if self.revision == "alike":
            return rows.add_column(0, _KEY, keys)
        return pa.table({_KEY: keys, "row": pa.array(map(pickle.dumps, rows_of(rows)), pa.binary())})

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        firsts = batch.take(key_starts(batch)).remove_column(0)
        if self.revision == "alike":
            return firsts
        rows = list(map(pickle.loads, firsts[0].to_pylist()))
        return table_of_columns({name: [row[name] for row in rows] for name in self.columns})


class FirstRawRows(_FirstOfEachKey):
    """Rows with no header, which may differ in width."""

    output_settings = Output(schema=_RAW_ROWS.insert(0, pa.field("key", pa.string())))

    def __init__(self, rows: Rows) -> None:
        self.input_format, self.key = rows, rows.required

    def map_batch(self, batch: pa.Table) -> pa.Table:
        if batch.column_names != [Rows.FIELDS] or not isinstance(self.key, int):
            raise FacereduceError("the first input has no header or no rows, but a later one has named columns.")
        return batch.add_column(0, "key", pc.list_element(batch[Rows.FIELDS], self.key - 1))

    def export_batch(self, rows: pa.Table, suffix: str) -> pa.Table:
        return rows.select([Rows.FIELDS]).cast(_RAW_ROWS) if suffix in (".csv", ".tsv", ".txt") else rows


def _is_json_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False


def _parquet_schema(file: InputFile) -> pa.Schema | None:
    with suppress(pa.ArrowInvalid), file.open() as stream:
        return pq.read_schema(stream)
    return None


def _texts(names: list[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(names, pa.string()))
