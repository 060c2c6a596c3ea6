"""A stable sort of more rows than fit in memory."""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import column_values, is_tagged, order_key, to_text

FAN_IN = 32
ORDER = "\x01order"  # a name that no column of a user has
LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # masks
_SORTABLE = (pa.types.is_integer, pa.types.is_string, pa.types.is_large_string, pa.types.is_binary)


def with_order(table: pa.Table, column: int | str = 0) -> pa.Table:
    """Puts in front a column that Arrow sorts as `order_key` sorts the given one, unless the first already is."""
    field = table.field(column)
    if is_tagged(field) or not any(is_kind(field.type) for is_kind in _SORTABLE):
        return table.add_column(0, ORDER, pa.array(map(_order_of, column_values(table, column)), pa.binary()))
    return table if field.name == table.column_names[0] else table.add_column(0, ORDER, table[column])


def _order_of(cell: Any) -> bytes:
    """A table's column may hold what no key of a job can, such as decimals."""
    try:
        return order_key(cell)
    except FacereduceError:
        return order_key(float(cell) if isinstance(cell, Decimal) else to_text(cell))


def without_order(table: pa.Table) -> pa.Table:
    return table.remove_column(0) if table.column_names[0] == ORDER else table


def key_starts(table: pa.Table) -> np.ndarray:
    """Where each key begins in a table that is sorted by its first column."""
    ends = pc.run_end_encode(table[0].combine_chunks(), run_end_type=pa.int64()).run_ends.to_numpy()
    return np.append(0, ends)[:-1]


def sorted_tables(
    tables: Iterable[pa.Table], memory: int, shrink: Callable[[pa.Table], pa.Table] = lambda table: table
) -> Iterator[pa.Table]:
    """Sorts by the first column, holding about `memory` bytes of rows. The rest waits in temporary files."""
    chunk_bytes = memory // FAN_IN
    with ExitStack() as files:
        runs: list[tuple[int, Iterator[pa.Table]]] = []  # oldest first, each with how often it has been merged

        def spill(level: int, rows: Iterable[pa.Table]) -> None:
            runs.append((level, _spilled(rows, files.enter_context(tempfile.TemporaryFile()), chunk_bytes)))
            if len(runs) >= FAN_IN and runs[-FAN_IN][0] == level:
                full = [run for _, run in runs[-FAN_IN:]]
                del runs[-FAN_IN:]
                spill(level + 1, _merged(full))

        held, size = [], 0
        for table in tables:
            if len(table):
                held.append(table)
                size += table.nbytes
            if size >= memory:
                held = [shrink(pa.concat_tables(held))]
                if (size := held[0].nbytes) >= memory // 2:
                    spill(0, [_sorted(held.pop())])
                    size = 0
        last = _chunks([_sorted(shrink(pa.concat_tables(held)))] if held else [], chunk_bytes)
        del held
        yield from _merged([*(run for _, run in runs), last])


def _sorted(table: pa.Table) -> pa.Table:
    keys = table[0].combine_chunks()
    if (packed := _as_numbers(keys)) is not None:
        return table.take(packed.argsort(kind="stable"))
    return table.take(pc.array_sort_indices(keys, null_placement="at_start"))


def _as_numbers(keys: pa.Array) -> np.ndarray | None:
    """Strings of up to 8 bytes, as most ids are, sort three times as fast when each is read as an integer."""
    if keys.type not in (pa.string(), pa.binary()) or keys.null_count or not len(keys):
        return None
    if pc.max(pc.binary_length(keys)).as_py() > 8 or pc.any(pc.ends_with(keys, "\0")).as_py():
        return None
    starts, lengths, words = string_words(keys)
    return (words[starts] & LOW_BYTES[lengths]).byteswap()


def string_words(strings: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each string's start and length, and the little-endian 64-bit word that begins at every byte."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int32)[strings.offset : strings.offset + len(strings) + 1]
    padded = np.append(np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8))
    return offsets[:-1] - offsets[0], np.diff(offsets), np.ndarray(len(padded) - 7, "<u8", padded, strides=1)


def _chunks(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    for table in tables:
        if table.nbytes > size and len(table) > 1:
            yield from _chunks([table.slice(0, len(table) // 2), table.slice(len(table) // 2)], size)
        elif len(table):
            yield table


def _spilled(tables: Iterable[pa.Table], file: IO[bytes], chunk_bytes: int) -> Iterator[pa.Table]:
    count = 0
    for chunk in _chunks(tables, chunk_bytes):
        with pa.ipc.new_stream(file, chunk.schema) as writer:
            writer.write_table(chunk)
        count += 1
    file.seek(0)

    def read_back() -> Iterator[pa.Table]:
        with file:
            yield from (pa.ipc.open_stream(file).read_all() for _ in range(count))

    return read_back()


def _merged(runs: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Repeatedly gives out all rows up to the smallest key on which a chunk ends. Earlier runs win ties."""
    heads = {number: head for number, run in enumerate(runs) if (head := next(run, None)) is not None}

    def rank(key: pa.Scalar) -> bytes:
        return order_key(key.as_py())

    while heads:
        bound, limiting = min((rank(head[0][-1]), number) for number, head in heads.items())
        ready = []
        for number, head in list(heads.items()):
            count = (bisect_right if number <= limiting else bisect_left)(head[0], bound, key=rank)
            if count:
                ready.append(head.slice(0, count))
            if (rest := head.slice(count) if count < len(head) else next(runs[number], None)) is None:
                del heads[number]
            else:
                heads[number] = rest
        yield _sorted(pa.concat_tables(ready)) if len(ready) > 1 else ready[0]
