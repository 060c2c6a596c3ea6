"""What the engine asks of an input format."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b, sha256
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import SOURCE
from facereduce.cluster.storage.location import Entry, Location, printable

T = TypeVar("T")
BATCH_BYTES = 4 << 20
HEAD_BYTES = 512  # enough to tell what a file is
SMALL_REMOTE_BYTES = 8 << 20  # such a file is fetched in one request
WITH_IDS = pa.schema([("key", pa.string()), ("value", pa.binary()), pa.field("source", pa.string(), metadata=SOURCE)])


class InputFile(NamedTuple):
    base: Location  # the folder that was given, shared by its files
    name: str
    size: int
    modified: int
    problem: str = ""  # see `Entry`
    linked: bool = False  # the same
    named: bool = False  # given by itself, not found in a folder
    real: str = ""  # its path without links, if the input has several that lead to it and not that one
    wanted: frozenset[str] | None = None  # the only members of a tar or zip that need be read
    keys_only: bool = False  # the members' bytes are not needed
    start: bytes | None = None  # its first bytes, or all of them, if they have been read
    unpacked: str = ""  # for a large member of a tar or zip, the temporary file that holds it
    input_name: str = ""  # if the run's inputs have names
    limit: int | None = None  # only so many of its records are read
    sidecars: tuple[tuple[str, int, int], ...] = ()  # the name, size and time of each, if the job asks for them
    variant: str = ""  # stands for whatever else its result depends on, so that a change has it mapped again
    attachment: Any = None  # the job's own, for the task that gets the file

    @classmethod
    def alone(cls, location: Location, entry: Entry) -> "InputFile":
        return cls(location.parent, entry.name, entry.size, entry.modified, linked=entry.linked, named=True)

    @property
    def location(self) -> Location:
        return Location("", self.real) if self.real else self.base / self.name

    @property
    def id(self) -> str:
        return printable(self.name)

    @property
    def content_suffix(self) -> str:
        """In lower case, and without that of a compression."""
        name = re.sub(r"\.(gz|bz2|xz|zst)$", "", self.location.name.lower())
        return "." + name.rpartition(".")[2] if "." in name else ""

    def is_readable(self) -> bool:
        try:
            return not self.problem and self.head() is not None
        except PermissionError:
            return False

    def head(self) -> bytes:
        return self.location.read(HEAD_BYTES) if self.start is None else self.start[:HEAD_BYTES]

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def open(self) -> BinaryIO:
        if self.start is not None and len(self.start) == self.size:
            return io.BytesIO(self.start)
        return open(self.unpacked, "rb") if self.unpacked else self.location.open()

    def stamp(self, base: str = "") -> str:
        """Changes when the file does. `base` may be a path that its folder had before."""
        identity = f"{base or self.base}\0{self.id}\0{self.size}\0{self.modified}{self.problem}"
        if self.input_name or self.limit or self.sidecars:
            identity += f"\0{self.input_name}\0{self.limit}\0{self.sidecars!a}"
        if self.variant:
            identity += f"\0{self.variant}"
        return blake2b((identity + printable(self.real) if self.real else identity).encode(), digest_size=8).hexdigest()


class Sidecar(NamedTuple):
    """A file that belongs to a record."""

    name: str
    size: int
    data: bytes  # empty for one that is not read, such as a clip


class Piece(NamedTuple):
    """A byte range. Each format decides which records a range owns, so that ranges that tile a file share none."""

    file: InputFile
    start: int
    end: int

    @classmethod
    def whole(cls, file: InputFile) -> "Piece":
        return cls(file, 0, file.size)

    def fetched(self) -> "Piece":
        """With the file's start read once, for all who will look at it. On a store, each look is a request."""
        if (file := self.file).start is not None:
            return self
        takes_all = file.base.root and self.end - self.start == file.size <= SMALL_REMOTE_BYTES
        start = file.location.read(None if takes_all else HEAD_BYTES)
        return Piece(file._replace(start=start), self.start, self.end)


class Copies(Protocol):
    """Records that need not be mapped if their twin is. The engine sees to it that the twin is in the input."""

    def involves(self, digest: str) -> bool:
        """Whether a record with this digest may be a copy or a twin."""

    def twin_of(self, source: str, key: str, digest: str) -> tuple[str, str] | None:
        """If the record is a copy, its twin's digest and id."""


def copies_among(records: Iterable[tuple[T, str, str, str]], copies: Copies) -> dict[T, str]:
    """From a handle, a source, a key and a digest for each record: the twin's id for each whose twin is there too."""
    found, twins_here = [], set()
    for handle, source, key, digest in records:
        if copies.involves(digest):
            if twin := copies.twin_of(source, key, digest):
                found.append((handle, *twin))
            else:
                twins_here.add(digest)
    return {handle: twin_id for handle, twin_digest, twin_id in found if twin_digest in twins_here}


class Format(ABC):
    # Its tables are then `WITH_IDS`. They are listed first, so that keys which clash get distinct ids.
    has_ids = False
    keeps_keys = False  # they are listed all the same, but keys that clash stay as they are
    copies: Copies | None = None
    trial_limit: int | None = None  # if what it reads is from a trial on so many records
    record_name = "records"
    batch_bytes = BATCH_BYTES

    def skips(self, name: str) -> bool:
        """Whether a file or folder with this name is passed over in a listing. Hadoop's rule by default."""
        return name.startswith((".", "_"))

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        """Of all that were listed, those that a run is to read."""
        return files

    def with_sidecars(self, files: list[InputFile]) -> list[InputFile]:
        """For a job that reads them."""
        return files

    def sidecar_reader(self, file: InputFile) -> Callable[[str], list[Sidecar]]:
        """From the key of a record in the file to its sidecars."""
        return lambda key: []

    @abstractmethod
    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        """Ascending offsets inside the piece, near the wanted ones, at which it may be split."""

    @abstractmethod
    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]: ...

    def batches(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
        for piece in pieces:
            tally.source = str(piece.file.location)
            yield from self.read(piece, tally)

    def by_file(self, piece: Piece, tally: Tally) -> Iterator[tuple[Piece, Iterator[pa.Table]]]:
        """The piece and its tables, or those of each file in it. Each is valid only until the next is asked for."""
        yield piece, self.batches([piece], tally)

    def keys(self, piece: Piece, tally: Tally) -> Iterator[str]:
        """For a format that has ids, and may have a quicker way to them."""
        return (key for batch in self.batches([piece], tally) for key in batch["key"].to_pylist())

    def read_files(self, files: Iterable[InputFile]) -> Iterator[pa.Table]:
        """In this process, outside a run. Damage is an error, once all that is whole has been given."""
        tally = Tally()
        yield from self.batches(map(Piece.whole, files), tally)
        if tally.damage:
            raise FacereduceError("\n".join(tally.damage))


def photo_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def batched(rows: Iterable[tuple[Any, ...]], schema: pa.Schema, most_bytes: int = BATCH_BYTES) -> Iterator[pa.Table]:
    def table(rows: list[tuple[Any, ...]]) -> pa.Table:
        return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)

    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(cell) + 16 if isinstance(cell, str | bytes) else 16 for cell in row)
        if size >= most_bytes:
            yield table(batch)
            batch, size = [], 0
    if batch:
        yield table(batch)
