"""A map's listing: each photo that it met, with the id that it got, and each file that it skipped, with the reason.

The driver reads the listings to find ids that clash and copies that lack their twin. It then has those splits done
again with verdicts, which say what each photo is to be.
"""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from facereduce.cluster.formats.format import batched
from facereduce.cluster.formats.tally import Skipped
from facereduce.cluster.formats.writers import Parquet
from facereduce.cluster.output.layout import SKIPPED, Workspace
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.output.result import read_part
from facereduce.cluster.tasks.attempt import Attempt

_COPY_OF = "it is a copy of "
SCHEMA = pa.schema({"file": pa.int32()} | dict.fromkeys(["key", "digest", "id", "skipped", "note"], pa.string()))


class Listed(NamedTuple):
    file: int  # its place among the split's pieces. No path is stored, so that the files can move.
    key: str  # as the file has it
    digest: str | None  # if copies are being skipped
    id: str | None  # None if it was skipped
    skipped: str | None  # why
    note: str | None = None  # the job's, for that id

    @property
    def is_record(self) -> bool:
        """A copy is one, though it is skipped. A video is not."""
        return self.id is not None or self.digest is not None


class Place(NamedTuple):
    file: int
    key: str
    repeat: int  # how many records before it in the split have that file and key


class Verdict(NamedTuple):
    id: str | None
    skipped: str | None = None


Verdicts = dict[Place, Verdict]  # only those that differ from taking the key as the id


def as_a_copy(twin_id: str) -> Verdict:
    return Verdict(None, _COPY_OF + twin_id)


def with_places(listing: list[Listed]) -> Iterator[tuple[Place, Listed]]:
    """The records, less the skipped files."""
    seen: Counter[tuple[int, str]] = Counter()
    for listed in listing:
        if listed.is_record:
            yield Place(listed.file, listed.key, seen[listed.file, listed.key]), listed
            seen[listed.file, listed.key] += 1


def save_listing(attempt: Attempt, listing: list[Listed]) -> None:
    with attempt.create("listing", ".parquet") as stream:
        Parquet()(stream, SCHEMA, batched(sorted(listing, key=lambda listed: listed.file), SCHEMA))


def listing_table(workspace: Workspace, commit: Commit) -> pa.Table:
    name = commit.file("listing")
    tables = list(read_part(workspace.home(name), commit.files[name])) if name else []
    return pa.concat_tables(tables) if tables else SCHEMA.empty_table()


def as_listed(table: pa.Table) -> list[Listed]:
    return list(map(Listed, *(column.to_pylist() for column in table.columns)))


def write_skipped(workspace: Workspace, skipped: Iterable[Skipped], private: bool) -> Counter[str]:
    """Gives the number of files with each suffix, apart from copies."""
    suffixes: Counter[str] = Counter()
    rest = iter(skipped)
    if first := next(rest, None):
        with (workspace.folder / SKIPPED).create(private) as stream:
            for each in chain([first], rest):
                stream.write(json.dumps(each._asdict()).encode() + b"\n")
                if not each.reason.startswith(_COPY_OF):
                    suffixes[posixpath.splitext(each.key)[1].lower()] += 1
    return suffixes
