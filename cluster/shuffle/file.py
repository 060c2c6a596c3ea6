"""The file in which a map attempt leaves its output for the reducers.

It is a series of segments, and then an int64 index of (section, spill, offset, size, CRC-32), the index's own CRC-32
and its number of rows. A section is a partition. A segment holds compressed Arrow streams: one as a map writes it, and
several in a bundle.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import LostFile
from facereduce.cluster.formats.strings import PackedBytes, contents_of, edges_of
from facereduce.cluster.shuffle.ordering import order_of
from facereduce.cluster.shuffle.sorting import in_blocks, with_order
from facereduce.cluster.storage.location import Location

SHUFFLE_VERSION = 2  # map output of another version is made again
_INDEX_SEED = 1  # of its CRC-32, so that a file of zeros is not taken for one with an empty index
_TRAILER = struct.Struct("<II")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_partitions(keys: pa.Array, partitions: int) -> np.ndarray:
    """For integers, strings and bytes. Unlike `hash`, it gives the same answer in every process and release."""
    if pa.types.is_integer(keys.type):
        return _mixed(keys.fill_null(0).to_numpy().astype(np.uint64)) % partitions
    keys = keys.cast(pa.binary())
    # Making any Arrow value from a Python one imports pandas, if that is installed, which a driver need not wait for.
    keys = keys.fill_null(b"") if keys.null_count else keys
    edges, packed = edges_of(keys), PackedBytes(contents_of(keys))
    starts, lengths = edges[:-1], np.diff(edges)
    hashes = _mixed(packed.at(starts, lengths))
    if len(long := np.flatnonzero(lengths > 8)):  # one more term for each further eight bytes
        counts = (lengths[long] - 1) >> 3
        firsts, key = counts.cumsum() - counts, np.repeat(long, counts)
        within = 8 * (np.arange(1, len(key) + 1) - np.repeat(firsts, counts))
        terms = _mixed(packed.at(starts[key] + within, lengths[key] - within) + within.astype(np.uint64) * _ODD)
        hashes[long] += np.add.reduceat(terms, firsts)
    return hashes % partitions


def _mixed(words: np.ndarray) -> np.ndarray:
    words = words * _ODD
    return (words ^ (words >> 32)) * _ODD >> 32


class ShuffleWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._offset = stream, 0
        self._spills = 0
        self._index: list[tuple[int, int, int, int, int]] = []

    def write_tables(self, section: int, tables: Iterable[pa.Table]) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        for table in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=options) as writer:
                writer.write_table(table)
            self.write_segment(section, sink.getvalue())

    def write_segment(self, section: int, segment: bytes | bytearray) -> None:
        self._stream.write(segment)
        self._index.append((section, self._spills, self._offset, len(segment), zlib.crc32(segment)))
        self._offset += len(segment)

    def finish(self) -> None:
        index = np.array(self._index, "<i8").tobytes()
        self._stream.write(index + _TRAILER.pack(zlib.crc32(index, _INDEX_SEED), len(self._index)))


class SpillWriter(ShuffleWriter):
    """A map's. If it `sorts`, each spill leaves a sorted run in each section, cut into blocks for a merge."""

    def __init__(self, stream: BinaryIO, memory: int, sorts: bool) -> None:
        super().__init__(stream)
        self.rows, self._memory, self._sorts = 0, memory, sorts

    @property
    def sorted_runs(self) -> int:
        return self._spills if self._sorts else 0

    def spill(self, table: pa.Table, partition_of_row: np.ndarray) -> None:
        self.add_to_spill(table, partition_of_row)
        self.rows += len(table)
        self._spills += 1

    def add_to_spill(self, table: pa.Table, partition_of_row: np.ndarray, first_section: int = 0) -> None:
        partition_of_row = partition_of_row.astype(np.uint16)  # which NumPy sorts by radix
        counts, start = np.bincount(partition_of_row), 0
        if self._sorts:
            table = with_order(table)
            order = order_of(table[0].combine_chunks()).rows
            order = order[partition_of_row[order].argsort(kind="stable")] if len(counts) > 1 else order
        else:
            order = partition_of_row.argsort(kind="stable")
        table = pc.take(table, order, boundscheck=False)
        for partition, count in enumerate(counts.tolist()):
            if count:
                rows = [table.slice(start, count)]
                self.write_tables(first_section + partition, in_blocks(rows, self._memory) if self._sorts else rows)
                start += count


class ShuffleReader:
    """Any sign of damage raises `LostFile`."""

    def __init__(self, stream: BinaryIO, name: str, size: int) -> None:
        self._stream, self._name = stream, name
        if stream.seek(0, 2) != size:
            raise LostFile(name)
        checksum, rows = _TRAILER.unpack(self.read(size - _TRAILER.size, _TRAILER.size))
        index = self.read(size - _TRAILER.size - 40 * rows, 40 * rows)
        if zlib.crc32(index, _INDEX_SEED) != checksum:
            raise LostFile(name)
        self.index = np.frombuffer(index, "<i8").reshape(-1, 5)

    def read(self, offset: int, size: int, checksum: int | None = None) -> bytes:
        if offset < 0:
            raise LostFile(self._name)
        self._stream.seek(offset)
        if len(data := self._stream.read(size)) != size or checksum not in (None, zlib.crc32(data)):
            raise LostFile(self._name)
        return data

    def segments(self, section: int, spill: int | None = None) -> Iterator[bytes]:
        sections, spills = self.index[:, :2].T
        is_wanted = (sections == section) & (True if spill is None else spills == spill)
        return (self.read(*segment) for _, _, *segment in self.index[is_wanted].tolist())


@contextmanager
def open_shuffle_file(location: Location, size: int) -> Iterator[ShuffleReader]:
    try:
        stream = location.open()
    except FileNotFoundError:
        raise LostFile(location.name) from None
    with stream:
        yield ShuffleReader(stream, location.name, size)


def read_section(location: Location, size: int, section: int, spill: int | None = None) -> Iterator[pa.Table]:
    """Of one spill, or of all."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with open_shuffle_file(location, size) as reader:
        for streams in map(pa.BufferReader, reader.segments(section, spill)):
            while streams.tell() < streams.size():
                yield pa.ipc.open_stream(streams, options=options).read_all()
