"""The `order_key` of many keys at once, for the kinds that need no call of Python's for each."""

from operator import countOf
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.formats.values import LARGEST_WHOLE_FLOAT, order_key

SHORT_TEXT = 32  # characters, on average
# `order_key` puts text between this mark and a NUL, and a number's bits between the same two bytes as those of zero.
_TEXT = order_key("")[:1].decode()
_NUMBER = np.dtype([("mark", "u1"), ("bits", ">u8"), ("end", "u1")])


def of_short_texts(keys: list[Any]) -> pa.Array | None:
    """None if they are anything else, or if one has a NUL or half of a surrogate pair."""
    if not _are_all(keys, str) or sum(map(len, keys)) > SHORT_TEXT * len(keys):
        return None
    try:
        joined = (_TEXT + f"\0{_TEXT}".join(keys) + "\0").encode()
    except UnicodeError:
        return None
    if len(ends := np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) + 1) != len(keys):
        return None
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(joined)]
    return pa.Array.from_buffers(pa.large_binary(), len(keys), buffers).cast(pa.binary())


def key_from(held: Any, sort_key: bytes) -> Any:
    """Such text need be neither held nor pickled, since its sort key has it. None then stands in its place."""
    return sort_key[1:-1].decode() if held is None and sort_key[0] == ord(_TEXT) else held


def of_whole_numbers(keys: list[Any]) -> pa.Array | None:
    """None if they are anything else, or if a float cannot hold one."""
    if not _are_all(keys, int) or max(max(keys), -min(keys)) > LARGEST_WHOLE_FLOAT:
        return None
    numbers = np.array(keys, np.float64)
    packed, bits = np.frombuffer(order_key(0), _NUMBER).repeat(len(keys)), numbers.view(np.uint64)
    packed["bits"] = np.where(numbers < 0, ~bits, bits | np.uint64(1 << 63))
    return pa.Array.from_buffers(pa.binary(_NUMBER.itemsize), len(keys), [None, pa.py_buffer(packed)]).cast(pa.binary())


def _are_all(keys: list[Any], kind: type) -> bool:
    return type(keys[0]) is kind and countOf(map(type, keys), kind) == len(keys)
