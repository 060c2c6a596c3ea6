"""The two ways in which records cross the shuffle.

A job with per-record reduce hooks ships Python objects, pickled behind a sort key, so that any value arrives as
it left. A job with batch hooks ships its Arrow tables as they are.
"""

import math
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.format import BATCH_BYTES, batched
from facereduce.cluster.formats.schemas import schema_digest
from facereduce.cluster.formats.values import Pair, column_values, order_key, pairs_of, table_of
from facereduce.cluster.job.extended_job import SplitJob
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import Job, defines
from facereduce.cluster.shuffle.claims import write_claims
from facereduce.cluster.shuffle.file import ShuffleWriter, hash_partitions
from facereduce.cluster.shuffle.sorting import ORDER, key_starts, sorted_tables, with_order, without_order

Chunk: TypeAlias = pa.Table | list[Pair]
Group = tuple[Any, Iterator[Any]]
MOST_PARTITIONS = 65_536
_PICKLED = pa.schema({ORDER: pa.binary(), "group": pa.binary()})


def dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except (pickle.PicklingError, AttributeError):  # a class that was itself shipped by value
        from ray import cloudpickle

        return cloudpickle.dumps(value)


def weight_of(items: list[Any]) -> int:
    """Roughly the memory that the items take, judged from a sample."""
    sample = items[:: len(items) // 32 + 1]
    try:
        return len(items) * (len(dumps(sample)) // max(1, len(sample)) + 64)
    except TypeError as error:
        raise FacereduceError(f"the job yielded a value that cannot be stored: {error}") from None


def in_chunks(groups: Iterable[list[Pair]]) -> Iterator[list[Pair]]:
    """Joins short lists of pairs until they weigh a few megabytes."""
    chunk: list[Pair] = []
    weight = weighed = 0
    for pairs in groups:
        chunk += pairs
        if len(chunk) > weighed + min(weighed, 1024):
            weight, weighed = weight + weight_of(chunk[weighed:]), len(chunk)
            if weight >= BATCH_BYTES:
                yield chunk
                chunk, weight, weighed = [], 0, 0
    if chunk:
        yield chunk


def as_table(chunk: Chunk) -> pa.Table:
    return table_of(chunk) if isinstance(chunk, list) else chunk


def grouping_for(job: Job) -> "type[ByObjects | ByColumns]":
    return ByColumns if defines(job, "reduce_batch", "combine_batch") else ByObjects


class _Grouping:
    def __init__(self, job: Job, options: Options, partitions: int) -> None:
        self.job, self.options, self.partitions, self.memory = job, options, partitions, options.sort_memory
        self.advance: Callable[[int], None] = lambda _: None  # is told of the rows that a reducer has got through
        self.combines = defines(self.job, "combine", "combine_batch")
        self.columns = ""  # a digest of the schema of the job's own tables, once it has shuffled some

    def tracked(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            yield table
            self.advance(len(table))

    def own_partitions(self, keys: list[Any], writer: ShuffleWriter) -> np.ndarray:
        with fatal_hook("partition", self.options):
            chosen = np.array([self.job.partition(key, self.partitions) for key in keys])
        if chosen.dtype.kind not in "iub" or chosen.min() < 0 or chosen.max() >= self.partitions:
            raise FacereduceError(f"partition must return a whole number from 0 to {self.partitions - 1}")
        write_claims(writer, keys, chosen, self.partitions)
        return chosen

    def call_for_each_key(self, hook: str, groups: Iterable[Group]) -> Iterator[list[Pair]]:
        """Calls `combine` or `reduce` for each key, and passes its output on as it comes."""
        call, key, pairs = getattr(self.job, hook), None, []
        for key, values in groups:
            try:
                for new_key, value in call(key, values) or ():
                    pairs.append((new_key, value))
                    if len(pairs) >= 16:
                        yield pairs
                        pairs = []
            except Exception:
                with fatal_hook(f"{hook} of key {key!r:.200}", self.options):
                    raise
        yield pairs


class ByObjects(_Grouping):
    def shuffle(self, chunks: Iterable[Chunk], writer: ShuffleWriter) -> None:
        groups: dict[Any, list[Any]] = {}
        weight = 0
        for chunk in chunks:
            pairs = chunk if isinstance(chunk, list) else list(pairs_of(chunk))
            weight += weight_of(pairs)
            _gather(groups, pairs)
            if weight >= self.memory:
                self._spill(groups, writer)
                weight = 0
        self._spill(groups, writer)

    def _spill(self, groups: dict[Any, list[Any]], writer: ShuffleWriter) -> None:
        if self.combines:
            pairs = list(
                chain.from_iterable(self.call_for_each_key("combine", ((k, iter(v)) for k, v in groups.items())))
            )
            groups.clear()
            _gather(groups, pairs)
        keys, hashes, rows = [], [], []
        rows_of_key = self._rows_by_secondary_key if defines(self.job, "secondary_key") else self._rows_in_input_order
        for key, values in groups.items():
            order = order_key(key)
            for further_order, some in rows_of_key(key, values):
                keys.append(key)
                hashes.append(zlib.crc32(order))
                rows.append((order + further_order, dumps((key, some))))
        groups.clear()
        if rows:
            hashed = np.array(hashes) % self.partitions
            chosen = self.own_partitions(keys, writer) if defines(self.job, "partition") else hashed
            writer.spill(pa.concat_tables(batched(rows, _PICKLED)), chosen)

    def _rows_in_input_order(self, key: Any, values: list[Any]) -> list[tuple[bytes, list[Any]]]:
        """A hot key is cut into rows of moderate size, which is what lets the reducer stream it."""
        if len(values) < 8:
            return [(b"", values)]
        step = len(values) * (self.memory // 256) // weight_of(values) + 1
        return [(b"", values[at : at + step]) for at in range(0, len(values), step)]

    def _rows_by_secondary_key(self, key: Any, values: list[Any]) -> list[tuple[bytes, list[Any]]]:
        """Each value has a row, which the sort of the shuffle puts in its place, as it would the tuple of both keys."""
        try:
            return [(order_key(self.job.secondary_key(key, value)), [value]) for value in values]
        except Exception:
            with fatal_hook(f"secondary_key of key {key!r:.200}", self.options):
                raise

    def reduce(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        def without_secondary_key(row: Pair) -> bytes:
            return order_key(pickle.loads(row[1])[0])

        def groups() -> Iterator[Group]:
            key_of = without_secondary_key if defines(self.job, "secondary_key") else itemgetter(0)
            rows = (row for table in self.tracked(sorted_tables(segments, self.memory)) for row in pairs_of(table))
            for _, same_key in groupby(rows, key_of):
                pieces = (pickle.loads(row[1]) for row in same_key)
                key, first = next(pieces)
                yield key, chain(first, chain.from_iterable(values for _, values in pieces))

        return map(table_of, in_chunks(self.call_for_each_key("reduce", groups())))


class ByColumns(_Grouping):
    def shuffle(self, chunks: Iterable[Chunk], writer: ShuffleWriter) -> None:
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

    def _spill(self, held: list[pa.Table], combining: bool, writer: ShuffleWriter) -> None:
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

    def in_order(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        def shrink(table: pa.Table) -> pa.Table:
            return with_order(self._combined(without_order(table))) if self.combines else table

        return self.tracked(sorted_tables(map(with_order, self._alike(segments)), self.memory, shrink))

    def reduce(self, segments: Iterable[pa.Table]) -> Iterator[pa.Table]:
        tables = self.in_order(segments)
        if not defines(self.job, "reduce_batch"):
            pairs = (pair for table in tables for pair in pairs_of(without_order(table)))
            by_key = groupby(pairs, lambda pair: _with_one_nan(pair[0]))
            groups = ((key, map(itemgetter(1), same_key)) for key, same_key in by_key)
            yield from map(table_of, in_chunks(self.call_for_each_key("reduce", groups)))
            return
        for table in _whole_keys(tables):
            with fatal_hook(f"reduce_batch from key {without_order(table)[0][0].as_py()!r:.200}", self.options):
                reduced = self.job.reduce_batch(without_order(table))
            yield reduced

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


def _gather(groups: dict[Any, list[Any]], pairs: list[Pair]) -> None:
    try:
        for key, value in pairs:
            if (values := groups.get(key)) is None:
                values = groups.setdefault(_with_one_nan(key), [])
            values.append(value)
    except TypeError:
        raise FacereduceError(f"a key must be hashable, such as a tuple, not {key!r:.80}") from None


def _whole_keys(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Holds back each table's last key, which may go on in the next."""
    held: list[pa.Table] = []
    for table in tables:
        if last := int(key_starts(table)[-1]):
            yield pa.concat_tables([*held, table.slice(0, last)])
            held = []
        elif held and held[0][0][0] != table[0][0]:
            yield pa.concat_tables(held)
            held = []
        held.append(table.slice(last))
    if held:
        yield pa.concat_tables(held)
