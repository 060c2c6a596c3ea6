"""Hadoop's serialised types."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import Damaged


def read_vint(read: Callable[[int], bytes]) -> int:
    first = int.from_bytes(head := read(1), signed=True)
    if not head:
        raise Damaged("a length is missing")
    if first >= -112:
        return first
    return int.from_bytes(read(-112 - first)) if first >= -120 else ~int.from_bytes(read(-120 - first))


def vint(value: int) -> bytes:
    if -112 <= value <= 127:
        return value.to_bytes(signed=True)
    magnitude, base = (value, -112) if value >= 0 else (~value, -120)
    size = (magnitude.bit_length() + 7) // 8
    return (base - size).to_bytes(signed=True) + magnitude.to_bytes(size)


@dataclass(frozen=True)
class Writable:
    """`Text` stays bytes here: whoever reads it chooses the encoding."""

    java_class: str
    arrow_type: pa.DataType
    decode: Callable[[bytes], Any]
    encode: Callable[[Any], bytes]


def _payload(data: bytes, prefix: int, size: int) -> bytes:
    if prefix + size != len(data):
        raise Damaged(f"a value claims {size:,} bytes but has {len(data) - prefix:,}")
    return data[prefix:]


def _decode_text(data: bytes) -> bytes:
    head = io.BytesIO(data[:9])
    size = read_vint(head.read)
    return _payload(data, head.tell(), size)


def _fixed(name: str, arrow_type: pa.DataType, code: str) -> Writable:
    layout = struct.Struct(">" + code)
    return Writable(_IO + name, arrow_type, lambda data: layout.unpack(_payload(data, 0, layout.size))[0], layout.pack)


_IO = "org.apache.hadoop.io."
TEXT = Writable(_IO + "Text", pa.string(), _decode_text, lambda data: vint(len(data)) + data)
BYTES = Writable(
    _IO + "BytesWritable",
    pa.binary(),
    lambda data: _payload(data, 4, int.from_bytes(data[:4])),
    lambda data: len(data).to_bytes(4) + data,
)
_WRITABLES = [
    TEXT,
    BYTES,
    Writable(_IO + "NullWritable", pa.null(), lambda data: _payload(data, 0, 0) or None, lambda _: b""),
    _fixed("BooleanWritable", pa.bool_(), "?"),
    _fixed("ByteWritable", pa.int8(), "b"),
    _fixed("ShortWritable", pa.int16(), "h"),
    _fixed("IntWritable", pa.int32(), "i"),
    _fixed("LongWritable", pa.int64(), "q"),
    _fixed("FloatWritable", pa.float32(), "f"),
    _fixed("DoubleWritable", pa.float64(), "d"),
    Writable(_IO + "VIntWritable", pa.int32(), lambda data: read_vint(io.BytesIO(data).read), vint),
    Writable(_IO + "VLongWritable", pa.int64(), lambda data: read_vint(io.BytesIO(data).read), vint),
]


def by_java_class(name: str) -> Writable:
    """A class that is not known gives its serialised bytes."""
    known = (writable for writable in _WRITABLES if writable.java_class == name)
    return next(known, Writable(name, pa.binary(), bytes, bytes))


def by_arrow_type(arrow_type: pa.DataType) -> Writable | None:
    return next((writable for writable in _WRITABLES if writable.arrow_type == arrow_type), None)
