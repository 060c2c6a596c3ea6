"""The file in which a map attempt leaves its output for the reducers.

It is a series of compressed Arrow segments, one for each spill and partition, and then an int64 index of
(partition, offset, size, CRC-32), the index's own CRC-32 and its number of rows.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from facereduce.cluster.errors import LostFile
from facereduce.cluster.formats.storage import Location
from facereduce.cluster.shuffle.sorting import LOW_BYTES, string_words

_TRAILER = struct.Struct("<II")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_partitions(keys: pa.Array, partitions: int) -> np.ndarray:
    """For integers, strings and bytes. Unlike `hash`, it gives the same answer in every process and release."""
    if pa.types.is_integer(keys.type):
        return _mixed(keys.fill_null(0).to_numpy().astype(np.uint64)) % partitions
    starts, lengths, words = string_words(keys.cast(pa.binary()).fill_null(b""))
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
        self._stream, self._offset = stream, 0
        self._index: list[tuple[int, int, int, int]] = []

    def spill(self, table: pa.Table, partition_of_row: np.ndarray) -> None:
        partition_of_row = partition_of_row.astype(np.uint16)  # which NumPy sorts by radix
        table, start = table.take(partition_of_row.argsort(kind="stable")), 0
        for partition, count in enumerate(np.bincount(partition_of_row).tolist()):
            if count:
                self._write(partition, table.slice(start, count))
                start += count

    def _write(self, partition: int, table: pa.Table) -> None:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        segment = sink.getvalue()
        self._stream.write(segment)
        self._index.append((partition, self._offset, len(segment), zlib.crc32(segment)))
        self._offset += len(segment)

    def finish(self) -> None:
        index = np.array(self._index, "<i8").tobytes()
        self._stream.write(index + _TRAILER.pack(zlib.crc32(index), len(self._index)))


def read_partition(location: Location, size: int, partition: int) -> Iterator[pa.Table]:
    def checked(stream: BinaryIO, offset: int, length: int, checksum: int | None = None) -> bytes:
        if offset < 0:
            raise LostFile(location.name)
        stream.seek(offset)
        if len(data := stream.read(length)) != length or checksum not in (None, zlib.crc32(data)):
            raise LostFile(location.name)
        return data

    try:
        stream = location.open()
    except FileNotFoundError:
        raise LostFile(location.name) from None
    with stream:
        if stream.seek(0, 2) != size:
            raise LostFile(location.name)
        checksum, rows = _TRAILER.unpack(checked(stream, size - _TRAILER.size, _TRAILER.size))
        index = np.frombuffer(checked(stream, size - _TRAILER.size - 32 * rows, 32 * rows, checksum), "<i8").reshape(
            -1, 4
        )
        for _, *segment in index[index[:, 0] == partition].tolist():
            options = pa.ipc.IpcReadOptions(use_threads=False)
            yield pa.ipc.open_stream(checked(stream, *segment), options=options).read_all()
