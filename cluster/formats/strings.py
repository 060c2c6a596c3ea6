"""Arrays of strings as NumPy sees them: bytes, and where each string begins."""

import numpy as np
import pyarrow as pa

_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # masks


def edges_of(strings: pa.Array) -> np.ndarray:
    """Where each begins in `contents_of(strings)`, and where the last ends."""
    offsets = _offsets(strings)
    return offsets - offsets[0]


def contents_of(strings: pa.Array) -> memoryview:
    """End to end, without a copy."""
    offsets = _offsets(strings)
    return memoryview(strings.buffers()[2] or b"")[offsets[0] : offsets[-1]]


def slices(data: bytes, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """The strings at ascending, disjoint ranges of valid UTF-8."""
    edges = np.empty(2 * len(starts) + 1, np.int32)
    edges[:-1:2], edges[1::2], edges[-1] = starts, ends, len(data)
    with_gaps = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(data))
    return with_gaps.take(np.arange(0, len(with_gaps), 2, dtype=np.int32))


class PackedBytes:
    """Reads eight bytes from any place as one little-endian integer."""

    def __init__(self, data: bytes | memoryview) -> None:
        padded = np.append(np.frombuffer(data, np.uint8), np.zeros(8, np.uint8))
        self._from_each_byte: np.ndarray = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)

    def at(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Past its length, a string reads as zeros."""
        packed = self._from_each_byte[starts]
        if lengths.min(initial=8) < 8:
            packed &= _LOW_BYTES.take(lengths, mode="clip")
        return packed


def _offsets(strings: pa.Array) -> np.ndarray:
    return np.frombuffer(strings.buffers()[1], np.int32)[strings.offset : strings.offset + len(strings) + 1]
