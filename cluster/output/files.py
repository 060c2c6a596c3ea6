"""The files that a job writes beside its rows, such as one for each photo.

An attempt leaves them in staging. The driver moves a winner's files into place, never over one that is the user's.
"""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.output.guards import edited_file_error
from facereduce.cluster.output.layout import STATE
from facereduce.cluster.storage.location import Location, printable

MOST_NAME_BYTES = 240
_RESERVED = re.compile(rf"\.\.|{STATE}|_SUCCESS")


class Written(NamedTuple):
    path: str  # below the folder
    staged: str
    size: int
    crc32: int
    is_shared: bool  # the job added to whatever the file held, so it is never deleted
    former_crc32: int | None  # of a shared file, as the job read it


def path_inside(name: str) -> str:
    """A relative path that cannot lead out of a folder, or into the engine's own files."""
    parts = []
    for part in re.split(r"/+", name.replace("\0", "_")):
        if len(os.fsencode(part)) > MOST_NAME_BYTES:
            stem, suffix = os.path.splitext(part)
            part = f"{stem[:40]}-{blake2b(os.fsencode(part), digest_size=8).hexdigest()}{suffix[:10]}"
        if part not in ("", "."):
            parts.append(f"_{part}" if _RESERVED.fullmatch(part) else part)
    return "/".join(parts) or "_"


class WrittenFiles:
    def __init__(self, folder: Location, staging: Location, overwrite: bool) -> None:
        self._folder, self._staging, self._overwrite = folder, staging, overwrite
        self._latest: dict[str, Written] = {}  # what was last put at each path

    def remember(self, files: Iterable[Written]) -> None:
        self._latest |= {file.path: file for file in files}

    def publish(self, file: Written) -> None:
        target, staged, latest = self._folder / file.path, self._staging / file.staged, self._latest.get(file.path)
        present = _crc32_of(target)
        if file.is_shared and present not in (file.former_crc32, file.crc32):
            raise FacereduceError(f"{target} was changed while the job ran. Run it again.")
        is_users = present is not None and not file.is_shared and present != (latest and latest.crc32)
        if present == file.crc32 or (is_users and latest and latest.crc32 == file.crc32 and not self._overwrite):
            staged.delete()  # there is nothing new to put in the place of an edit
        elif is_users and not self._overwrite:
            raise edited_file_error(target)
        else:
            target.parent.make_folder()
            if present is not None and not target.root:
                os.chmod(staged.path, os.stat(target.path).st_mode)
            with suppress(FileNotFoundError):  # `are_whole` notices
                staged.move(target)
        self._latest[file.path] = file

    def are_whole(self, files: Iterable[Written], sizes: dict[str, int]) -> bool:
        """A file of the job's own may have been edited, and is left so. A shared one has to be added to again."""
        return all(
            self._latest[file.path].crc32 == file.crc32
            and (sizes.get(file.path) == file.size or (not file.is_shared and bool(sizes.get(file.path))))
            for file in files
        )

    def sizes(self) -> dict[str, int]:
        return {entry.name: entry.size for entry in self._folder.files(lambda name: name == STATE)}

    def keep_only(self, files: Iterable[Written]) -> None:
        """Deletes the others, unless they are shared or were edited."""
        kept = {file.path for file in files}
        for file in [file for path, file in self._latest.items() if path not in kept]:
            if not file.is_shared and _crc32_of(self._folder / file.path) == file.crc32:
                self.delete(file.path)
            del self._latest[file.path]

    def delete(self, path: str) -> None:
        (self._folder / path).delete()
        with suppress(OSError):  # the folder holds more
            while not self._folder.root and (path := os.path.dirname(path)):
                os.rmdir((self._folder / path).path)


def refuse_repeats(files: Iterable[Written], folder: Location) -> None:
    for path, count in Counter(file.path for file in files).most_common(1):
        if count > 1:
            raise FacereduceError(f"{count} records would each write {folder}/{printable(path)}.")


def _crc32_of(location: Location) -> int | None:
    """None if it is missing or empty."""
    entry = location.stat()
    return zlib.crc32(location.read()) if entry and entry.size else None
