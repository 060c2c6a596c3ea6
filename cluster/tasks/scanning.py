"""The tasks that run a `ScanJob`'s costly hook, on contents that it has not met."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import WITH_IDS, batched
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.pairs import as_table
from facereduce.cluster.tasks.attempt import Attempt
from facereduce.cluster.tasks.listing import Lister, read_listing
from facereduce.cluster.tasks.mapping import Mapper, MapTask


@dataclass(kw_only=True)
class ScanTask(MapTask):
    listing: StoredFile
    rows: np.ndarray  # of the listing, which are to be scanned
    phase = "scan"

    def run(self, attempt: Attempt) -> None:
        listing = read_listing(self.listing)
        wanted = {listing[row].digest: listing[row].stamp for row in self.rows.tolist()}
        # The digests are taken again, so that a file which has changed meanwhile cannot pass for what it was.
        contents = _contents(self, Lister(attempt.job), set(wanted.values()))
        _scan(self, attempt, (content for content in contents if wanted.pop(content[0], None)))

    def __str__(self) -> str:
        return f"scanning {self.split}"


@dataclass(kw_only=True)
class ListAndScanTask(MapTask):
    """It reads its split once, and so cannot know that another split has the same content."""

    bases: list[str]
    phase = "list and scan"

    def run(self, attempt: Attempt) -> None:
        lister, seen = Lister(attempt.job), set()

        def distinct() -> Iterator[tuple[str, bytes, str]]:
            for content in _contents(self, lister, set(self.split.stamps)):
                if content[0] not in seen:
                    seen.add(content[0])
                    yield content

        _scan(self, attempt, distinct())
        lister.save(attempt)

    def commit_for(self, made: Commit) -> Commit:
        return replace(made, phase="list", bases=self.bases)

    def __str__(self) -> str:
        return f"scanning {self.split}"


def _contents(task: MapTask, lister: Lister, stamps: set[str]) -> Iterator[tuple[str, bytes, str]]:
    for stamp, piece in zip(task.split.stamps, task.split.pieces, strict=True):
        if stamp in stamps:
            source = str(piece.file.location)
            yield from ((digest, value.as_py(), source) for digest, value in lister.contents(stamp, piece))


def _scan(task: MapTask, attempt: Attempt, contents: Iterable[tuple[str, bytes, str]]) -> None:
    def batches() -> Iterator[pa.Table]:
        for batch in batched(contents, WITH_IDS, attempt.job.input_format.batch_bytes):
            attempt.tally.counters["records_in"] += len(batch)
            yield batch

    attempt.write_rows(map(as_table, Mapper(attempt, task.suspects, "scan_batch").chunks(batches())), "scan")
    counters = attempt.tally.counters
    if counters["records_out"] != counters["records_done"]:
        raise FacereduceError(f"scan_batch gave {counters['records_out']:,} rows for {counters['records_done']:,}.")
