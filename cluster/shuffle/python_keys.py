"""Many keys' `order_key` at once. Text and whole numbers, which most keys are, do not pass through Python."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import LARGEST_WHOLE_FLOAT, order_key

_NUMBER = np.dtype([("kind", "u1"), ("bits", ">u8"), ("rest", "u1")])


def order_keys(keys: list[Any]) -> tuple[pa.Array, bool]:
    """Also whether they are all plain text, which `key_from` gives back."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        with suppress(UnicodeError):  # half of a surrogate pair
            joined = ("\x04" + "\0\x04".join(keys) + "\0").encode()
            if len(ends := np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) + 1) == len(keys):  # no key has a NUL
                buffers = [None, pa.py_buffer(np.append(0, ends).astype(np.int32)), pa.py_buffer(joined)]
                return pa.Array.from_buffers(pa.binary(), len(keys), buffers), True
    if kinds == {int} and max(max(keys), -min(keys)) <= LARGEST_WHOLE_FLOAT:
        return _of_numbers(np.array(keys, np.float64)), False
    try:
        of_each = {key: order_key(key) for key in set(keys)}
    except TypeError:
        unfit = next(key for key in keys if not _is_hashable(key))
        raise FacereduceError(f"a key must be hashable, such as a tuple, not {unfit!r:.80}") from None
    return pa.array(list(map(of_each.__getitem__, keys)), pa.binary()), False


def key_from(held: Any, order: bytes) -> Any:
    """Plain text need be neither held nor pickled, since its order has it. None then stands in its place."""
    return order[1:-1].decode() if held is None and order[0] == 4 else held


def _of_numbers(numbers: np.ndarray) -> pa.Array:
    packed, bits = np.empty(len(numbers), _NUMBER), numbers.view(np.uint64)
    packed["kind"], packed["bits"], packed["rest"] = 2, np.where(numbers < 0, ~bits, bits | np.uint64(1 << 63)), 128
    return pa.Array.from_buffers(pa.binary(_NUMBER.itemsize), len(packed), [None, pa.py_buffer(packed)]).cast(
        pa.binary()
    )


def _is_hashable(key: Any) -> bool:
    with suppress(TypeError):
        hash(key)
        return True
    return False
