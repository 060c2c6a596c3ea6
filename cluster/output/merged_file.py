"""Writing the one file that an output's suffix asks for."""

import io
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO, cast

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.writers import Writer
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import MERGED, Workspace
from facereduce.cluster.storage.location import Location

MOST_S3_BYTES = 97 * 10**9


def stage_merged(
    workspace: Workspace, attempt: str, write: Writer, schema: pa.Schema, tables: Iterable[pa.Table], private: bool
) -> OutputFile:
    with workspace.staged(staged := f"{MERGED}-{attempt}").create(private) as stream:
        write(cast(BinaryIO, checked := _ChecksumWriter(stream, workspace.output)), schema, tables)
        return OutputFile(MERGED, staged, stream.tell(), checked.crc32)


def refuse_too_large(output: Location, size: int) -> None:
    if size > MOST_S3_BYTES and output.root.startswith("s3:"):
        raise FacereduceError(
            f"{output} would pass {MOST_S3_BYTES // 10**9} GB, the most that Arrow writes to one S3 object. Give a "
            "folder as the output."
        )


class _ChecksumWriter(io.RawIOBase):
    """Passes writes on, and keeps their CRC-32."""

    def __init__(self, stream: BinaryIO, output: Location) -> None:
        self._stream, self._output, self.crc32 = stream, output, 0

    def write(self, data: Any) -> int:
        refuse_too_large(self._output, self._stream.tell() + len(data))
        self.crc32 = zlib.crc32(data, self.crc32)
        return self._stream.write(data)

    def tell(self) -> int:
        return self._stream.tell()

    def writable(self) -> bool:
        return True
