"""What per-record hooks yield, gathered into chunks of a few megabytes."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import BATCH_BYTES
from facereduce.cluster.formats.values import Pair, table_of_columns

OBJECT_BYTES = 64  # roughly, what Python adds to a pair's content
SAMPLE, MOST_UNWEIGHED = 32, 1024  # pairs


class Pairs:
    """As two lists: a tuple for each would keep the garbage collector busy. The hottest loops append to them."""

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.weigh_past = 0  # with more pairs than this, it is time to ask `is_full`
        self._weight = self._weighed = 0

    def weight(self) -> int:
        if len(self.keys) > self._weighed:
            self._weight += weight_of(self.keys, self.values, self._weighed)
            self._weighed = len(self.keys)
            self.weigh_past = self._weighed + min(self._weighed, MOST_UNWEIGHED)
        return self._weight

    def is_full(self) -> bool:
        return self.weight() >= BATCH_BYTES

    def table(self) -> pa.Table:
        return table_of_columns({"key": self.keys, "value": self.values})


Chunk: TypeAlias = pa.Table | Pairs


def in_chunks(pairs: Iterable[Pair]) -> Iterator[Pairs]:
    chunk = Pairs()
    for key, value in pairs:
        chunk.keys.append(key)
        chunk.values.append(value)
        if len(chunk.keys) > chunk.weigh_past and chunk.is_full():
            yield chunk
            chunk = Pairs()
    if chunk.keys:
        yield chunk


def weight_of(keys: list[Any] | np.ndarray, values: list[Any] | np.ndarray, start: int = 0) -> int:
    """Roughly the memory that the pairs from `start` on take, judged from a sample."""
    count = len(keys) - start
    places = slice(start, None, count // SAMPLE + 1)
    sample = list(keys[places]), list(values[places])
    return count * (len(dumps(sample)) // len(sample[0]) + OBJECT_BYTES)


def as_table(chunk: Chunk) -> pa.Table:
    return chunk.table() if isinstance(chunk, Pairs) else chunk


def dumps(value: Any) -> bytes:
    try:
        try:
            return pickle.dumps(value, 5)
        except (pickle.PicklingError, AttributeError):  # a class that was itself shipped by value
            from ray import cloudpickle

            return cloudpickle.dumps(value)
    except TypeError as error:
        raise FacereduceError(f"the job yielded a value that cannot be stored: {error}") from None
