"""Hadoop SequenceFiles, versions 1 to 6, without a JVM."""

import io
import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from facereduce.cluster.core.errors import Damaged
from facereduce.cluster.formats.hadoop import writables
from facereduce.cluster.formats.hadoop.codecs import BY_JAVA_CLASS, CODECS, Codec
from facereduce.cluster.formats.hadoop.writables import TEXT, Writable, read_vint, vint

MAX_BYTES = 512 << 20  # of a record or a block's buffer, compressed or not
SYNC_INTERVAL = 102_400
BLOCK_BYTES = 1_000_000
SHARD_NAME = re.compile(r"part(-[mr])?-\d+")
_ESCAPE = b"\xff\xff\xff\xff"


def is_sequence_file(head: bytes) -> bool:
    """Text may begin with SEQ too, but not with a control character after it."""
    return head[:3] == b"SEQ" and len(head) > 3 and head[3] < 9


@dataclass(frozen=True)
class Header:
    key: Writable
    value: Writable
    codec: Codec | None
    in_blocks: bool
    metadata: dict[str, str]
    marker: bytes


class Reader:
    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size, self._at = stream, size, 0
        self._ahead, self._ahead_at = b"", 0
        self.header = self._read_header()
        self.header_end = self._at

    def records(self, start: int, end: int, on_damage: Callable[[int, str], None]) -> Iterator[tuple[Any, Any]]:
        """The records that follow the sync markers in [start, end), as in Hadoop.

        Damage is reported with its offset, and reading goes on at the next marker.
        """
        if start <= self.header_end:
            self._at = self.header_end if self.header_end < end else self._size
        else:
            self._skip_to_marker(start, end)
        while (offset := self._at) < self._size:
            try:
                if (length := self._take(4)) == _ESCAPE:
                    if length + self._take(16) != self.header.marker:
                        raise Damaged("a sync marker is corrupt")
                    if offset >= end:
                        return
                    if self.header.in_blocks and self._at < self._size and self._peek(20) != self.header.marker:
                        yield from self._block()
                elif self.header.in_blocks:
                    raise Damaged("a block does not begin with a sync marker")
                else:
                    yield self._record(int.from_bytes(length))
            except Damaged as damage:
                on_damage(offset, str(damage))
                self._skip_to_marker(offset + 1, end)

    def _record(self, length: int) -> tuple[Any, Any]:
        key_length = int.from_bytes(self._take(4))
        key, value = self._take(key_length), self._take(length - key_length)
        if self.header.codec:
            value = self.header.codec.decompress(value, MAX_BYTES)
        return self.header.key.decode(key), self.header.value.decode(value)

    def _block(self) -> Iterator[tuple[Any, Any]]:
        assert self.header.codec
        count = read_vint(self._take)
        key_sizes, keys, value_sizes, values = (
            io.BytesIO(self.header.codec.decompress(self._take(read_vint(self._take)), MAX_BYTES)) for _ in range(4)
        )
        for _ in range(count):
            key, value = keys.read(read_vint(key_sizes.read)), values.read(read_vint(value_sizes.read))
            yield self.header.key.decode(key), self.header.value.decode(value)
        if key_sizes.read(1) or keys.read(1) or values.read(1):
            raise Damaged(f"a block holds more than the {count:,} records it claims")

    def _read_header(self) -> Header:
        magic = self._peek(4)
        if not is_sequence_file(magic) or not 1 <= (version := self._take(4)[3]) <= 6:
            raise Damaged("it is not a SequenceFile of version 1 to 6" if magic else "the file is empty")

        def text(short: bool = False) -> str:
            size = int.from_bytes(self._take(2)) if short else read_vint(self._take)
            return self._take(size).decode(errors="replace")

        key, value = (writables.by_java_class(text(short=version < 4)) for _ in range(2))
        compressed = version > 2 and self._take(1) != b"\0"
        in_blocks = version > 3 and self._take(1) != b"\0"
        codec = CODECS["default"] if compressed or in_blocks else None
        if compressed and version > 4 and not (codec := BY_JAVA_CLASS.get(name := text())):
            raise Damaged(f"its codec {name[:100]} is not supported")
        count = int.from_bytes(self._take(4)) if version > 5 else 0
        if count > 100_000:
            raise Damaged(f"its header claims {count:,} metadata entries")
        metadata = {text(): text() for _ in range(count)}
        return Header(key, value, codec, in_blocks, metadata, _ESCAPE + (self._take(16) if version > 1 else b"?" * 16))

    def _skip_to_marker(self, start: int, end: int) -> None:
        marker, window = self.header.marker, 1 << 18
        for at in range(start, min(end, self._size), window):
            self._at = at
            if (found := self._peek(window + len(marker) - 1).find(marker)) >= 0:
                self._at += found
                return
        self._at = self._size

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= MAX_BYTES:
            raise Damaged(f"a length field says {count:,} bytes, and the limit is {MAX_BYTES:,}")
        if count > self._size - self._at:
            raise Damaged(f"the file is cut short: {count:,} bytes are due and {self._size - self._at:,} are left")
        data = self._peek(count)
        self._at += count
        return data

    def _peek(self, count: int) -> bytes:
        """Reads ahead, since each read of an object store is a request."""
        start, count = self._at - self._ahead_at, min(count, self._size - self._at)
        if start < 0 or start + count > len(self._ahead):
            self._stream.seek(self._at)
            self._ahead = self._stream.read(max(count, min(4 << 20, 4 * len(self._ahead) + 4096)))
            self._ahead_at, start = self._at, 0
            if len(self._ahead) < count:
                raise OSError("the file shrank while it was being read")
        return self._ahead[start : start + count]


class Writer:
    """Writes version 6. With a codec, values are compressed one by one, or in blocks with their keys."""

    def __init__(
        self,
        stream: BinaryIO,
        key: Writable,
        value: Writable,
        codec: Codec | None = None,
        in_blocks: bool = False,
        metadata: dict[str, str] | None = None,
        marker: bytes | None = None,
    ) -> None:
        self._stream, self._key, self._value, self._codec = stream, key, value, codec
        self._in_blocks, self._marker = in_blocks and codec is not None, marker or _ESCAPE + os.urandom(16)
        self._block: list[tuple[bytes, bytes]] = []
        self._unsynced = 0

        def texts(*strings: str) -> bytes:
            return b"".join(TEXT.encode(string.encode()) for string in strings)

        entries = sorted((metadata or {}).items())
        stream.write(b"SEQ\x06" + texts(key.java_class, value.java_class) + bytes([bool(codec), self._in_blocks]))
        stream.write((texts(codec.java_class) if codec else b"") + len(entries).to_bytes(4))
        stream.write(b"".join(texts(*entry) for entry in entries) + self._marker[4:])

    def append(self, key: Any, value: Any) -> None:
        key, value = self._key.encode(key), self._value.encode(value)
        if self._in_blocks:
            self._block.append((key, value))
            self._unsynced += len(key) + len(value) + 2
            if self._unsynced >= BLOCK_BYTES:
                self.flush()
            return
        if self._unsynced >= SYNC_INTERVAL:
            self._stream.write(self._marker)
            self._unsynced = 0
        if self._codec:
            value = self._codec.compress(value)
        self._stream.write(struct.pack(">ii", len(key) + len(value), len(key)) + key + value)
        self._unsynced += 8 + len(key) + len(value)

    def flush(self) -> None:
        if not (self._block and self._codec):
            return
        self._stream.write(self._marker + vint(len(self._block)))
        for items in zip(*self._block, strict=True):
            for plain in b"".join(vint(len(item)) for item in items), b"".join(items):
                packed = self._codec.compress(plain)
                self._stream.write(vint(len(packed)) + packed)
        self._block, self._unsynced = [], 0
