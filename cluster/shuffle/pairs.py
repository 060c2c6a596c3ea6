"""What per-record hooks yield, gathered into chunks of a few megabytes."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, TypeAlias

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import BATCH_BYTES
from facereduce.cluster.formats.values import Pair, table_of_columns

PROTOCOL = 5
OBJECT_BYTES = 64  # roughly, what Python adds to a pair's content
SAMPLE, MOST_UNWEIGHED = 32, 1024  # pairs


class Pairs:
    """As two lists: a tuple for each would keep the garbage collector busy. The hottest loops append to them."""

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.next_weighing = 0  # with more pairs than this, it is time to ask `is_full`
        self._weight = self._weighed = 0

    def weight(self) -> int:
        """Roughly the memory that they take, judged from a sample of those that are new."""
        if new := len(self.keys) - self._weighed:
            places = slice(self._weighed, None, new // SAMPLE + 1)
            sample = self.keys[places], self.values[places]
            self._weight += new * (len(dumps(sample)) // len(sample[0]) + OBJECT_BYTES)
            self._weighed = len(self.keys)
            self.next_weighing = self._weighed + min(self._weighed, MOST_UNWEIGHED)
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
        if len(chunk.keys) > chunk.next_weighing and chunk.is_full():
            yield chunk
            chunk = Pairs()
    if chunk.keys:
        yield chunk


def as_table(chunk: Chunk) -> pa.Table:
    return chunk.table() if isinstance(chunk, Pairs) else chunk


def dumps_each(values: Callable[[], Iterable[Any]]) -> list[bytes]:
    """Without a call of Python's for each, unless one needs the care of `dumps`."""
    try:
        return list(map(pickle.dumps, values(), repeat(PROTOCOL)))
    except (pickle.PicklingError, AttributeError, TypeError):
        return list(map(dumps, values()))


def dumps(value: Any) -> bytes:
    try:
        try:
            return pickle.dumps(value, PROTOCOL)
        except (pickle.PicklingError, AttributeError):  # a class that was itself shipped by value
            from ray import cloudpickle

            return cloudpickle.dumps(value)
    except TypeError as error:
        raise FacereduceError(f"the job yielded a value that cannot be stored: {error}") from None
