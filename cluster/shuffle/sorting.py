"""A stable sort of more rows than fit in memory."""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from typing import IO, Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import column_values, is_tagged, order_key, to_text
from facereduce.cluster.shuffle.ordering import sorted_by_key, starts_of_keys

FAN_IN = 32  # the most runs in one merge
ORDER = "\x01order"  # a name that no column of a user has
_SORTABLE = (pa.types.is_integer, pa.types.is_string, pa.types.is_large_string, pa.types.is_binary)


def is_own_order(field: pa.Field) -> bool:
    """Whether Arrow sorts such a column as `order_key` does."""
    return not is_tagged(field) and any(is_kind(field.type) for is_kind in _SORTABLE)


def with_order(table: pa.Table, column: int | str = 0) -> pa.Table:
    """Puts in front a column that Arrow sorts as `order_key` sorts the given one, unless the first already is."""
    field = table.field(column)
    if not is_own_order(field):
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
    return starts_of_keys(table[0].combine_chunks())


def sorted_tables(
    tables: Iterable[pa.Table], memory: int, shrink: Callable[[pa.Table], pa.Table] = lambda table: table
) -> Iterator[pa.Table]:
    """Sorts by the first column, holding about `memory` bytes of rows. The rest waits in temporary files."""
    with ExitStack() as files:
        runs: list[tuple[int, Iterator[pa.Table]]] = []  # oldest first, each with how often it has been merged

        def spill(level: int, rows: Iterable[pa.Table]) -> None:
            runs.append((level, _spilled(in_blocks(rows, memory), files.enter_context(tempfile.TemporaryFile()))))
            if len(runs) >= FAN_IN and runs[-FAN_IN][0] == level:
                full = [run for _, run in runs[-FAN_IN:]]
                del runs[-FAN_IN:]
                spill(level + 1, merged(full, memory))

        held, size = [], 0
        for table in tables:
            if len(table):
                held.append(table)
                size += table.nbytes
            if size >= memory // 2:
                held = [shrink(pa.concat_tables(held))]
                if (size := held[0].nbytes) >= memory // 4:
                    spill(0, [sorted_by_key(held.pop())])
                    size = 0
        last = [sorted_by_key(shrink(pa.concat_tables(held)))] if held else []
        del held
        yield from merged([*(run for _, run in runs), last], memory)


def sorted_by_column(tables: Iterable[pa.Table], column: str | None, memory: int) -> Iterator[pa.Table]:
    """By any column, or else the first. The tables come `with_order`."""
    return sorted_tables((with_order(table, column or 0) for table in tables), memory)


def in_blocks(tables: Iterable[pa.Table], memory: int) -> Iterator[pa.Table]:
    """So small that a block of each run of a merge fits in `memory`."""
    for table in tables:
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        size = table.nbytes
        # Both halves of a dictionary column hold the whole dictionary, so halving may gain too little.
        if size > memory // FAN_IN and len(table) > 1 and sum(half.nbytes for half in halves) < 1.5 * size:
            yield from in_blocks(halves, memory)
        elif len(table):
            yield table


def merged(runs: Sequence[Iterable[pa.Table]], memory: int) -> Iterator[pa.Table]:
    """Of sorted runs, in blocks. Earlier runs win ties.

    It holds the next rows of each run. Those up to the least key on which any of them end are sorted together.
    """
    if len(runs) == 1:
        yield from in_blocks(runs[0], memory)
        return
    heads = [_Head(number, in_blocks(run, memory // 4)) for number, run in enumerate(runs)]
    while heads := [head for head in heads if head.refill()]:
        bound, limiting = min((head.last, head.number) for head in heads)
        ready = [head.take_up_to(bound, head.number <= limiting) for head in heads if head.first <= bound]
        yield from in_blocks([sorted_by_key(pa.concat_tables(ready))] if len(ready) > 1 else ready, memory)


class _Head:
    """The next rows of a run: at least a block of them, so that each step of a merge gets through many."""

    def __init__(self, number: int, blocks: Iterator[pa.Table]) -> None:
        self.number, self._blocks = number, blocks
        self._rows, self._enough = pa.table({}), 1
        self.first = self.last = b""  # the `order_key` of the first row that it holds, and of the last

    def refill(self) -> bool:
        """False once the run has ended."""
        if len(self._rows) < self._enough and (block := next(self._blocks, None)) is not None:
            self._rows = pa.concat_tables([self._rows, block]) if len(self._rows) else block
            self._enough = len(block)
        if len(self._rows):
            self.first, self.last = _rank(self._rows[0][0]), _rank(self._rows[0][-1])
        return len(self._rows) > 0

    def take_up_to(self, bound: bytes, inclusive: bool) -> pa.Table:
        count = (bisect_right if inclusive else bisect_left)(self._rows[0], bound, key=_rank)
        taken, self._rows = self._rows.slice(0, count), self._rows.slice(count)
        return taken


def _rank(key: pa.Scalar) -> bytes:
    return order_key(key.as_py())


def _spilled(blocks: Iterable[pa.Table], file: IO[bytes]) -> Iterator[pa.Table]:
    count = 0
    for block in blocks:
        with pa.ipc.new_stream(file, block.schema) as writer:
            writer.write_table(block)
        count += 1
    file.seek(0)

    def read_back() -> Iterator[pa.Table]:
        with file:
            yield from (pa.ipc.open_stream(file).read_all() for _ in range(count))

    return read_back()
