"""Writing the one file that an output's suffix asks for."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import MERGED, Workspace
from facereduce.cluster.storage.location import Location

MOST_S3_BYTES = 97 * 10**9


@contextmanager
def staging_merged(workspace: Workspace, attempt: str, private: bool) -> Iterator["MergedStream"]:
    with workspace.staged(staged := f"{MERGED}-{attempt}").create(private) as stream:
        yield MergedStream(stream, workspace.output, staged)


def refuse_too_large(output: Location, size: int) -> None:
    if size > MOST_S3_BYTES and output.root.startswith("s3:"):
        raise FacereduceError(
            f"{output} would pass {MOST_S3_BYTES // 10**9} GB, the most that Arrow writes to one S3 object. Give a "
            "folder as the output."
        )


class MergedStream(io.RawIOBase):
    """Passes writes on, and keeps their CRC-32."""

    def __init__(self, stream: BinaryIO, output: Location, staged: str) -> None:
        self._stream, self._output, self._staged = stream, output, staged
        self._size = self._crc32 = 0

    @property
    def file(self) -> OutputFile:
        return OutputFile(MERGED, self._staged, self._size, self._crc32)

    def write(self, data: Any) -> int:
        self._size, self._crc32 = self._size + len(data), zlib.crc32(data, self._crc32)
        refuse_too_large(self._output, self._size)
        return self._stream.write(data)

    def tell(self) -> int:
        return self._size

    def writable(self) -> bool:
        return True
