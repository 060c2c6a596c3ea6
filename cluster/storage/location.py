"""Files on a local disk or on anything that `pyarrow.fs` reaches."""

import errno
import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, cast

from pyarrow import fs

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.storage.remote import RemoteFile, T, file_system, request

_URI = re.compile(r"(?P<host>[a-z][a-z0-9+]*://[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?", re.DOTALL)
_WITHOUT_FOLDERS = "s3:", "gs:", "gcs:"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    modified: int  # nanoseconds
    problem: str = ""  # why it cannot be read, if it is a dangling link, a locked folder or the like
    linked: bool = False  # there is a link in its name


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
            host = re.sub("^s3[an]:", "s3:", uri["host"])  # as Hadoop spells it
            root = f"{host}/{uri['query'] or ''}"
            return cls(root, file_system(root)[1].rstrip("/") + uri["path"].rstrip("/"))
        return cls("", os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        """Without credentials or options, and valid Unicode whatever bytes the name holds."""
        if not self.root:
            return printable(self.path)
        scheme, _, host = self.root.partition("://")
        return f"{scheme}://{host.partition('/')[0].rpartition('@')[2] if self.path[0] == '/' else ''}{self.path}"

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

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
        return file_system(self.root)[0]

    def _info(self) -> fs.FileInfo:
        try:
            return request(self._fs.get_file_info)(self.path)
        except PermissionError:
            # Under a policy for one prefix, S3 denies a question about that folder itself, or about a missing key.
            if self._listing(recursive=False):
                return fs.FileInfo(self.path, fs.FileType.Directory)
            with suppress(PermissionError):
                if any(info.path == self.path for info in self.parent._listing(recursive=False)):
                    raise FacereduceError(f"permission to read {self} is denied.") from None
            return fs.FileInfo(self.path, fs.FileType.NotFound)

    def _listing(self, recursive: bool) -> list[fs.FileInfo]:
        return request(self._fs.get_file_info)(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))

    def stat(self) -> Entry | None:
        """None unless this is a file."""
        if self.root:
            info = self._info()
            return Entry(self.name, info.size, info.mtime_ns or 0) if info.is_file else None
        if not os.path.isfile(self.path):
            return None
        status = os.stat(self.path)
        return Entry(self.name, status.st_size, status.st_mtime_ns, linked=os.path.islink(self.path))

    def is_folder(self) -> bool:
        if self.root:
            return self._info().type == fs.FileType.Directory
        return os.path.isdir(self.path)

    def is_private(self) -> bool:
        """Whether it is a file on a disk that only its owner may read."""
        return not self.root and os.path.isfile(self.path) and not os.stat(self.path).st_mode & 0o077

    def files(self, skip: Callable[[str], bool] = lambda name: False, recursive: bool = True) -> list[Entry]:
        """The files below this folder, less those with a skipped name anywhere in their path.

        What might be or hold a file, and cannot be looked at, has an entry with a `problem`.
        """
        if not self.root:
            return [entry for entries in self.files_by_folder(skip, recursive) for entry in entries]
        entries = (
            Entry(info.path[len(self.path) + 1 :], info.size, info.mtime_ns or 0, _problem_with_key(info.path))
            for info in self._listing(recursive)
            if info.is_file
        )
        return [entry for entry in entries if not any(map(skip, entry.name.split("/")))]

    def files_by_folder(self, skip: Callable[[str], bool], recursive: bool = True) -> Iterator[list[Entry]]:
        """The same, one folder's at a time. On a disk, a folder comes before those in it."""
        if self.root:
            by_folder = defaultdict(list)
            for entry in self.files(skip, recursive):
                by_folder[posixpath.dirname(entry.name)].append(entry)
            yield from by_folder.values()
        elif self.is_folder():
            yield from filter(None, _walk(self.path, "", skip, recursive, frozenset()))

    def names(self) -> Iterator[str]:
        """Of what lies right in this folder. On a disk that is far quicker than `files`."""
        if self.root:
            yield from (info.base_name for info in self._listing(recursive=False))
        elif self.is_folder():
            with os.scandir(self.path) as children:
                yield from (child.name for child in children)

    def seems_unmounted(self) -> bool:
        """Whether the folder is gone, or holds nothing but what a file browser leaves."""
        return all(name.startswith(".") or name in ("desktop.ini", "Thumbs.db", "@eaDir") for name in self.names())

    def open(self) -> BinaryIO:
        """A seekable stream."""
        if self.root:
            return cast(BinaryIO, RemoteFile(self._fs, self.path))
        return open(self.path, "rb")

    def read(self, size: int | None = None) -> bytes:
        if size and not self.root:  # a file's first bytes, for which a buffer would double the cost
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                return os.read(descriptor, size)
            finally:
                os.close(descriptor)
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

    def write(self, data: bytes, durable: bool = True, private: bool = False) -> None:
        """Readers see the old content or the new, never a mixture. On Azure and HDFS they may see none."""
        if self.root:
            request(self._upload)(data)
            return
        with self.replacing(private, durable) as stream:
            stream.write(data)

    @contextmanager
    def replacing(self, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
        """The same, for content that is written bit by bit."""
        partial = self.parent / f".{self.name}.{os.urandom(4).hex()}"
        try:
            with partial.create(private, durable) as stream:
                yield stream
            partial.move(self)
        except BaseException:
            partial.delete()
            raise
        if durable:
            self.parent.sync()

    def rewrite(self, data: bytes) -> None:
        """For a file of the user's, which keeps its mode and its owner, and stays where a link to it leads."""
        with self.real().replacing(private=True) as stream:
            stream.write(data)
            if not self.root:
                self.give_rights_to(stream.name)

    def give_rights_to(self, path: str) -> None:
        """Its mode and its access lists, and its group and owner as far as this user may give files away."""
        status = os.stat(self.path)
        for owner in -1, status.st_uid:
            with suppress(PermissionError):
                os.chown(path, owner, status.st_gid)
        written = os.stat(path)
        shutil.copystat(self.path, path)
        os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))

    def touch(self) -> None:
        """An empty file needs no partial one, which a kill would leave behind."""
        if self.root:
            self.write(b"")
        else:
            self._upload(b"")

    def _upload(self, data: bytes) -> None:
        with self.create() as stream:
            stream.write(data)

    def move(self, target: "Location") -> None:
        """A copy and a delete on an object store, so nothing may rely on its being atomic."""
        if not self.root:
            os.replace(self.path, target.path)
        elif not (entry := self.stat()):
            raise FileNotFoundError(errno.ENOENT, f"{self} does not exist")
        elif self.root.startswith(("hdfs:", "viewfs:")):
            target.delete()  # or the rename is refused
            request(self._fs.move)(self.path, target.path)
        else:
            if entry.size < 5 << 30:
                request(self._fs.copy_file)(self.path, target.path)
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

    def make_folder(self, private: bool = False) -> None:
        if not self.root:
            os.makedirs(self.path, 0o700 if private else 0o777, exist_ok=True)
        elif not self.root.startswith(_WITHOUT_FOLDERS):  # there Arrow would write a marker in every folder above
            request(self._fs.create_dir)(self.path)

    def delete_folder(self) -> None:
        if self.root:
            request(self._fs.delete_dir)(self.path)
        else:
            shutil.rmtree(self.path)

    def delete(self) -> None:
        """A missing file is no error."""
        if self.root:
            request(self._delete_remote)()
        else:
            with suppress(FileNotFoundError):
                os.unlink(self.path)

    def _delete_remote(self) -> None:
        try:
            self._fs.delete_file(self.path)
        except FileNotFoundError:
            pass
        except OSError:
            # HDFS reports a missing file as an I/O error. On S3 Arrow goes on to mark the folder, which may be denied.
            if self.stat():
                raise


def for_each(near: Location, action: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Many at once if `near` is on a store, where each action waits for a request."""
    if not near.root:
        return list(map(action, items))
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(action, items))


def _problem_with_key(path: str) -> str:
    return "its name has two slashes in a row, which Arrow cannot open" if "//" in path else ""


def printable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def unprintable(text: str) -> str:
    """The name that `printable` may have made it from."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda escape: chr(0xDC00 + int(escape[1], 16)), text)


def _walk(
    folder: str,
    prefix: str,
    skip: Callable[[str], bool],
    recursive: bool,
    ancestors: frozenset[str],
    linked: bool = False,
) -> Iterator[list[Entry]]:
    """Unlike pyarrow's listing, this survives names that are not UTF-8 and links that form a loop."""
    if (real := os.path.realpath(folder)) in ancestors:
        return
    entries, below = [], []
    descriptor = os.open(folder, os.O_RDONLY)  # through which a file's status costs no look-up of its whole path
    try:
        for child in os.scandir(descriptor):
            if skip(name := child.name):
                continue
            try:
                if child.is_file():
                    status = child.stat()
                    entries.append(
                        Entry(prefix + name, status.st_size, status.st_mtime_ns, "", linked or child.is_symlink())
                    )
                elif child.is_dir():
                    if recursive:
                        os.close(os.open(name, os.O_RDONLY, dir_fd=descriptor))  # or it is listed as a problem
                        below.append((name, linked or child.is_symlink()))
                elif child.is_symlink() and not os.path.exists(f"{folder}/{name}"):
                    entries.append(Entry(prefix + name, 0, 0, "it is a link to something that is not there"))
            except FileNotFoundError:
                pass  # it was deleted just now
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.ELOOP):
                    raise
                entries.append(Entry(prefix + name, 0, 0, f"it cannot be opened: {error.strerror}"))
    finally:
        os.close(descriptor)
    yield entries
    for name, is_linked in below:
        with suppress(FileNotFoundError):
            yield from _walk(f"{folder}/{name}", f"{prefix}{name}/", skip, True, ancestors | {real}, is_linked)
