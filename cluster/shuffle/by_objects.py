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
from facereduce.cluster.shuffle.held_pairs import Groups, HeldPairs, cut_at
from facereduce.cluster.shuffle.pairs import Chunk, Pairs, as_table, dumps_each, in_chunks
from facereduce.cluster.shuffle.python_keys import key_from
from facereduce.cluster.shuffle.sorting import ORDER, key_starts, sorted_tables

MOSTLY_DISTINCT = 0.6  # keys for each pair
ROWS_IN_MEMORY = 256  # so many of a hot key's rows fill `sort_memory`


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
        held, waits = HeldPairs(), True
        for pairs in chunks:
            held.add(pairs)
            may_go_ungrouped = held.count == len(pairs.keys) and not held.has_slow_keys
            if may_go_ungrouped and waits:
                waits = self._gains_by_waiting(held)
            if may_go_ungrouped and not waits:
                yield held.ungrouped()
                held = HeldPairs()
            elif held.weight >= self.memory and (held := self._combined(held)).weight >= self.memory // 2:
                yield self._cut_into_rows(held)
                held = HeldPairs()
        if (held := self._combined(held)).count:
            yield self._cut_into_rows(held)

    def _gains_by_waiting(self, held: HeldPairs) -> bool:
        """If few keys repeat, values are best pickled at once, while they are still in the processor's cache."""
        if self.combines:
            return True
        return not defines(self.job, "secondary_key") and held.share_of_distinct_keys() < MOSTLY_DISTINCT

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
        pickles = dumps_each(lambda: zip(groups.keys.tolist(), groups.lists(), strict=True))
        hashes = np.fromiter(map(zlib.crc32, groups.sort_keys.to_pylist()), np.uint32, len(pickles))
        columns = {"key": groups.sort_keys, "pickle": pa.array(pickles, pa.binary()), "hash": hashes}
        if not defines(self.job, "secondary_key"):
            return pa.table(columns)
        # The sort of the shuffle then places each value, as it would the tuple of both keys.
        secondary = pa.array(map(self._secondary_sort_key, groups.whole_keys(), groups.values.tolist()), pa.binary())
        return pa.table({ORDER: pc.binary_join_element_wise(groups.sort_keys, secondary, b"")} | columns)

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
        return map(as_table, in_chunks(self.call_for_each_key("reduce", _each_key(tables))))


def _each_key(tables: Iterable[pa.Table]) -> Iterator[Group]:
    """A key's rows may go on in further tables. They are unpickled only as its values are asked for."""
    second = itemgetter(1)
    for sort_key, in_each_table in groupby(chain.from_iterable(map(_pickles_by_key, tables)), itemgetter(0)):
        rows = map(pickle.loads, chain.from_iterable(map(second, in_each_table)))
        key, first_values = next(rows)
        yield key_from(key, sort_key), chain(first_values, chain.from_iterable(map(second, rows)))


def _pickles_by_key(rows: pa.Table) -> Iterator[tuple[bytes, list[bytes]]]:
    starts = key_starts(rows.select(["key"]))
    return zip(rows["key"].take(starts).to_pylist(), cut_at(starts, rows["pickle"].to_pylist()), strict=True)
