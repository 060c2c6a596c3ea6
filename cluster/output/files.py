"""The files of a result, and the one rule for touching them: is this file ours, and unchanged?"""

import os
import re
import zlib
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from facereduce.cluster.core.errors import FacereduceError, UsersFileError
from facereduce.cluster.output.layout import JOBS_FILE, MERGED, STATE
from facereduce.cluster.storage.location import Entry, Location

MOST_NAME_BYTES = 240
_RESERVED = re.compile(rf"\.\.|{STATE}|_SUCCESS")


class OutputFile(NamedTuple):
    name: str  # for `Workspace.home`
    staged: str  # its name in staging, which also tells it from other versions of the file
    size: int
    crc32: int | None = None  # a part has checksums of its own
    is_shared: bool = False  # the job added to whatever the file held, so it is never deleted
    former_crc32: int | None = None  # of a shared file, as the job read it
    modified: int | None = None
    note: Any = None  # the job's

    def is_at(self, location: Location, found: Entry) -> bool:
        """The time spares reading a large file. It differs once the output has been copied elsewhere."""
        if found.size != self.size:
            return False
        return found.modified == self.modified or self.crc32 is None or self.crc32 == (crc32_of(location) or 0)


def should_replace(
    target: Location, found: Entry, new: OutputFile, published: OutputFile | None, overwrite: bool
) -> bool:
    """For a file that stands where `new` belongs. Raises if that is the user's, and its content would be lost."""
    if new.crc32 is not None and new.is_at(target, found):
        return False
    if new.is_shared:
        if crc32_of(target) != new.former_crc32:
            raise FacereduceError(f"{target} was changed while the job ran. Run it again.")
        return True
    is_engines_own = not new.name.startswith((MERGED, JOBS_FILE))
    if is_engines_own or (overwrite and new.name == MERGED) or (published and published.is_at(target, found)):
        return True
    raise UsersFileError(target)


def refuse_edited_part(part: Location, size: int, written_size: int) -> None:
    """A part that was cut short is redone. One that has grown, or is smaller and still whole, was edited."""
    if size == written_size:
        return
    with part.open() as stream:
        stream.seek(max(0, size - 4))
        if size > written_size or (size > 4 and stream.read() == b"PAR1"):
            raise UsersFileError(part)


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


def crc32_of(location: Location) -> int | None:
    """None if the file is missing or empty."""
    crc32 = None
    with suppress(FileNotFoundError, NotADirectoryError), location.open() as stream:
        while chunk := stream.read(8 << 20):
            crc32 = zlib.crc32(chunk, crc32 or 0)
    return crc32
