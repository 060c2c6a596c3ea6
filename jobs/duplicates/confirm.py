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
from facereduce.jobs.duplicates.extras import extras_in, turns_to_upright
from facereduce.jobs.duplicates.link import components
from facereduce.models.images import detail_match, thumbnail_match
from facereduce.models.images.orientation import contents_of
from facereduce.toolkit import InputFile, Location, Output, Parquet, Sources, list_inputs, photo_digest, step_output

MOST_COMPARED = 3  # of the likest pictures, for each photo
# `turns` lay the copy as the best lies, and `holds` is what the file has besides its picture.
VERDICT = {"copy": pa.string(), "turns": pa.int8(), "is_upright": pa.bool_(), "holds": pa.list_(pa.string())}
SCHEMA = pa.schema(
    {"digest": pa.string()} | VERDICT | {"cluster": pa.string()}, {"facereduce": json.dumps({"format": 3})}
)


class Member(NamedTuple):
    cluster: str  # named after all its members' digests
    source: str  # of one photo with this digest
    has_sidecars: bool  # one of which may turn it


def confirm_links(inputs: Sources, output: str, signed: Result, links: Result, **options: Any) -> Location:
    """Gives a table that says, for each linked digest, whose copy it is: its own if it is nobody's.

    It also spares a rerun the clusters that have not changed.
    """
    table_file = step_output(output, "confirmed.rows", options.get("overwrite", False))
    (table_file.parent / "confirmed.parquet").delete()  # of format 2, which compared too little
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
            rows = [verdict | {"copy": copy, "cluster": left[copy].cluster} for copy, verdict in compared]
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
        digest: (source, bool(note))
        for rows in signed.batches()
        for digest, source, note in zip(
            *rows.select(["digest", "source", "sidecars"]).to_pydict().values(), strict=True
        )
        if digest in numbers
    }
    names = {root: blake2b("".join(same).encode(), digest_size=16).hexdigest() for root, same in clusters.items()}
    return {digest: Member(names[root], *sources[digest]) for root, same in clusters.items() for digest in same}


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
        self.has_turned = any(member.has_sidecars for member in members.values())
        self.clusters = {digest: member.cluster for digest, member in members.items()}

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}  # its output is never used twice

    def map(self, image_id: str, data: bytes) -> Iterable[tuple[str, tuple[Any, ...]]]:
        for content in contents_of(data) if self.has_turned else [data]:
            if cluster := self.clusters.get(digest := photo_digest(content)):
                yield cluster, (digest, *thumbnail_match.sketches(content), content)

    def reduce(self, cluster: str, photos: Iterator[tuple[Any, ...]]) -> Iterable[tuple[str, dict[str, Any]]]:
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
            matched: dict[str, tuple[str, int]] = {}  # for each photo, the best of its picture and its turns
            their_sketches = np.empty((len(found), thumbnail_match.SKETCH_LENGTH), np.float32)
            for digest in sorted(found, key=lambda digest: (*found[digest][:2], digest), reverse=True):
                likest = thumbnail_match.nearest(found[digest][2], their_sketches[: len(pictures)], MOST_COMPARED)
                same = (
                    (pictures[number], turns)
                    for number, turns in likest
                    if detail_match.are_one_picture(bytes_of(pictures[number]), bytes_of(digest), turns)
                )
                matched[digest] = next(same, (digest, 0))
                if matched[digest][0] == digest:
                    their_sketches[len(pictures)] = found[digest][2][0]
                    pictures.append(digest)
            upright = {best: turns_to_upright(bytes_of(best)) for best in {b for b, turns in matched.values() if turns}}
            with_copies = {best for digest, (best, _) in matched.items() if best != digest}
            for digest, (best, turns) in matched.items():
                is_upright = (best_needs := upright.get(best)) is not None and (turns + best_needs) % 4 == 0
                holds = extras_in(bytes_of(digest)) if best in with_copies else []
                yield digest, {"digest": best, "turns": turns, "is_upright": is_upright, "holds": holds}
