"""The Erlang form of MapReduce, over items in memory."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from facereduce.cluster.formats.format import batched
from facereduce.cluster.formats.values import Pair, order_key, pairs_of
from facereduce.cluster.formats.writers import Parquet
from facereduce.cluster.job.job import Job
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.run.driver import run
from facereduce.cluster.shuffle.pairs import dumps
from facereduce.cluster.storage.location import Location

Item = TypeVar("Item")
Accumulator = TypeVar("Accumulator")
Emit = Callable[[Any, Any], None]


class _Gather(Job):
    split_bytes = (64, 32 << 20)

    def __init__(self, emitter: Callable[[Emit, Any], object]) -> None:
        self.emitter = emitter

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}  # its output is never used twice

    def map(self, key: int, value: bytes) -> Iterable[Pair]:
        pairs: list[Pair] = []
        self.emitter(lambda *pair: pairs.append(pair), pickle.loads(value))
        return pairs

    def reduce(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        yield order_key(key), dumps((key, list(values)))


def mapreduce(
    f1: Callable[[Emit, Item], object],
    f2: Callable[[Any, list[Any], Accumulator], Accumulator],
    acc0: Accumulator,
    items: Iterable[Item],
    *,
    local: bool = False,
    scratch: str | os.PathLike[str] | None = None,
) -> Accumulator:
    """`f1(emit, item)` emits pairs, in parallel. `f2(key, values, acc)` then folds here, in key order.

    On a cluster of several machines, `scratch` must be a folder or URI that they all reach.
    """
    from ray import cloudpickle  # items may be of a class that only this process has

    folder = Location.parse(scratch or tempfile.gettempdir()) / f"mapreduce-{os.urandom(6).hex()}"
    folder.make_folder(private=True)
    try:
        schema = pa.schema({"key": pa.int64(), "value": pa.binary()})
        with (folder / "items.parquet").create() as stream:
            Parquet()(stream, schema, _in_small_groups(batched(enumerate(map(cloudpickle.dumps, items)), schema)))
        options = {"local": True} if local else {"max_errors": 0}
        result = run(_Gather(f1), folder / "items.parquet", folder / "groups", quiet=True, **options)
        files = [StoredFile(part.location, part.size) for part in result.parts()]
        parts = [chain.from_iterable(map(pairs_of, file.tables())) for file in files]
        for _, group in merge(*parts):
            key, values = pickle.loads(group)
            acc0 = f2(key, values, acc0)
        return acc0
    finally:
        folder.delete_folder()


def _in_small_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small row groups, since a few slow items should spread over the workers too."""
    for table in tables:
        step = len(table) // 64 + 1
        yield from (table.slice(at, step) for at in range(0, len(table), step))
