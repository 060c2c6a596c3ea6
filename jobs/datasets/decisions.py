"""What the first job decides about a photo, and how that reaches the task which writes the photo's file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import pyarrow as pa

from facereduce import Photos, Records
from facereduce.toolkit import Format, InputFile, Rejection, ScanJob

Box = list[float]


class Decision(NamedTuple):
    image_id: str
    source: str
    key: str  # as its file has it
    digest: str | None = None
    error: str | None = None
    barred: str | None = None  # why it must go, and its whole sample with it
    unwanted: str | None = None  # why it does not qualify. Another photo may still keep its sample, as for a mask.
    blurred: list[Box] | None = None  # if the picture is to be replaced
    clear: list[Box] | None = None
    hashes: list[bytes] | None = None  # of the new picture, one for each of `HASHES`


HASHES = "sha256", "md5", "sha1", "sha512"
_BOXES = pa.list_(pa.list_(pa.float64()))
_TYPES = {"blurred": _BOXES, "clear": _BOXES, "hashes": pa.list_(pa.binary())}
SCHEMA = pa.schema(
    {name: _TYPES.get(name, pa.string()) for name in Decision._fields}
    | {"checksum": pa.int64(), "faces": pa.list_(pa.struct({"box": pa.list_(pa.float64())}))}
)


class EveryFile(Photos):
    """A link is written again too, under its own name."""

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        return files


class Decides(ScanJob):
    input_format: Format = EveryFile(batch_bytes=4 << 20)  # as quick on a CPU as the usual 16 MiB, in less memory

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        errors = [Decision(each.key, each.source, self.stored_key(each.key), error=each.reason) for each in rejections]
        return as_rows(errors)


def as_rows(decisions: Sequence[Decision], faces: Iterable[list[Box]] = ()) -> pa.Table:
    """The sum of a file's checksums changes when any of its decisions does. `faces` serve to place corrections."""
    rows = [
        each._asdict()
        | {"checksum": int.from_bytes(blake2b(ascii(each).encode(), digest_size=8).digest(), signed=True)}
        for each in decisions
    ]
    for row, boxes in zip(rows, faces, strict=False):
        row["faces"] = [{"box": box} for box in boxes]
    return pa.Table.from_pylist(rows, SCHEMA)


class Stored(NamedTuple):
    """Where the decisions about some files' photos are."""

    sources: tuple[str, ...]
    parts: tuple[InputFile, ...]

    def read(self) -> Iterator[Decision]:
        sources = set(self.sources)
        for by_source in map(_decisions_in, self.parts):
            for source in sorted(sources & by_source.keys()) if len(sources) > 1 else self.sources:
                yield from by_source.get(source, ())


@lru_cache(4)
def _decisions_in(part: InputFile) -> dict[str, list[Decision]]:
    """A part may be about thousands of loose photos, each of which asks for it."""
    by_source = defaultdict(list)
    for table in Records().read_files([part]):
        for decision in map(Decision, *(table[name].to_pylist() for name in Decision._fields)):
            by_source[decision.source].append(decision)
    return by_source
