"""Files on a local disk or on anything that `pyarrow.fs` reaches."""

import errno
import io
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, wraps
from typing import BinaryIO, NamedTuple, ParamSpec, TypeVar, cast

import pyarrow as pa
from pyarrow import fs

from facereduce.cluster.errors import FacereduceError

_URI = re.compile(r"(?P<host>[a-z][a-z0-9+]*://[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?", re.DOTALL)
RETRY_PAUSES = (0.2, 1, 3, 8)
P = ParamSpec("P")
T = TypeVar("T")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _retried(operation: Callable[P, T]) -> Callable[P, T]:
    @wraps(operation)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in RETRY_PAUSES:
            try:
                return operation(*args, **kwargs)
            except OSError as error:
                if error.errno is not None or isinstance(error, FileNotFoundError):
                    raise  # the operating system's answer is final; a remote store's failures have no number
                time.sleep(pause)
        return operation(*args, **kwargs)

    return retrying


@cache
def _file_system(root: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise FacereduceError(f"cannot open {root.rpartition('@')[2]}: {error}") from None


class RemoteReadError(OSError):
    """Sets a store's failure apart from the bare `OSError` that Arrow raises for corrupt data."""


def is_storage_failure(error: BaseException | None) -> bool:
    """If so, the error says nothing about the file that was being read."""
    return isinstance(error, RemoteReadError) or (isinstance(error, OSError) and error.errno is not None)


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._file.read(None if size == -1 else size)
        except OSError as error:
            raise RemoteReadError(str(error)) from error

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(min(offset, self._file.size()), whence)

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    modified: int  # nanoseconds
    problem: str = ""  # why it cannot be read, if it is a dangling link, a locked folder or the like


@dataclass(frozen=True, slots=True)
class Location:
    """A path, and the URI of the store that it is on: empty for the local disk."""

    root: str
    path: str

    @classmethod
    def parse(cls, text: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(text, Location):
            return text
        text = os.fspath(text).removeprefix("file://")
        if uri := _URI.fullmatch(text):
            root = f"{uri['host']}/{uri['query'] or ''}"
            return cls(root, _file_system(root)[1].rstrip("/") + uri["path"].rstrip("/"))
        return cls("", os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        """Without credentials or options, and valid Unicode whatever bytes the name holds."""
        if not self.root:
            return printable(self.path)
        scheme, _, host = self.root.partition("://")
        return f"{scheme}://{host.partition('/')[0].rpartition('@')[2] if self.path[0] == '/' else ''}{self.path}"

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1].lower()

    @property
    def parent(self) -> "Location":
        return Location(self.root, posixpath.dirname(self.path))

    def real(self) -> "Location":
        """With no links in its path."""
        return self if self.root else Location("", os.path.realpath(self.path))

    @property
    def _fs(self) -> fs.FileSystem:
        return _file_system(self.root)[0]

    @_retried
    def stat(self) -> Entry | None:
        """None unless this is a file."""
        if self.root:
            info = self._fs.get_file_info(self.path)
            return Entry(self.name, info.size, info.mtime_ns or 0) if info.is_file else None
        if not os.path.isfile(self.path):
            return None
        status = os.stat(self.path)
        return Entry(self.name, status.st_size, status.st_mtime_ns)

    @_retried
    def is_folder(self) -> bool:
        if self.root:
            return self._fs.get_file_info(self.path).type == fs.FileType.Directory
        return os.path.isdir(self.path)

    @_retried
    def files(self, skip: Callable[[str], bool] = lambda name: False, recursive: bool = True) -> list[Entry]:
        """The files below this folder, less those with a skipped name anywhere in their path.

        What might be or hold a file, and cannot be looked at, has an entry with a `problem`.
        """
        if not self.root:
            return list(_walk(self.path, "", skip, recursive, frozenset())) if self.is_folder() else []
        infos = self._fs.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        entries = (Entry(i.path[len(self.path) + 1 :], i.size, i.mtime_ns or 0) for i in infos if i.is_file)
        return [entry for entry in entries if not any(map(skip, entry.name.split("/")))]

    def open(self) -> BinaryIO:
        """A seekable stream."""
        if self.root:
            return cast(BinaryIO, _RemoteFile(self._fs.open_input_file(self.path)))
        return open(self.path, "rb")

    @_retried
    def read(self, size: int | None = None) -> bytes:
        with self.open() as stream:
            return stream.read(size)  # type: ignore[arg-type]

    @contextmanager
    def create(self, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
        """A new file, durable once closed. After an error a part of it may exist, so use a name of your own."""
        if self.root:
            with self._fs.open_output_stream(self.path, compression=None) as stream:
                yield stream
            return
        mode = 0o600 if private else 0o666
        with open(self.path, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())

    @_retried
    def write(self, data: bytes, durable: bool = True) -> None:
        """Readers see the old content or the new, never a mixture."""
        if self.root:
            with self.create() as stream:
                stream.write(data)
            return
        partial = self.parent / f".{self.name}.{os.urandom(4).hex()}"
        try:
            with partial.create(durable=durable) as stream:
                stream.write(data)
            partial.move(self)
        except BaseException:
            partial.delete()
            raise
        if durable:
            self.parent.sync()

    @_retried
    def move(self, target: "Location") -> None:
        """A copy and a delete on an object store, so nothing may rely on its being atomic."""
        if not self.root:
            os.replace(self.path, target.path)
            return
        if (self._fs.get_file_info(self.path).size or 0) < 5 << 30:
            self._fs.copy_file(self.path, target.path)
        else:  # more than S3 copies in one request
            with self.open() as source, target.create() as stream:
                shutil.copyfileobj(source, stream, 64 << 20)
        self.delete()

    def sync(self) -> None:
        """Makes the names in a local folder durable."""
        if not self.root:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @_retried
    def make_folder(self, private: bool = False) -> None:
        if self.root:
            self._fs.create_dir(self.path)
        else:
            os.makedirs(self.path, 0o700 if private else 0o777, exist_ok=True)

    @_retried
    def delete_folder(self) -> None:
        self._fs.delete_dir(self.path) if self.root else shutil.rmtree(self.path)

    @_retried
    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(self.path) if self.root else os.unlink(self.path)


def printable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _walk(
    folder: str, prefix: str, skip: Callable[[str], bool], recursive: bool, ancestors: frozenset[str]
) -> Iterator[Entry]:
    """Unlike pyarrow's listing, this survives names that are not UTF-8 and links that form a loop."""
    if (real := os.path.realpath(folder)) in ancestors:
        return
    with os.scandir(folder) as children:
        for child in children:
            if skip(child.name):
                continue
            try:
                if child.is_file():
                    status = child.stat()
                    yield Entry(prefix + child.name, status.st_size, status.st_mtime_ns)
                elif child.is_dir():
                    yield from (
                        _walk(child.path, f"{prefix}{child.name}/", skip, True, ancestors | {real}) if recursive else ()
                    )
                elif child.is_symlink() and not os.path.exists(child.path):
                    yield Entry(prefix + child.name, 0, 0, "it is a link to something that is not there")
            except FileNotFoundError:
                pass  # it was deleted just now
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.ELOOP):
                    raise
                yield Entry(prefix + child.name, 0, 0, f"it cannot be opened: {error.strerror}")
