"""A map's pairs while they wait to be combined or pickled, and how they are grouped by key.

Short text and whole numbers are grouped by sorting, since a dict of many keys would cost several cache misses for each
pair. Any other key has a sort key that is slow to make, or long. A dict then finds the first pair with that key, and
only that pair gets one.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import order_key
from facereduce.cluster.shuffle.ordering import order_of
from facereduce.cluster.shuffle.pairs import OBJECT_BYTES, Pairs, dumps
from facereduce.cluster.shuffle.python_keys import key_from, of_short_texts, of_whole_numbers


class Groups(NamedTuple):
    """Keys, each with a stretch of the values, which are in input order."""

    sort_keys: pa.Array  # [groups]
    keys: np.ndarray  # [groups] of objects. Short text is left out, as None: see `key_from`.
    sizes: np.ndarray  # [groups]
    values: np.ndarray  # [pairs] of objects

    def only(self, is_kept: np.ndarray) -> "Groups":
        values = self.values[is_kept.repeat(self.sizes)]
        return Groups(self.sort_keys.filter(is_kept), self.keys[is_kept], self.sizes[is_kept], values)

    def cut(self, most: int) -> "Groups":
        """So that no group has more than `most` values."""
        cuts = (self.sizes + most - 1) // most
        group, sizes = np.arange(len(cuts)).repeat(cuts), np.full(cuts.sum(), most)
        sizes[cuts.cumsum() - 1] = self.sizes - (cuts - 1) * most
        return Groups(self.sort_keys.take(group), self.keys[group], sizes, self.values)

    def whole_keys(self) -> Iterator[Any]:
        return map(key_from, self.keys.tolist(), self.sort_keys.to_pylist())

    def lists(self) -> Iterator[Any]:
        """Of each group's values."""
        if len(self.values) == len(self.sizes):
            return zip(self.values.tolist())
        return cut_at(self.sizes.cumsum() - self.sizes, self.values.tolist())


class HeldPairs:
    def __init__(self) -> None:
        self.count = self.weight = 0
        self._first_pair_by_key: dict[Any, int] = {}
        # Each list has an array for each call of `add`. A pair that has a sort key of its own is its own leader.
        self._leaders: list[np.ndarray] = []  # [pairs]
        self._values: list[np.ndarray] = []  # [pairs]
        self._sort_keys: list[pa.Array] = []  # [leaders]
        self._keys: list[np.ndarray] = []  # [leaders]

    def add(self, pairs: Pairs) -> None:
        leaders = np.arange(self.count, self.count + len(pairs.keys))
        if (sort_keys := of_short_texts(pairs.keys)) is not None:
            keys = np.full(len(leaders), None)
        elif (sort_keys := of_whole_numbers(pairs.keys)) is not None:
            keys = _objects(pairs.keys)
        else:
            own, leaders = leaders, self._first_pairs(pairs.keys)
            keys = _objects(pairs.keys)[leaders == own]
            sort_keys = pa.array(map(order_key, keys.tolist()), pa.binary())
        self._add(leaders, _objects(pairs.values), sort_keys, keys)
        self.weight += pairs.weight()

    def add_single(self, groups: Groups) -> None:
        """Groups of one value each."""
        self._add(np.arange(self.count, self.count + len(groups.keys)), groups.values, groups.sort_keys, groups.keys)

    def weigh_in_full(self) -> None:
        """A sample would miss the one value that a combiner keeps growing."""
        pickled = sum(len(dumps(values.tolist())) for values in self._values)
        self.weight = pickled + sum(each.nbytes for each in self._sort_keys) + OBJECT_BYTES * self.count

    def share_of_distinct_keys(self) -> float:
        return order_of(pa.concat_arrays(self._sort_keys)).is_new_key.sum() / self.count

    @property
    def has_slow_keys(self) -> bool:
        return bool(self._first_pair_by_key)

    def ungrouped(self) -> Groups:
        """Each pair by itself, in input order. Not for slow keys."""
        keys, values = np.concatenate(self._keys), np.concatenate(self._values)
        return Groups(pa.concat_arrays(self._sort_keys), keys, np.ones(self.count, np.int64), values)

    def grouped(self) -> Groups:
        sort_keys = pa.concat_arrays(self._sort_keys)
        rows, is_new_key = order_of(sort_keys)
        firsts, sizes = rows[is_new_key], np.diff(np.flatnonzero(is_new_key), append=len(rows))
        if len(rows) < self.count:  # from the order of the leaders to that of all the pairs
            leaders, group_of = np.concatenate(self._leaders), np.empty(self.count, np.int64)
            group_of[np.flatnonzero(leaders == np.arange(self.count))[rows]] = is_new_key.cumsum() - 1
            groups = group_of[leaders]
            rows, sizes = np.sort(groups << 32 | np.arange(self.count)) & 0xFFFFFFFF, np.bincount(groups)
        keys, values = np.concatenate(self._keys)[firsts], np.concatenate(self._values)[rows]
        return Groups(sort_keys.take(firsts), keys, sizes, values)

    def _add(self, leaders: np.ndarray, values: np.ndarray, sort_keys: pa.Array, keys: np.ndarray) -> None:
        self._leaders.append(leaders)
        self._values.append(values)
        self._sort_keys.append(sort_keys)
        self._keys.append(keys)
        self.count += len(values)
        self.weight += sort_keys.nbytes

    def _first_pairs(self, keys: list[Any]) -> np.ndarray:
        numbers = count(self.count)
        try:
            return np.fromiter(map(self._first_pair_by_key.setdefault, keys, numbers), np.int64, len(keys))
        except TypeError:
            unfit = keys[next(numbers) - 1 - self.count]
            raise FacereduceError(f"a key must be hashable, such as a tuple, not {unfit!r:.80}") from None


def cut_at(starts: np.ndarray, items: list[Any]) -> Iterator[list[Any]]:
    edges = [*starts.tolist(), len(items)]
    return map(items.__getitem__, map(slice, edges, edges[1:]))


def _objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
