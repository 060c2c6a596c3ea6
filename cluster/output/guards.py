"""What keeps a run from destroying something that the user has."""

import os
import posixpath
import re
import zlib
from array import array
from base64 import b64decode, b64encode
from itertools import groupby, repeat
from operator import attrgetter

import numpy as np

from facereduce.cluster.core.errors import FacereduceError, InputLost
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.writers import BY_SUFFIX
from facereduce.cluster.output.layout import ATTEMPT_FILE, STATE, Workspace
from facereduce.cluster.storage.location import Location

_LOOKS_LIKE_A_FILE = re.compile(
    r"\.(json|ndjson|geojson|xml|ya?ml|html?|md|log|tab|dat|pdf|xlsx?|ods|db|duckdb|sqlite3?|pq|parq|arrows?|feather|orc"
    r"|avro|np[yz]|pkl|pickle|h5|tfrecords?|tar|tgz|zip|7z|rar|gz|bz2|xz|zst|lz4|snappy|jpe?g|png|svg"
    r"|text|[ps]sv|toml|sql|docx?|rtf|bin|msgpack|txz)"
)
_PART = re.compile(rf"(?<![^/]){ATTEMPT_FILE.pattern}$")
FEW_FILES = 5  # or a fifth of them, may go without a question, unless they are most of the input


def refuse_foreign_files(workspace: Workspace, overwrite: bool) -> None:
    """Before the first run on an output. `Ledger` looks after the later ones."""
    output = workspace.output
    if not workspace.merges and output.stat():
        raise FacereduceError(f"{output} is a file, and the output would be a folder.")
    if not workspace.merges and _LOOKS_LIKE_A_FILE.fullmatch(output.suffix) and not output.is_folder():
        raise FacereduceError(
            f"{output} looks like a file of a kind that cannot be written. End it in {', '.join(BY_SUFFIX)}, or "
            "make a folder of that name first."
        )
    if workspace.merges and output.is_folder():
        raise FacereduceError(f"{output} is a folder, and its suffix asks for a single file.")
    if workspace.run_record.stat():
        return
    if workspace.merges and output.stat():
        raise FacereduceError(f"{output} exists, and no run of facereduce accounts for it. Move or delete it.")
    if not workspace.merges and not overwrite and output.files(lambda name: name == STATE or name[0] == "."):
        raise FacereduceError(
            f"{output} holds files that no run of facereduce accounts for. Use another folder, or --overwrite, which "
            "replaces earlier parts and leaves all else."
        )


def input_ids(files: list[InputFile], output: Location, by_size_and_time: bool) -> str:
    """In base64, [files, 2]: a number for each file's real path, and one by which it is known after a move.

    That is its size and time, or else its path from the output, which holds when a whole project moves. The parts
    of a result count as their folder, since each run of their job may rename them.
    """
    paths, after_move = array("I"), array("I")
    for base, group in groupby(files, attrgetter("base")):
        own, real = list(group), base.real()
        names = [os.fsencode(_PART.sub("", file.name) if "part-" in file.name else file.name) for file in own]
        paths.extend(map(zlib.crc32, names, repeat(zlib.crc32(str(real).rstrip("/").encode() + b"/"))))
        if by_size_and_time:
            after_move.extend((file.size * 1_000_003 + file.modified // 1000) % (2**32 - 5) for file in own)
        else:
            way = real.root + posixpath.relpath(f"/{real.path}", f"/{output.real().path}")
            after_move.extend(map(zlib.crc32, names, repeat(zlib.crc32(os.fsencode(way)))))
    ids = np.stack([paths, after_move], axis=1).astype("<u4")[np.unique(paths, return_index=True)[1]]
    return b64encode(ids.tobytes()).decode()


def lost_input(output: Location, earlier_ids: str, ids: str) -> InputLost | None:
    earlier, now = (np.frombuffer(b64decode(each), "<u4").reshape(-1, 2) for each in (earlier_ids, ids))
    is_here = np.isin(earlier[:, 0], now[:, 0])
    if not is_here.all():
        is_here |= np.isin(earlier[:, 1], now[~np.isin(now[:, 0], earlier[:, 0]), 1])
    if not are_too_many(gone := int(np.sum(~is_here)), len(earlier)):
        return None
    return InputLost(
        f"{gone:,} of the {len(earlier):,} inputs that {output} was made from are not in this run's input, so "
        "their results would be dropped. Name the earlier input too, or check that its disk is mounted. To keep "
        "both results, use another output; to drop the earlier one, use --overwrite."
    )


def are_too_many(gone: int, of: int) -> bool:
    return gone > of / 2 or gone > max(FEW_FILES, of / 5)
