"""The shuffle of a job with per-record reduce hooks.

A row is a key and some of its values, pickled behind their sort key, so that any value arrives as it left. Pairs are
grouped by sorting those keys: a dict of many keys would cost several cache misses for each pair.
"""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.values import order_key, pairs_of
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import defines
from facereduce.cluster.shuffle.file import ShuffleWriter
from facereduce.cluster.shuffle.grouping import Group, Grouping
from facereduce.cluster.shuffle.ordering import order_of
from facereduce.cluster.shuffle.pairs import Chunk, Pairs, as_table, dumps, in_chunks, weight_of
from facereduce.cluster.shuffle.python_keys import key_from, order_keys
from facereduce.cluster.shuffle.sorting import ORDER, sorted_tables

MOSTLY_DISTINCT = 0.6  # keys for each pair
ROWS_IN_MEMORY = 256  # a hot key is cut into rows of such a size, which is what lets the reducer stream it
_Row = tuple[bytes, tuple[Any, list[Any]]]  # the order, and what was pickled: the key as it is held, and values


class _Held(NamedTuple):
    """Pairs that have yet to be pickled. Each key's are in input order."""

    orders: pa.Array
    keys: np.ndarray  # of objects, as are the values. Plain text is left out, as None: see `key_from`.
    values: np.ndarray
    weight: int

    @classmethod
    def of(cls, pairs: Pairs) -> "_Held":
        (orders, are_text), count = order_keys(pairs.keys), len(pairs.keys)
        keys = np.full(count, None) if are_text else np.fromiter(pairs.keys, object, count)
        return cls(orders, keys, np.fromiter(pairs.values, object, count), pairs.weight())

    @classmethod
    def joined(cls, held: list["_Held"]) -> "_Held":
        orders, keys, values, weights = zip(*held, strict=True)
        return cls(pa.concat_arrays(orders), np.concatenate(keys), np.concatenate(values), sum(weights))

    def only(self, rows: np.ndarray) -> "_Held":
        keys, values, orders = self.keys[rows], self.values[rows], self.orders.take(rows)
        return _Held(orders, keys, values, orders.nbytes + weight_of(keys, values))

    def groups(self, rows: np.ndarray, is_new_key: np.ndarray) -> tuple[pa.Array, list[Any], Iterator[list[Any]]]:
        """Each key's order, the key as it is held, and its values. The rows are in the order of the keys."""
        starts, values = np.flatnonzero(is_new_key), self.values[rows].tolist()
        firsts, edges = rows[starts], [*starts.tolist(), len(rows)]
        lists = map(values.__getitem__, map(slice, edges, edges[1:]))
        return self.orders.take(firsts), self.keys[firsts].tolist(), lists


class ByObjects(Grouping):
    def shuffle(self, chunks: Iterable[Chunk], writer: ShuffleWriter) -> None:
        as_pairs = ([chunk] if isinstance(chunk, Pairs) else in_chunks(pairs_of(chunk)) for chunk in chunks)
        held = map(_Held.of, chain.from_iterable(as_pairs))
        pickled = self._pickled_one_by_one if defines(self.job, "secondary_key") else self._pickled_by_key
        tables, size = [], 0
        for pairs in self._combining(held) if self.combines else held:
            tables.append(pickled(pairs))
            if (size := size + tables[-1].nbytes) >= self.memory // 2:
                self._spill(tables, writer)
                size = 0
        self._spill(tables, writer)

    def _combining(self, incoming: Iterable[_Held]) -> Iterator[_Held]:
        """Combines whenever memory is full, and holds on to the outcome while that is much smaller."""
        held, weight = [], 0
        for each in incoming:
            held.append(each)
            if (weight := weight + each.weight) >= self.memory:
                held = self._combined(held)
                if (weight := sum(each.weight for each in held)) >= self.memory // 2:
                    yield from held
                    held, weight = [], 0
        yield from self._combined(held)

    def _combined(self, held: list[_Held]) -> list[_Held]:
        """A key that has only one value is left as it is."""
        if not held:
            return []
        pairs = _Held.joined(held)
        held.clear()
        rows, is_new_key = order_of(pairs.orders)
        is_alone = is_new_key & np.append(is_new_key[1:], True)
        orders, keys, lists = pairs.groups(rows[~is_alone], is_new_key[~is_alone])
        groups = zip(map(key_from, keys, orders.to_pylist()), map(iter, lists), strict=True)
        combined = list(map(_Held.of, in_chunks(self.call_for_each_key("combine", groups))))
        return [pairs.only(np.sort(rows[is_alone])), *combined] if is_alone.any() else combined

    def _pickled_by_key(self, pairs: _Held) -> pa.Table:
        rows, begins_row = order_of(pairs.orders)
        if begins_row.mean() > MOSTLY_DISTINCT:  # so pickle them in the order in which they lie in memory
            return _rows(pairs.orders, _one_value_each(pairs.keys.tolist(), pairs.values.tolist()), pairs.orders)
        begins_row[:: len(rows) * (self.memory // ROWS_IN_MEMORY) // pairs.weight + 1] = True
        orders, keys, lists = pairs.groups(rows, begins_row)
        return _rows(orders, zip(keys, lists, strict=True), orders)

    def _pickled_one_by_one(self, pairs: _Held) -> pa.Table:
        """The sort of the shuffle then puts each value in its place, as it would the tuple of both keys."""
        keys = list(map(key_from, pairs.keys.tolist(), pairs.orders.to_pylist()))
        values, secondary_key, secondary = pairs.values.tolist(), self.job.secondary_key, []
        for key, value in zip(keys, values, strict=True):
            try:
                secondary.append(order_key(secondary_key(key, value)))
            except Exception:
                with fatal_hook(f"secondary_key of key {key!r:.200}", self.options):
                    raise
        orders = pc.binary_join_element_wise(pairs.orders, pa.array(secondary, pa.binary()), b"")
        return _rows(orders, _one_value_each(keys, values), pairs.orders)

    def _spill(self, tables: list[pa.Table], writer: ShuffleWriter) -> None:
        if not tables:
            return
        rows = pa.concat_tables(tables)
        tables.clear()
        if defines(self.job, "partition"):
            chosen = self.own_partitions([key_from(key, order) for order, (key, _) in _unpickled(rows)], writer)
        else:
            chosen = rows["hash"].to_numpy() % self.partitions
        writer.spill(rows.drop_columns("hash"), chosen)

    def sort(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return sorted_tables(segments, self.memory)

    def reduce(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return map(as_table, in_chunks(self.call_for_each_key("reduce", self._groups(tables))))

    def _groups(self, tables: Iterable[pa.Table]) -> Iterator[Group]:
        def without_secondary_key(row: _Row) -> bytes:
            return order_key(row[1][0])

        key_of, second = without_secondary_key if defines(self.job, "secondary_key") else itemgetter(0), itemgetter(1)
        for order, rows in groupby(chain.from_iterable(map(_unpickled, tables)), key_of):
            of_key = map(second, rows)
            key, first_values = next(of_key)
            yield key_from(key, order), chain(first_values, chain.from_iterable(map(second, of_key)))


def _one_value_each(keys: list[Any], values: list[Any]) -> Iterator[tuple[Any, tuple[Any]]]:
    return zip(keys, zip(values), strict=True)


def _rows(orders: pa.Array, contents: Iterable[tuple[Any, Sequence[Any]]], orders_of_keys: pa.Array) -> pa.Table:
    hashes = np.fromiter(map(zlib.crc32, orders_of_keys.to_pylist()), np.uint32, len(orders))
    return pa.table({ORDER: orders, "group": pa.array(list(map(dumps, contents)), pa.binary()), "hash": hashes})


def _unpickled(rows: pa.Table) -> Iterator[_Row]:
    return zip(rows[ORDER].to_pylist(), map(pickle.loads, rows["group"].to_pylist()), strict=True)
