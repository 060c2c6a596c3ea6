"""Text files as arrays of lines, by Hadoop's rules: LF, CRLF or CR ends a line, and a BOM is dropped."""

import codecs
import lzma
import re
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError, NeedsOption
from facereduce.cluster.formats.format import BATCH_BYTES, InputFile, Piece
from facereduce.cluster.formats.strings import slices
from facereduce.cluster.storage.remote import is_storage_failure

MAX_LINE_BYTES = 256 << 20
COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
COMPRESSED |= {b"BZh%d1AY&SY" % n: "bz2" for n in range(1, 10)}


class Block(NamedTuple):
    """Whole lines of UTF-8."""

    offset: int  # of `data` in the file
    data: bytes
    starts: np.ndarray
    ends: np.ndarray  # before the line ending

    def text(self) -> pa.Array:
        return slices(self.data, self.starts, self.ends)

    def where(self, kept: np.ndarray) -> "Block":
        return self if kept.all() else self._replace(starts=self.starts[kept], ends=self.ends[kept])


def compression_of(head: bytes) -> str | None:
    return next((name for magic, name in COMPRESSED.items() if head.startswith(magic)), None)


def decompressed(stream: BinaryIO, compression: str | None) -> Any:
    if compression == "xz":
        return lzma.LZMAFile(stream)
    return pa.CompressedInputStream(stream, compression) if compression else stream


def is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except LookupError:
        raise FacereduceError(f"--encoding {encoding} is not an encoding that Python knows") from None


def not_decodable(file: InputFile, encoding: str, cause: str) -> FacereduceError:
    return NeedsOption(
        f"{file.location} is not {encoding.upper()} text: {cause}.",
        "--encoding",
        "Name its encoding with --encoding, such as cp1252 or utf-16.",
        "Save it as UTF-8, or in a job of your own give the `input_format` an `encoding`.",
    )


def blocks(
    piece: Piece, encoding: str, quoted_by: str = "", size: int = BATCH_BYTES, any_bytes: bool = False
) -> Iterator[Block]:
    """The lines with start < offset <= end, and the first one if start is 0.

    With `quoted_by`, a delimiter, line breaks in quoted fields end no line. Such a piece has to start at 0 or at
    one of `record_cuts`. Offsets count the bytes of the decompressed UTF-8, which with `any_bytes` need not be valid.
    """
    whole = piece.start == 0 and piece.end == piece.file.size
    offset, data = piece.start, b""
    with closing(_utf8_chunks(piece, encoding, size)) as chunks:  # type: ignore[type-var]
        final = False
        while not final and (whole or offset <= piece.end):
            final = not (chunk := next(chunks, b""))
            data += chunk
            if offset == 0 and data.startswith(codecs.BOM_UTF8):
                offset, data = 3, data[3:]
                piece = piece._replace(end=max(piece.end, 3))
            ends, nexts = line_ends(data, quoted_by, final)
            if not len(ends):
                if len(data) > MAX_LINE_BYTES:
                    raise FacereduceError(
                        f"{piece.file.location}: the line at byte {offset} is longer than {MAX_LINE_BYTES >> 20} MiB"
                    )
                continue
            block = Block(offset, data[: nexts[-1]], np.concatenate([[0], nexts[:-1]]), ends)
            if not whole:
                places = block.starts + offset
                block = block.where(((places > piece.start) | (piece.start == 0)) & (places <= piece.end))
            if len(block.starts):
                _check_text(block, piece.file, encoding, any_bytes)
                yield block
            offset, data = offset + int(nexts[-1]), data[nexts[-1] :]


def record_cuts(piece: Piece, wanted: list[int], encoding: str, quoted_by: str) -> list[int]:
    """Line endings outside quotes. Only reading from a known one can tell, so this reads the whole piece."""
    cuts: set[int] = set()
    for block in blocks(piece, encoding, quoted_by):
        ends = block.ends + block.offset
        low, high = np.searchsorted(wanted, [block.offset, ends[-1]])
        cuts.update(ends[np.searchsorted(ends, wanted[low:high])].tolist())
    return sorted(cut for cut in cuts if piece.start < cut < piece.end)


def _utf8_chunks(piece: Piece, encoding: str, size: int) -> Iterator[bytes]:
    with piece.file.open() as stream:
        compression = compression_of(stream.read(10)) if piece.start == 0 else None
        stream.seek(piece.start)
        source = decompressed(stream, compression)
        decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)()
        # Past its end, a piece needs only the rest of one line.
        left = None if compression or decoder else piece.end - piece.start
        try:
            while chunk := source.read(size if left is None else min(size, abs(left) + 4096)):
                left = None if left is None else left - len(chunk)
                if chunk := decoder.decode(chunk).encode() if decoder else chunk:
                    yield chunk
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise not_decodable(piece.file, encoding, str(error)) from None
        except (OSError, EOFError, lzma.LZMAError) as error:
            if compression and not is_storage_failure(error):
                raise FacereduceError(f"{piece.file.location} is damaged: {error}") from None
            raise


@cache
def _quoted_field(separator: str, final: bool) -> re.Pattern[bytes]:
    """A quote opens a field only at its start, and only if it is closed at the field's end."""
    delimiter, unfinished = re.escape(separator[0]), "" if final else r"|\Z"
    opening = rf'"(?:(?<![^{delimiter}\r\n]")|(?<={re.escape(separator)}"))'
    # Much tab-separated text has no quoting. Two stray quotes with both tabs and line breaks between them are
    # far likelier to be that than one field, and must not swallow the rows between them.
    contents = [r'[^"\t]', r'[^"\r\n]'] if separator == "\t" else ['[^"]']
    bodies = "|".join(rf'(?:{content}++|"")*+(?:"(?![^{delimiter}\r\n]){unfinished})' for content in contents)
    return re.compile(f"{opening}(?:{bodies})".encode())


def line_ends(data: bytes, quoted_by: str, final: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where each complete line ends, and where the next begins."""
    codes = np.frombuffer(data, np.uint8)
    if b"\r" in data:
        returns, feeds = codes == 13, codes == 10
        paired = np.append(returns[:-1] & feeds[1:], False)
        feeds[1:] &= ~paired[:-1]
        returns[-1] &= final  # its LF may be in the next chunk
        ends = np.flatnonzero(returns | feeds)
        nexts = ends + 1 + paired[ends]
    else:
        ends = np.flatnonzero(codes == 10)
        nexts = ends + 1
    if quoted_by and b'"' in data:
        spans = [edge for field in _quoted_field(quoted_by, final).finditer(data) for edge in field.span()]
        outside = np.searchsorted(spans, ends, side="right") % 2 == 0
        ends, nexts = ends[outside], nexts[outside]
    if final and len(data) > (nexts[-1] if len(nexts) else 0):
        return np.append(ends, len(data)), np.append(nexts, len(data))
    return ends, nexts


def _check_text(block: Block, file: InputFile, encoding: str, any_bytes: bool) -> None:
    if block.offset < 4 and block.data.count(0, 0, 1024) * 5 > len(block.data[:1024]):
        raise not_decodable(file, encoding, "it is full of NUL bytes, like UTF-16")
    if not any_bytes and not block.data.isascii():
        try:
            str(memoryview(block.data)[block.starts[0] : block.ends[-1]], "utf-8")
        except UnicodeDecodeError as error:
            at = int(block.starts[0]) + error.start
            raise not_decodable(file, encoding, f"byte {block.offset + at} is 0x{block.data[at]:02x}") from None
