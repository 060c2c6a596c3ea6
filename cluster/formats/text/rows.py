"""Columns of text from CSV, TSV, JSON Lines, Parquet and SequenceFiles. Values stay as typed."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.containers import Kind
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.strings import slices
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import dialect, lines
from facereduce.cluster.formats.text.dialect import Dialect, comparable_name
from facereduce.cluster.formats.text.lines import Block
from facereduce.cluster.formats.values import column_values, is_tagged, table_of_columns, to_text

Column = str | int  # a header name, or a number from 1


def _exact_number(text: str) -> float | str:
    """As text if a float would lose some of its digits, since two ids might then become one."""
    try:
        number, written = float(text), Decimal(text)
    except InvalidOperation:  # its exponent is vast
        return text
    in_as_many_digits = f"{number:.{len(written.as_tuple().digits) - 1}e}"
    return number if written in (Decimal(repr(number)), Decimal(in_as_many_digits)) else text


_USUAL_JSON, _EXACT_JSON = json.JSONDecoder(), json.JSONDecoder(parse_float=_exact_number)
_JSON_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str)


class Rows(Records):
    """Tables of strings, with every column of the file, or `only` the one that is `required`.

    A row that lacks the required column is rejected. Without a header, whole rows are one list column,
    `fields`. Empty rows are counted and skipped. With `typed`, cells keep the types that their file gives them.
    """

    FIELDS = "fields"
    JSON_LINE = "\x01json"  # a column of JSON texts, which a .jsonl file gets as they are
    NOT_TEXT = "it is a photo, not text"

    def __init__(
        self,
        required: Column | None = None,
        *,
        only: bool = False,
        header: bool = True,
        names: Sequence[str] = (),
        delimiter: str | None = None,
        encoding: str = "utf-8",
        typed: bool = False,
    ) -> None:
        super().__init__(encoding)
        self.required, self.only, self.delimiter, self.typed = required, only, delimiter, typed
        self.names = (required, *names) if isinstance(required, str) else tuple(names)
        self.header = header or bool(self.names)

    def dialect(self, file: InputFile) -> Dialect:
        return dialect.sniff(file, self.encoding, self.delimiter, self.header, self.names)

    def is_json_lines(self, file: InputFile) -> bool:
        return file.content_suffix in (".jsonl", ".ndjson", ".json")

    def text_cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        quoted_by = "" if self.is_json_lines(piece.file) else self.dialect(piece.file).quoted_by
        return lines.record_cuts(piece, wanted, self.encoding, quoted_by) if quoted_by else wanted

    def unpacked(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[Piece]:
        for each in super().unpacked(pieces, tally):
            if isinstance(each, Piece):
                yield each
            else:
                tally.reject_unread(each[0], self.NOT_TEXT)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        if containers.sniff(piece.file) is not Kind.OTHER:
            return (self._from_typed(table, piece.file, tally) for table in super().read(piece, tally))
        if self.is_json_lines(piece.file):
            return (self._from_json(block, tally) for block in lines.blocks(piece, self.encoding))
        saved_as = self.dialect(piece.file)
        return (self._from_delimited(block, saved_as, tally) for block in self.data_blocks(piece, saved_as, tally))

    def data_blocks(self, piece: Piece, saved_as: Dialect, tally: Tally) -> Iterator[Block]:
        """The lines below the header that hold more than spaces and delimiters."""
        filler = np.isin(np.arange(256), list(f' \t"{saved_as.delimiter}'.encode()))
        for block in lines.blocks(piece, self.encoding, saved_as.quoted_by):
            block = block.where(block.starts + block.offset >= saved_as.data_start)
            empty = block.starts == block.ends
            if len(maybe := np.flatnonzero(filler[np.frombuffer(block.data, np.uint8)[block.starts]])):
                text = slices(block.data, block.starts[maybe], block.ends[maybe])
                text = pc.replace_substring(text, '""', "") if saved_as.quoted else text
                text = pc.utf8_trim(text, " \t" + saved_as.delimiter)
                empty[maybe] = pc.binary_length(text).to_numpy() == 0
            if empty.any():
                tally.counters["empty_rows"] += int(empty.sum())
            if not empty.all():
                yield block.where(~empty)

    def _from_delimited(self, block: Block, saved_as: Dialect, tally: Tally) -> pa.Table:
        header = saved_as.header
        needed = find_column(header or (), self.required, tally.source) if self.required else 0
        values, first, counts = _split(block, saved_as)

        reasons = {"the row has a quote that is not closed": counts == 0}
        reasons[f"the row has no column {self.required}"] = (counts > 0) & (counts <= needed)
        if header and (long := np.flatnonzero(counts > len(header))).size:
            # Most likely a delimiter inside a value, which has shifted the columns after it.
            spills = [any(values(np.arange(first[n] + len(header), first[n] + counts[n])).to_pylist()) for n in long]
            reasons[f"the row has more fields than the header's {len(header)}"] = np.isin(
                np.arange(len(counts)), long[spills]
            )
        bad = np.zeros(len(counts), bool)
        for reason, rows in reasons.items():
            bad |= rows
            for start, end in zip(block.starts[rows], block.ends[rows], strict=True):
                tally.reject_unread(block.offset + int(start), f"{reason}: {block.data[start:end].decode()[:200]}")
        if bad.any():
            first, counts = first[~bad], counts[~bad]

        def column(number: int) -> pa.Array:
            present = counts > number
            found = values(first[present] + number)
            return found if present.all() else found.take(pa.array(present.cumsum() - 1, mask=~present))

        if self.only:
            return pa.table({header[needed] if header else "key": column(needed)})
        if header:
            return pa.table([column(number) for number in range(len(header))], names=saved_as.columns)
        offsets = np.append(0, counts.cumsum())
        places = np.repeat(first - offsets[:-1], counts) + np.arange(offsets[-1])
        return pa.table({self.FIELDS: pa.ListArray.from_arrays(offsets.astype(np.int32), values(places))})

    def _from_json(self, block: Block, tally: Tally) -> pa.Table:
        rows, names = [], {comparable_name(name): name for name in self.names}
        spellings: dict[str, str] = {}
        # What rows are compared by must be exact: the required cell, or else all of them.
        decoder = _JSON_AS_TEXT if not self.typed else _USUAL_JSON if self.required else _EXACT_JSON
        if block.offset + block.starts[0] <= 3 and block.data.lstrip().startswith(b"["):
            raise FacereduceError(
                f"{tally.source} is a JSON array. Write one object on each line, as `jq -c '.[]'` does."
            )
        for start, line in zip(block.starts.tolist(), block.text().to_pylist(), strict=True):
            if not line.strip():
                tally.counters["empty_rows"] += 1
                continue
            try:
                entries = decoder.decode(line).items()
                if "\\ud" in line or "\\uD" in line:
                    to_text(dict(entries)).encode()  # half of a surrogate pair is not text
            except (ValueError, AttributeError, RecursionError):
                tally.reject_unread(block.offset + start, f"the line is not a JSON object: {line[:200]}")
                continue
            for name, _ in entries:
                if name not in spellings:
                    spellings[name] = names.setdefault(comparable_name(name), name)
            row = {spellings[name]: value for name, value in entries}
            if len(row) < len(entries):  # two of its names differ in case or spacing alone
                row = dict(entries)
                spellings |= {name: name for name in row}
            if isinstance(self.required, str) and isinstance(row.get(self.required), float):
                row[self.required] = dict(zip(row, _EXACT_JSON.decode(line).values(), strict=True))[self.required]
            rows.append(row)
        columns = {name: [row.get(name) for row in rows] for name in [*spellings.values(), *names.values()]}
        if self.typed and columns:
            table = table_of_columns(columns)
        else:
            table = pa.table({name: pa.array(map(_as_text, cells), pa.string()) for name, cells in columns.items()})
        return self._with_required(table, tally)

    def _from_typed(self, table: pa.Table, file: InputFile, tally: Tally) -> pa.Table:
        for name in self.names:
            find_column(table.column_names, name, str(file.location))
        table = table if self.typed else pa.table(text_columns(table), names=table.column_names)
        return self._with_required(table, tally)

    def _with_required(self, table: pa.Table, tally: Tally) -> pa.Table:
        if not self.required or not len(table):
            return table
        number = find_column(table.column_names, self.required, tally.source)
        if number >= table.num_columns:
            raise FacereduceError(f"{tally.source} has only {table.num_columns} columns")
        for row in table.filter(table[number].is_null()).to_pylist():
            tally.reject_unread(None, f"the row has no column {self.required}: {to_text(row)[:200]}")
        table = table.filter(table[number].is_valid())
        return table.select([number]) if self.only else table


def find_column(header: Sequence[str], column: Column, source: str) -> int:
    if isinstance(column, int):
        return column - 1
    matches = [number for number, name in enumerate(header) if name == column]
    matches = matches or [
        number for number, name in enumerate(header) if comparable_name(name) == comparable_name(column)
    ]
    if len(matches) != 1:
        amount = "more than one" if matches else "no"
        raise FacereduceError(f"{source} has {amount} column {column!r}. Its columns are: {', '.join(header)}")
    return matches[0]


def text_columns(table: pa.Table) -> list[pa.Array]:
    return [
        table[at] if field.type == pa.string() and not is_tagged(field)
        else pa.array(map(_as_text, column_values(table, at)), pa.string())
        for at, field in enumerate(table.schema)
    ]  # fmt: skip


def _as_text(value: Any) -> str | None:
    return value if value is None or type(value) is str else to_text(value)


def _split(block: Block, saved_as: Dialect) -> tuple[Any, np.ndarray, np.ndarray]:
    """A function that fetches fields by ascending number, each row's first number, and its count of fields."""
    if saved_as.spaced or (saved_as.quoted and b'"' in block.data):
        rows = []
        for line in block.text().to_pylist():
            try:
                rows.append(saved_as.fields(line))
            except csv.Error:
                rows.append([])
        parsed = pa.array(rows, pa.list_(pa.string()))
        offsets = parsed.offsets.to_numpy()
        return parsed.values.take, offsets[:-1], np.diff(offsets)

    # Without quotes, only the fields that are asked for need to be copied.
    edges = np.append(np.frombuffer(block.data, np.uint8) == ord(saved_as.delimiter), False)
    edges[block.ends] = True
    ends = np.flatnonzero(edges)
    edges[block.ends] = False
    last = np.flatnonzero(~edges[ends])
    first = np.append(0, last[:-1] + 1)
    after_gap = ends[first] < block.starts  # the fields of lines that were passed over lie before these
    first[after_gap] = np.searchsorted(ends, block.starts[after_gap])
    starts = np.append(0, ends[:-1] + 1)
    starts[first] = block.starts
    return lambda places: slices(block.data, starts[places], ends[places]), first, last - first + 1
