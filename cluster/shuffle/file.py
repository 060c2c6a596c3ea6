"""The file in which a map attempt leaves its output for the reducers.

It is a series of segments, one for each spill and partition, and then an int64 index of (partition, offset, size,
CRC-32), the index's own CRC-32 and its number of rows. A segment holds compressed Arrow streams: one as a map writes
it, and several in a bundle.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import LostFile
from facereduce.cluster.shuffle.sorting import LOW_BYTES, string_words
from facereduce.cluster.storage.location import Location

_TRAILER = struct.Struct("<II")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_partitions(keys: pa.Array, partitions: int) -> np.ndarray:
    """For integers, strings and bytes. Unlike `hash`, it gives the same answer in every process and release."""
    if pa.types.is_integer(keys.type):
        return _mixed(keys.fill_null(0).to_numpy().astype(np.uint64)) % partitions
    keys = keys.cast(pa.binary())
    # Making any Arrow value from a Python one imports pandas, if that is installed, which a driver need not wait for.
    starts, lengths, words = string_words(keys.fill_null(b"") if keys.null_count else keys)
    firsts = None
    places = np.zeros(1, np.uint64)
    if lengths.max() > 8:  # one entry for each word of each key
        counts = np.maximum(1, (lengths + 7) >> 3)
        firsts = counts.cumsum() - counts
        within = 8 * (np.arange(counts.sum()) - np.repeat(firsts, counts))
        starts, lengths, places = (
            np.repeat(starts, counts) + within,
            np.repeat(lengths, counts) - within,
            within.astype(np.uint64),
        )
    hashes = _mixed((words[starts] & LOW_BYTES[np.minimum(lengths, 8)]) + places * _ODD)
    return (hashes if firsts is None else np.add.reduceat(hashes, firsts)) % partitions


def _mixed(words: np.ndarray) -> np.ndarray:
    words = words * _ODD
    return (words ^ (words >> 32)) * _ODD >> 32


class ShuffleWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self.rows = 0
        self._stream, self._offset = stream, 0
        self._index: list[tuple[int, int, int, int]] = []

    def spill(self, table: pa.Table, partition_of_row: np.ndarray, first_section: int = 0) -> None:
        self.rows += len(table)
        partition_of_row = partition_of_row.astype(np.uint16)  # which NumPy sorts by radix
        table, start = table.take(partition_of_row.argsort(kind="stable")), 0
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        for partition, count in enumerate(np.bincount(partition_of_row).tolist()):
            if count:
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=options) as writer:
                    writer.write_table(table.slice(start, count))
                self.write_segment(first_section + partition, sink.getvalue())
                start += count

    def write_segment(self, partition: int, segment: bytes | bytearray) -> None:
        self._stream.write(segment)
        self._index.append((partition, self._offset, len(segment), zlib.crc32(segment)))
        self._offset += len(segment)

    def finish(self) -> None:
        index = np.array(self._index, "<i8").tobytes()
        self._stream.write(index + _TRAILER.pack(zlib.crc32(index), len(self._index)))


class ShuffleReader:
    """Any sign of damage raises `LostFile`."""

    def __init__(self, stream: BinaryIO, name: str, size: int) -> None:
        self._stream, self._name = stream, name
        if stream.seek(0, 2) != size:
            raise LostFile(name)
        checksum, rows = _TRAILER.unpack(self.read(size - _TRAILER.size, _TRAILER.size))
        index = self.read(size - _TRAILER.size - 32 * rows, 32 * rows, checksum)
        self.index = np.frombuffer(index, "<i8").reshape(-1, 4)

    def read(self, offset: int, size: int, checksum: int | None = None) -> bytes:
        if offset < 0:
            raise LostFile(self._name)
        self._stream.seek(offset)
        if len(data := self._stream.read(size)) != size or checksum not in (None, zlib.crc32(data)):
            raise LostFile(self._name)
        return data


@contextmanager
def open_shuffle_file(location: Location, size: int) -> Iterator[ShuffleReader]:
    try:
        stream = location.open()
    except FileNotFoundError:
        raise LostFile(location.name) from None
    with stream:
        yield ShuffleReader(stream, location.name, size)


def read_partition(location: Location, size: int, partition: int) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with open_shuffle_file(location, size) as reader:
        for _, *segment in reader.index[reader.index[:, 0] == partition].tolist():
            streams = pa.BufferReader(reader.read(*segment))
            while streams.tell() < streams.size():
                yield pa.ipc.open_stream(streams, options=options).read_all()
