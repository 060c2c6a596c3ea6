"""What keeps a run from destroying something that the user has."""

import io
import os
import re
import zlib
from array import array
from itertools import groupby
from operator import attrgetter
from typing import Any, BinaryIO

import numpy as np

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.output.layout import ATTEMPT_FILE, STATE, Workspace
from facereduce.cluster.storage.location import Entry, Location

_AS_USERS_SAY = {"input_format": "input options", "weights": "embedder or weights"}
MOST_S3_BYTES = 97 * 10**9
_PART = re.compile(rf"(?<![^/]){ATTEMPT_FILE.pattern}$")
FEW_FILES = 5  # or a fifth of them, may go without a question, unless they are most of the input


def refuse_foreign_files(workspace: Workspace, overwrite: bool) -> None:
    """Before the first run on an output. `Ledger` looks after the later ones."""
    output = workspace.output
    if not workspace.merges and output.stat():
        raise FacereduceError(f"{output} is a file, and the output would be a folder.")
    if workspace.merges and output.is_folder():
        raise FacereduceError(f"{output} is a folder, and its suffix asks for a single file.")
    if workspace.run_record.stat():
        return
    if workspace.merges and output.stat():
        raise FacereduceError(f"{output} exists, and no run of facereduce accounts for it. Move or delete it.")
    if not workspace.merges and not overwrite and output.files(lambda name: name == STATE or name[0] == "."):
        raise FacereduceError(
            f"{output} holds files that facereduce did not write. Use another folder, or --overwrite to write "
            "beside them."
        )


def refuse_another_job(output: Location, earlier: dict[str, Any] | None, job: str, fingerprint: Fingerprint) -> None:
    """`earlier` is the record of the run whose results the output holds."""
    if not earlier:
        whose = "a run whose record is damaged, so that nothing says what made them"
    elif earlier["job"] != job:
        whose = f"another job, {earlier['job']}"
    elif changed := fingerprint.differences(earlier):
        whose = "a run with different " + ", ".join(_AS_USERS_SAY.get(name, name) for name in changed)
    else:
        return
    raise FacereduceError(f"{output} holds results of {whose}. Use another output, or --overwrite.")


def refuse_too_large(output: Location, size: int) -> None:
    if size > MOST_S3_BYTES and output.root.startswith("s3:"):
        raise FacereduceError(
            f"{output} would pass {MOST_S3_BYTES // 10**9} GB, the most that Arrow writes to one S3 object. The rows "
            f"are in {Workspace.of(output).folder}. Give a folder as the output."
        )


class ChecksumWriter(io.RawIOBase):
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


def refuse_changed_file(output: Location, written: dict[str, Any] | None) -> None:
    """`written` is the size, time and CRC-32 of the merged file that a run last put there."""
    if (found := output.stat()) and not (written and _is_unchanged(output, found, written)):
        raise edited_file_error(output)


def refuse_edited_part(part: Location, size: int, written_size: int) -> None:
    """A part that was cut short is redone. One that has grown, or is smaller and still whole, was edited."""
    if size == written_size:
        return
    with part.open() as stream:
        stream.seek(max(0, size - 4))
        if size > written_size or (size > 4 and stream.read() == b"PAR1"):
            raise edited_file_error(part)


def edited_file_error(file: Location) -> FacereduceError:
    return FacereduceError(
        f"{file} was edited since facereduce wrote it, or is another file. Move it away, or replace it with "
        "--overwrite."
    )


def _is_unchanged(output: Location, found: Entry, written: dict[str, Any]) -> bool:
    if found.size != written["size"]:
        return False
    if written["crc32"] is None:  # format 1 recorded only the size
        return True
    # The time spares reading a large file. It differs once the output has been copied elsewhere.
    return found.modified == written["modified"] or _crc32_of(output) == written["crc32"]


def _crc32_of(location: Location) -> int:
    crc32 = 0
    with location.open() as stream:
        while chunk := stream.read(8 << 20):
            crc32 = zlib.crc32(chunk, crc32)
    return crc32


def input_ids(files: list[InputFile]) -> np.ndarray:
    """[files, 2]: a number for each file's real path, and one for its size and time.

    The parts of a result count as their folder, since each run of their job may rename them.
    """
    paths = array("I")
    for base, own in groupby(files, attrgetter("base")):
        of_base = zlib.crc32(str(base.real()).rstrip("/").encode() + b"/")
        names = (os.fsencode(_PART.sub("", file.name) if "part-" in file.name else file.name) for file in own)
        paths.extend(zlib.crc32(name, of_base) for name in names)
    traits = np.fromiter((file.size * 1_000_003 + file.modified // 1000 for file in files), np.int64, len(files)) % (
        2**32 - 5
    )
    return np.stack([paths, traits], axis=1).astype("<u4")[np.unique(paths, return_index=True)[1]]


def refuse_losing_input(output: Location, earlier: np.ndarray, now: np.ndarray, follows_moves: bool) -> None:
    is_here = np.isin(earlier[:, 0], now[:, 0])
    if follows_moves and not is_here.all():
        is_here |= np.isin(earlier[:, 1], now[~np.isin(now[:, 0], earlier[:, 0]), 1])
    gone = int(np.sum(~is_here))
    if gone > len(earlier) / 2 or gone > max(FEW_FILES, len(earlier) / 5):
        raise FacereduceError(
            f"{gone:,} of the {len(earlier):,} inputs that {output} was made from are not in this run's input, so "
            "their results would be dropped. Name the earlier input too, or check that its disk is mounted. To keep "
            "both results, use another output; to drop the earlier one, use --overwrite."
        )
