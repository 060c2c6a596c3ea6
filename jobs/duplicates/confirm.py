"""Reads look-alike photos again, and compares them closely."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Job, Photos, Records, Result, run
from facereduce.jobs.duplicates.link import components
from facereduce.models.images import detail_match, thumbnail_match
from facereduce.toolkit import InputFile, Location, Output, Parquet, Sources, list_inputs, photo_digest, step_output

MOST_COMPARED = 3  # of the likest pictures, for each photo
SCHEMA = pa.schema(dict.fromkeys(["digest", "copy", "cluster"], pa.string()), {"facereduce": json.dumps({"format": 2})})


class Member(NamedTuple):
    cluster: str  # named after all its members' digests
    source: str  # of one photo with this digest


def confirm_links(inputs: Sources, output: str, signed: Result, links: Result, **options: Any) -> Location:
    """Gives a table that says, for each linked digest, whose copy it is: its own if it is nobody's.

    It also spares a rerun the clusters that have not changed.
    """
    table_file = step_output(output, "confirmed.rows", options.get("overwrite", False))
    with suppress(FileNotFoundError):  # its name in format 2, under which other tools took it for rows of the result
        (table_file.parent / "confirmed.parquet").move(table_file)
    members = _members(signed, links)
    earlier = None if options.get("overwrite") else _read(table_file)
    clusters = pa.array({member.cluster for member in members.values()}, pa.string())
    known = SCHEMA.empty_table() if earlier is None else earlier.filter(pc.is_in(earlier["cluster"], clusters))
    done = set(known["cluster"].to_pylist())
    rows = []
    if left := {digest: member for digest, member in members.items() if member.cluster not in done}:
        scratch = step_output(output, "compared", overwrite=True)
        try:
            compared = run(CompareClosely(left), inputs, scratch, **options | {"overwrite": True})
            rows = [{"digest": best, "copy": copy, "cluster": left[copy].cluster} for copy, best in compared]
        finally:
            with suppress(FileNotFoundError):
                scratch.delete_folder()  # its shuffle holds the photos
    if rows or earlier is None or len(known) < len(earlier):
        Parquet()(stream := pa.BufferOutputStream(), SCHEMA, [known, pa.Table.from_pylist(rows, SCHEMA)])
        table_file.write(stream.getvalue().to_pybytes())
    return table_file


def _read(table_file: Location) -> pa.Table | None:
    with suppress(FacereduceError):  # it is missing or damaged, and is made again
        tables = Records().read_files(list_inputs(table_file, Records()))
        return pa.concat_tables([SCHEMA.empty_table(), *tables])
    return None


def _members(signed: Result, links: Result) -> dict[str, Member]:
    """By digest, the photos that are linked to any with other bytes."""
    pairs = {(first, second) for first, second in links if first != second}
    digests = sorted({digest for pair in pairs for digest in pair})
    numbers = {digest: number for number, digest in enumerate(digests)}
    ends = np.array([[numbers[digest] for digest in pair] for pair in pairs], np.int64).reshape(-1, 2)
    clusters: dict[int, list[str]] = defaultdict(list)
    for digest, root in zip(digests, components(len(digests), *ends.T).tolist(), strict=True):
        clusters[root].append(digest)
    sources = {
        digest: source
        for rows in signed.batches()
        for digest, source in zip(rows["digest"].to_pylist(), rows["source"].to_pylist(), strict=True)
        if digest in numbers
    }
    names = {root: blake2b("".join(same).encode(), digest_size=16).hexdigest() for root, same in clusters.items()}
    return {digest: Member(names[root], sources[digest]) for root, same in clusters.items() for digest in same}


class _From(Photos):
    def __init__(self, sources: set[str]) -> None:
        super().__init__()
        self.sources = sources

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        return [file for file in super().choose(files) if str(file.location) in self.sources]


class CompareClosely(Job):
    """Each photo is compared with a better one itself, and never through a third, which might blur what differs."""

    output_settings = Output(private=True)

    def __init__(self, members: dict[str, Member]) -> None:
        self.input_format = _From({member.source for member in members.values()})
        self.clusters = {digest: member.cluster for digest, member in members.items()}

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}  # its output is never used twice

    def map(self, image_id: str, data: bytes) -> Iterable[tuple[str, tuple[Any, ...]]]:
        if cluster := self.clusters.get(digest := photo_digest(data)):
            yield cluster, (digest, *thumbnail_match.sketches(data), data)

    def reduce(self, cluster: str, photos: Iterator[tuple[Any, ...]]) -> Iterable[tuple[str, str]]:
        with tempfile.TemporaryFile() as held:  # a time lapse is one cluster, of any size
            found = {
                digest: (pixels, len(data), sketches, held.tell(), held.write(data))
                for digest, sketches, pixels, data in photos
            }

            def bytes_of(digest: str) -> bytes:
                *_, offset, size = found[digest]
                held.seek(offset)
                return held.read(size)

            pictures: list[str] = []  # the best photo of each
            their_sketches = np.empty((len(found), thumbnail_match.SKETCH_LENGTH), np.float32)
            for digest in sorted(found, key=lambda digest: (*found[digest][:2], digest), reverse=True):
                likest = thumbnail_match.nearest(found[digest][2], their_sketches[: len(pictures)], MOST_COMPARED)
                same = (
                    pictures[number]
                    for number, turns in likest
                    if detail_match.are_one_picture(bytes_of(pictures[number]), bytes_of(digest), turns)
                )
                yield digest, (best := next(same, digest))
                if best == digest:
                    their_sketches[len(pictures)] = found[digest][2][0]
                    pictures.append(digest)
