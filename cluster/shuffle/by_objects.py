"""The shuffle of a job with per-record reduce hooks.

A row is a key and some of its values, pickled behind their sort key, so that any value arrives as it left.
"""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.values import order_key, pairs_of
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import defines
from facereduce.cluster.shuffle.file import SpillWriter
from facereduce.cluster.shuffle.grouping import Group, Grouping
from facereduce.cluster.shuffle.held_pairs import Groups, HeldPairs
from facereduce.cluster.shuffle.pairs import Chunk, Pairs, as_table, dumps, in_chunks
from facereduce.cluster.shuffle.python_keys import key_from
from facereduce.cluster.shuffle.sorting import ORDER, sorted_tables

MOSTLY_DISTINCT = 0.6  # keys for each pair
ROWS_IN_MEMORY = 256  # so many of a hot key's rows fill `sort_memory`
_Row = tuple[bytes, tuple[Any, list[Any]]]  # the sort key, and what was pickled: the key as it is held, and values


class ByObjects(Grouping):
    def shuffle(self, chunks: Iterable[Chunk], writer: SpillWriter) -> None:
        as_pairs = ([chunk] if isinstance(chunk, Pairs) else in_chunks(pairs_of(chunk)) for chunk in chunks)
        tables: list[pa.Table] = []
        keys: list[Any] = []  # of each row, if the job's `partition` wants them
        size = 0
        for groups in self._groups_for_rows(chain.from_iterable(as_pairs)):
            tables.append(self._rows(groups))
            keys += groups.whole_keys() if defines(self.job, "partition") else ()
            del groups  # and their values, before the next are gathered
            if (size := size + tables[-1].nbytes) >= self.memory // 2:
                self._spill(tables, keys, writer)
                tables, keys, size = [], [], 0
        if tables:
            self._spill(tables, keys, writer)

    def _groups_for_rows(self, chunks: Iterable[Pairs]) -> Iterator[Groups]:
        held = HeldPairs()
        for pairs in chunks:
            is_first = not held.count
            held.add(pairs)
            if is_first and self._gain_little_by_waiting(held):
                yield held.ungrouped()
                held = HeldPairs()
            elif held.weight >= self.memory and (held := self._combined(held)).weight >= self.memory // 2:
                yield self._cut_into_rows(held)
                held = HeldPairs()
        if (held := self._combined(held)).count:
            yield self._cut_into_rows(held)

    def _gain_little_by_waiting(self, held: HeldPairs) -> bool:
        """Values are pickled much faster while they are still in the processor's cache."""
        if self.combines or held.has_slow_keys:
            return False
        return defines(self.job, "secondary_key") or held.share_of_distinct_keys() > MOSTLY_DISTINCT

    def _combined(self, held: HeldPairs) -> HeldPairs:
        """A key that has only one value is left as it is."""
        if not self.combines or not held.count:
            return held
        groups, combined = held.grouped(), HeldPairs()
        combined.add_single(groups.only(groups.sizes == 1))
        several = groups.only(groups.sizes > 1)
        each_key = zip(several.whole_keys(), map(iter, several.lists()), strict=True)
        for pairs in in_chunks(self.call_for_each_key("combine", each_key)):
            combined.add(pairs)
        combined.weigh_in_full()
        return combined

    def _cut_into_rows(self, held: HeldPairs) -> Groups:
        """With a secondary key, each value has a row. Else a hot key has several, so that the reducer can stream it."""
        most = held.count * (self.memory // ROWS_IN_MEMORY) // held.weight + 1
        return held.grouped().cut(1 if defines(self.job, "secondary_key") else most)

    def _rows(self, groups: Groups) -> pa.Table:
        sort_keys, keys = groups.sort_keys, groups.keys.tolist()
        hashes = np.fromiter(map(zlib.crc32, sort_keys.to_pylist()), np.uint32, len(keys))
        if defines(self.job, "secondary_key"):  # the sort then places each value, as it would the tuple of both keys
            keys = list(groups.whole_keys())
            secondary = pa.array(map(self._secondary_sort_key, keys, groups.values.tolist()), pa.binary())
            sort_keys = pc.binary_join_element_wise(sort_keys, secondary, b"")
        pickles = list(map(dumps, zip(keys, groups.lists(), strict=True)))
        return pa.table({ORDER: sort_keys, "group": pa.array(pickles, pa.binary()), "hash": hashes})

    def _secondary_sort_key(self, key: Any, value: Any) -> bytes:
        try:
            return order_key(self.job.secondary_key(key, value))
        except Exception:
            with fatal_hook(f"secondary_key of key {key!r:.200}", self.options):
                raise

    def _spill(self, tables: list[pa.Table], keys: list[Any], writer: SpillWriter) -> None:
        rows = pa.concat_tables(tables)
        chosen = self.own_partitions(keys, writer) if keys else rows["hash"].to_numpy() % self.partitions
        writer.spill(rows.drop_columns("hash"), chosen)

    def sort(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return sorted_tables(segments, self.memory)

    def reduce(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return map(as_table, in_chunks(self.call_for_each_key("reduce", self._each_key(tables))))

    def _each_key(self, tables: Iterable[pa.Table]) -> Iterator[Group]:
        def without_secondary_key(row: _Row) -> bytes:
            return order_key(row[1][0])

        key_of, second = without_secondary_key if defines(self.job, "secondary_key") else itemgetter(0), itemgetter(1)
        for sort_key, rows in groupby(chain.from_iterable(map(_unpickled, tables)), key_of):
            of_key = map(second, rows)
            key, first_values = next(of_key)
            yield key_from(key, sort_key), chain(first_values, chain.from_iterable(map(second, of_key)))


def _unpickled(rows: pa.Table) -> Iterator[_Row]:
    return zip(rows[ORDER].to_pylist(), map(pickle.loads, rows["group"].to_pylist()), strict=True)
