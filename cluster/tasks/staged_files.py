"""An attempt's side of `write_file` and `update_file`."""

import errno
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

from facereduce.cluster.core.errors import BadRecord, FacereduceError
from facereduce.cluster.output.files import OutputFile, path_inside
from facereduce.cluster.output.layout import JOBS_FILE, Workspace
from facereduce.cluster.storage.location import Location


class StagedFiles:
    def __init__(self, workspace: Workspace | None, attempt: str, private: bool) -> None:
        self._workspace, self._attempt, self._private = workspace, attempt, private
        self.files: list[OutputFile] = []

    def write(
        self, name: str, content: Callable[[bytes | None], bytes | None], is_shared: bool, note: Any = None
    ) -> str | None:
        target, path = self._place_of(name)
        former = target.read() if is_shared and target.stat() else None
        if (data := content(former)) is None:
            return None
        with self._staging(
            path, is_shared=is_shared, former_crc32=zlib.crc32(former) if former else None, note=note
        ) as stream:
            stream.write(data)
        return path

    def create(self, name: str, note: Any) -> AbstractContextManager[BinaryIO]:
        return self._staging(self._place_of(name)[1], note=note)

    def _place_of(self, name: str) -> tuple[Location, str]:
        """With its path in the folder."""
        if not self._workspace or not (folder := self._workspace.files_folder):
            raise FacereduceError("a job that writes files must set `writes_files = True`.")
        target = folder / (path := path_inside(name))
        if not folder.root:
            _refuse_unusable(target.path, folder.real().path)
        return target, path

    @contextmanager
    def _staging(self, path: str, **facts: Any) -> Iterator[Any]:
        assert self._workspace
        staged = f"file-{self._attempt}-{len(self.files)}"
        with self._workspace.staged(staged).create(self._private) as stream:
            yield (checked := _Checksummed(stream))
        self.files.append(OutputFile(JOBS_FILE + path, staged, checked.size, checked.crc32, **facts))


class _Checksummed(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self.size, self.crc32, self._stream = 0, 0, stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.size, self.crc32 = self.size + len(data), zlib.crc32(data, self.crc32)
        return self._stream.write(data)

    def tell(self) -> int:
        return self.size


def _refuse_unusable(target: str, real_folder: str) -> None:
    parent = os.path.realpath(os.path.dirname(target))
    if not f"{parent}/".startswith(f"{real_folder.rstrip('/')}/") or os.path.islink(target):
        raise BadRecord(f"{target} is behind a link, which may lead out of the output")
    while not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    if not os.path.isdir(parent) or os.path.isdir(target):
        raise BadRecord(f"{target} cannot be written, since a file or a folder is in its way")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "the folder may not be written to", parent)
