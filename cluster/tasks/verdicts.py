"""On the driver: from all the maps' listings, what each photo should have been."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.photos.ids import Claimant, distinct_ids, origin_of
from facereduce.cluster.formats.photos.reader import Copies
from facereduce.cluster.output.layout import Workspace
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.shuffle.file import hash_partitions
from facereduce.cluster.tasks.listing import Place, Verdict, Verdicts, as_a_copy, as_listed, listing_table, with_places
from facereduce.cluster.tasks.splits import Position, Split

AT_ONCE = 32  # listings being read


class Judge:
    """It holds four bytes for each photo, and more only for those that clash or have copies."""

    def __init__(
        self,
        workspace: Workspace,
        commits: Mapping[Position, Commit],
        split_at: Callable[[Position], Split],
        copies: Copies | None,
        notes: Mapping[str, str],
    ) -> None:
        self._workspace, self._commits, self._split_at, self._copies = workspace, commits, split_at, copies
        self.given: dict[Position, Verdicts] = {position: {} for position in commits}
        self.wanted: dict[Position, Verdicts] = {position: {} for position in commits}
        self._notes = notes
        self.with_other_notes: set[Position] = set()
        self._twins_seen: set[str] = set()
        self._copies_seen: list[tuple[Position, Place, str, str]] = []  # with the twin's digest and id

        hashes = {position: self._look_over(position, table) for position, table in self._listings(sorted(commits))}
        self._all_hashes = np.sort(np.concatenate([np.empty(0, np.uint32), *hashes.values()]))
        repeated = np.unique(self._all_hashes[1:][np.diff(self._all_hashes) == 0])
        self._rename([position for position in hashes if _among(hashes[position], repeated).any()], repeated)
        for position, place, twin_digest, twin_id in self._copies_seen:
            if twin_digest in self._twins_seen:
                self.wanted[position][place] = as_a_copy(twin_id)

    def _listings(self, positions: list[Position]) -> Iterator[tuple[Position, pa.Table]]:
        def records(position: Position) -> pa.Table:
            table = listing_table(self._workspace, self._commits[position])
            return table.filter(pc.or_(table["id"].is_valid(), table["digest"].is_valid()))

        rest = iter(positions)
        with ThreadPoolExecutor(AT_ONCE if self._workspace.folder.root else 1) as pool:
            while some := list(islice(rest, AT_ONCE)):
                yield from zip(some, pool.map(records, some), strict=True)

    def _look_over(self, position: Position, records: pa.Table) -> np.ndarray:
        """Notes what was given, and copies and twins. Gives the hashes of the keys."""
        if self._notes or records["note"].null_count < len(records):
            wanted = [self._notes.get(id) for id in records["id"].to_pylist()]
            if wanted != records["note"].to_pylist():
                self.with_other_notes.add(position)
        if self._copies or not records["id"].equals(records["key"]):
            pieces = self._split_at(position).pieces
            for place, listed in with_places(as_listed(records)):
                if listed.id != listed.key:
                    self.given[position][place] = Verdict(listed.id, listed.skipped)
                if self._copies and listed.digest and self._copies.involves(listed.digest):
                    if twin := self._copies.twin_of(str(pieces[place.file].file.location), place.key, listed.digest):
                        self._copies_seen.append((position, place, *twin))
                    else:
                        self._twins_seen.add(listed.digest)
        return _hashes(records["key"].combine_chunks())

    def _rename(self, positions: list[Position], repeated: np.ndarray) -> None:
        places, claimants = [], []
        for position, records in self._listings(positions):
            pieces = self._split_at(position).pieces
            suspected = records.filter(_among(_hashes(records["key"].combine_chunks()), repeated))
            for place, _ in with_places(as_listed(suspected)):
                places.append((position, place))
                claimants.append(Claimant(place.key, origin_of(pieces[place.file].file, place.key)))
        ids = distinct_ids(claimants, lambda texts: _among(_hashes(pa.array(texts)), self._all_hashes).tolist())
        for (position, place), id in zip(places, ids, strict=True):
            if id != place.key:
                self.wanted[position][place] = Verdict(id)


def _hashes(keys: pa.Array) -> np.ndarray:
    return hash_partitions(keys, 1 << 32).astype(np.uint32) if len(keys) else np.empty(0, np.uint32)


def _among(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, hashes, "left") != np.searchsorted(ordered, hashes, "right")
