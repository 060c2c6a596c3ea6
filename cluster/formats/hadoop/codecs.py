"""Hadoop's compression codecs, with a limit on what a stream may expand to."""

import bz2
import gzip
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cramjam
import pyarrow as pa

from facereduce.cluster.core.errors import Damaged

_INT = struct.Struct(">I")
_CHUNK = 200_000  # Hadoop's reader must fit a chunk in 256 KiB even where it does not compress


@dataclass(frozen=True)
class Codec:
    java_class: str
    compress: Callable[[bytes], bytes]
    _expand: Callable[[bytes, int], bytes]

    def decompress(self, data: bytes, limit: int) -> bytes:
        try:
            plain = self._expand(data, limit)
        except (zlib.error, OSError, EOFError, struct.error, cramjam.DecompressionError) as error:
            raise Damaged(f"compressed data is corrupt ({error})") from None
        if len(plain) > limit:
            raise Damaged(f"compressed data expands past the limit of {limit:,} bytes")
        return plain


def _streamed(decompressor: Callable[[], Any]) -> Callable[[bytes, int], bytes]:
    def expand(data: bytes, limit: int) -> bytes:
        stream = decompressor()
        plain = stream.decompress(data, limit + 1)
        if data and not stream.eof and len(plain) <= limit:
            raise EOFError("the stream is cut short")
        return plain

    return expand


def _expand_zstd(data: bytes, limit: int) -> bytes:
    stream, plain = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), bytearray()
    while len(plain) <= limit and (piece := stream.read(min(1 << 20, 8 * len(data) + len(plain) + 1))):
        plain += piece
    return bytes(plain)


def _framed(java_class: str, compress_chunk: Callable[..., Any], expand_chunk: Callable[..., int]) -> Codec:
    """Snappy and LZ4: frames of a plain size, then sized chunks until that much has come out."""

    def compress(data: bytes) -> bytes:
        plains = [data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK)]
        chunks = [(len(plain), bytes(compress_chunk(plain))) for plain in plains]
        return b"".join(struct.pack(">II", size, len(chunk)) + chunk for size, chunk in chunks) or _INT.pack(0)

    def expand(data: bytes, limit: int) -> bytes:
        plain, at = bytearray(), 0
        while at < len(data):
            (size,), at, filled = _INT.unpack_from(data, at), at + 4, len(plain)
            if filled + size > min(limit, 256 * len(data)):  # neither codec can do better than 255 to 1
                raise Damaged(f"a compressed frame claims {size:,} bytes")
            plain += bytes(size)
            while filled < len(plain):
                (size,), at = _INT.unpack_from(data, at), at + 4
                with memoryview(plain)[filled:] as rest:
                    filled += expand_chunk(data[at : at + size], rest)
                at += size
        return bytes(plain)

    return Codec(java_class, compress, expand)


_HADOOP = "org.apache.hadoop.io.compress."
CODECS = {
    "default": Codec(_HADOOP + "DefaultCodec", zlib.compress, _streamed(zlib.decompressobj)),
    "deflate": Codec(_HADOOP + "DeflateCodec", zlib.compress, _streamed(zlib.decompressobj)),
    "gzip": Codec(
        _HADOOP + "GzipCodec", lambda data: gzip.compress(data, 6, mtime=0), _streamed(lambda: zlib.decompressobj(31))
    ),
    "bzip2": Codec(_HADOOP + "BZip2Codec", bz2.compress, _streamed(bz2.BZ2Decompressor)),
    "snappy": _framed(_HADOOP + "SnappyCodec", cramjam.snappy.compress_raw, cramjam.snappy.decompress_raw_into),
    "lz4": _framed(
        _HADOOP + "Lz4Codec",
        lambda data: cramjam.lz4.compress_block(data, store_size=False),
        lambda chunk, target: cramjam.lz4.decompress_block_into(chunk, target, output_len=len(target)),
    ),
    "zstd": Codec(_HADOOP + "ZStandardCodec", lambda data: bytes(cramjam.zstd.compress(data)), _expand_zstd),
}
BY_JAVA_CLASS = {codec.java_class: codec for codec in CODECS.values()} | {
    "io.airlift.compress.zstd.ZstdCodec": CODECS["zstd"],
    "io.airlift.compress.snappy.SnappyCodec": CODECS["snappy"],
    "io.airlift.compress.lz4.Lz4Codec": CODECS["lz4"],
}
