"""Object stores and HDFS through `pyarrow.fs`, with their quirks evened out."""

import errno
import io
import re
import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa
from pyarrow import fs

from facereduce.cluster.core.errors import FacereduceError

RETRY_PAUSES = (0.2, 1, 3, 8)
LEAST_FETCH, MOST_READ_AHEAD = 256 << 10, 8 << 20
_DENIED = re.compile(r"ACCESS_DENIED|PERMISSION_DENIED|AuthorizationPermissionMismatch|Permission denied|status 403")
P = ParamSpec("P")
T = TypeVar("T")


class StoreError(OSError):
    """Sets a store's failure apart from the bare `OSError` that Arrow raises for corrupt data."""


def is_storage_failure(error: BaseException | None) -> bool:
    """If so, the error says nothing about the file that was being read."""
    # EINVAL comes of seeking to a corrupt offset.
    return isinstance(error, StoreError) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL))


@cache
def file_system(root: str) -> tuple[fs.FileSystem, str]:
    """And the path of the root in it."""
    try:
        return fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise FacereduceError(f"cannot open {root.rpartition('@')[2]}: {error}") from None


def request(operation: Callable[P, T]) -> Callable[P, T]:
    """Tries again for a while, unless the file is missing or access is denied. Arrow gives a denial no number."""

    @wraps(operation)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                return operation(*args, **kwargs)
            except FileNotFoundError as error:
                raise FileNotFoundError(errno.ENOENT, error.strerror or str(error)) from None
            except OSError as error:
                if isinstance(error, PermissionError) or _DENIED.search(str(error)):
                    raise PermissionError(errno.EACCES, error.strerror or str(error)) from None
                if (pause := next(pauses, None)) is None:
                    raise StoreError(str(error)) from error
                time.sleep(pause)

    return retrying


@request
def _open(store: fs.FileSystem, path: str) -> tuple[pa.NativeFile, int]:
    file = store.open_input_file(path)
    if file.closed:  # on GCS this question makes a request, and such is the answer if that fails
        raise OSError(f"{path} could not be opened")
    return file, file.size()


class RemoteFile(io.RawIOBase):
    """Keeps its own position, since on GCS a seek is a request, and one to the end of a file fails.

    It reads further ahead the longer its reader goes forward, so that small reads cost few requests.
    """

    def __init__(self, store: fs.FileSystem, path: str) -> None:
        self._file: Any = None
        self._file, self._size = _open(store, path)
        self._position = 0
        self._fetched, self._fetched_at, self._read_ahead = b"", 0, LEAST_FETCH

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        data = self._take_fetched(stop)
        if self._position < stop:
            self._fetch(stop)
            data += self._take_fetched(stop)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()

    def _take_fetched(self, stop: int) -> bytes:
        if self._position < self._fetched_at or self._position >= stop:
            return b""
        data = self._fetched[self._position - self._fetched_at : stop - self._fetched_at]
        self._position += len(data)
        return data

    def _fetch(self, stop: int) -> None:
        skipped = self._position - self._fetched_at - len(self._fetched)
        goes_forward = self._fetched and 0 <= skipped <= self._read_ahead
        self._read_ahead = min(MOST_READ_AHEAD, 4 * self._read_ahead) if goes_forward else LEAST_FETCH
        stop = min(self._size, max(stop, self._position + self._read_ahead))
        start = max(0, min(self._position, stop - LEAST_FETCH))  # with a file's trailer comes the index before it
        self._fetched, self._fetched_at = request(self._file.read_at)(stop - start, start), start
        if len(self._fetched) != stop - start:
            raise StoreError("the file shrank while it was being read")
