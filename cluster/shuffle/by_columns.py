"""The shuffle of a job with batch reduce hooks, which ships its Arrow tables as they are."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.schemas import schema_digest
from facereduce.cluster.formats.values import column_values, pairs_of
from facereduce.cluster.job.extended_job import SplitJob
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import defines
from facereduce.cluster.shuffle.file import SpillWriter, hash_partitions
from facereduce.cluster.shuffle.grouping import Grouping
from facereduce.cluster.shuffle.pairs import Chunk, as_table, in_chunks
from facereduce.cluster.shuffle.sorting import key_starts, sorted_tables, with_order, without_order


class ByColumns(Grouping):
    def shuffle(self, chunks: Iterable[Chunk], writer: SpillWriter) -> None:
        held: list[pa.Table] = []
        size, combining = 0, self.combines
        for table in self._alike(map(as_table, chunks)):
            if combining:
                rows, table = len(table), self._combined(table)
                combining = len(table) < 0.7 * rows  # with few repeats, the reducer does the same work but once
            held.append(table)
            if (size := size + table.nbytes) >= self.memory // 2:
                self._spill(held, combining, writer)
                size = 0
        self._spill(held, combining, writer)

    def _spill(self, held: list[pa.Table], combining: bool, writer: SpillWriter) -> None:
        if not held:
            return
        table = self._combined(pa.concat_tables(held)) if combining and len(held) > 1 else pa.concat_tables(held)
        held.clear()
        if not len(table):
            return
        self.columns = schema_digest(table.schema)
        if defines(self.job, "partition"):
            writer.spill(table, self.own_partitions(column_values(table, 0), writer))
        else:
            writer.spill(table, self._hashed(table))

    def _hashed(self, table: pa.Table) -> np.ndarray:
        if self.partitions == 1:
            return np.zeros(len(table), np.uint16)
        keys = self.job.partition_keys(table) if isinstance(self.job, SplitJob) else None
        return hash_partitions(with_order(table)[0].combine_chunks() if keys is None else keys, self.partitions)

    def sort(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return sorted_tables(map(with_order, self._alike(segments)), self.memory, self._shrunk)

    def reduce(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        if not defines(self.job, "reduce_batch"):
            pairs = (pair for table in tables for pair in pairs_of(without_order(table)))
            by_key = groupby(pairs, lambda pair: _with_one_nan(pair[0]))
            groups = ((key, map(itemgetter(1), same_key)) for key, same_key in by_key)
            yield from map(as_table, in_chunks(self.call_for_each_key("reduce", groups)))
            return
        for table in self._whole_keys(tables):
            with fatal_hook(f"reduce_batch from key {without_order(table)[0][0].as_py()!r:.200}", self.options):
                reduced = self.job.reduce_batch(without_order(table))
            yield reduced

    def _whole_keys(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Holds back each table's last key, which may go on in the next. A hot key is combined as it grows."""
        held: list[pa.Table] = []
        size, most = 0, self.memory // 2
        for table in tables:
            last = int(key_starts(table)[-1])
            if last or (held and held[0][0][0] != table[0][0]):
                yield pa.concat_tables([*held, table.slice(0, last)])
                held, size, most = [], 0, self.memory // 2
            held.append(table.slice(last))
            if (size := size + held[-1].nbytes) >= most:
                held = list(filter(len, [self._shrunk(pa.concat_tables(held))]))
                size = sum(each.nbytes for each in held)
                most = max(most, 2 * size)
        if held:
            yield pa.concat_tables(held)

    def _shrunk(self, table: pa.Table) -> pa.Table:
        return with_order(self._combined(without_order(table))) if self.combines else table

    def _combined(self, table: pa.Table) -> pa.Table:
        with fatal_hook("combine", self.options):
            combined = self.job.combine_batch(table)
        if combined.schema.types != table.schema.types:
            raise FacereduceError(
                f"combine must keep the column types {table.schema.types}, not {combined.schema.types}"
            )
        return combined.rename_columns(table.column_names)

    @staticmethod
    def _alike(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        schema = None
        for table in filter(len, tables):
            schema = schema or table.schema
            if table.schema != schema:
                raise FacereduceError(
                    "a job with batch reduce hooks must give all its map output one schema, but it gave "
                    f"{list(schema)} and {list(table.schema)}"
                )
            yield table


def _with_one_nan(key: Any) -> Any:
    """NaN equals nothing, but dicts and tuples take the very same object for equal."""
    if type(key) is tuple:
        return tuple(map(_with_one_nan, key))
    return math.nan if isinstance(key, float | np.floating) and key != key else key
