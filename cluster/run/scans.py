"""Which contents a `ScanJob` has met, and which file holds what it made of each. The driver keeps 20 bytes for one."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from facereduce.cluster.job.extended_job import ScanJob
from facereduce.cluster.output import upgrade
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.ledger import Ledger
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.run.labels import Listing, records_of
from facereduce.cluster.storage.location import for_each
from facereduce.cluster.tasks.labelled import ScanFailure

DIGEST = np.dtype("S16")
_NONE = "00" * DIGEST.itemsize  # stands for a record that needs no scan


class Scans:
    def __init__(self, job: ScanJob, ledger: Ledger) -> None:
        self._job, self._ledger = job, ledger
        self._files: list[StoredFile] = []
        self._digests, self._file_numbers = np.empty(0, DIGEST), np.empty(0, np.int32)  # in order, and each one's file
        self._failures: dict[str, ScanFailure] = {}
        self._corrected = {digest for commit in ledger.commits for digest in commit.corrected}
        self._commits_seen = 0
        self.take_new_commits(are_earlier=True)
        self._earlier_files = len(self._files)

    def take_new_commits(self, are_earlier: bool = False) -> None:
        commits, self._commits_seen = self._ledger.commits[self._commits_seen :], len(self._ledger.commits)
        holding = [(file, commit) for commit in commits for file in self._files_of(commit)]
        held = for_each(self._ledger.workspace.folder, lambda each: self._digests_in(*each), holding)
        numbers = [np.full(len(digests), number, np.int32) for number, digests in enumerate(held, len(self._files))]
        self._files += [file for file, _ in holding]
        # The newest come first, and so win.
        self._digests, firsts = np.unique(np.concatenate([*held[::-1], self._digests]), return_index=True)
        self._file_numbers = np.concatenate([*numbers[::-1], self._file_numbers])[firsts]
        for commit in self._ledger.newest("list", "scan") if are_earlier else commits:
            if commit.phase != "map" and not (are_earlier and commit.try_again):
                self._failures |= self._failures_in(commit)

    def rows_to_scan(self, needed: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For the digests of each listing, the rows where a new content first appears."""
        digests = np.concatenate(needed)
        distinct, firsts = np.unique(digests, return_index=True)
        is_new = (self._file_numbers_of(distinct) < 0) & ~np.isin(distinct, as_digests([None, *self._failures]))
        is_first = np.zeros(len(digests), bool)
        is_first[firsts[is_new]] = True
        return list(map(np.flatnonzero, np.split(is_first, np.cumsum([len(each) for each in needed])[:-1])))

    def files_with(self, digests: np.ndarray) -> list[StoredFile]:
        return [self._files[number] for number in np.unique(self._file_numbers_of(digests))[::-1] if number >= 0]

    def failures_among(self, digests: np.ndarray) -> dict[str, ScanFailure]:
        unscanned = _as_texts(digests[self._file_numbers_of(digests) < 0])
        return {digest: self._failures[digest] for digest in unscanned if digest in self._failures}

    def count_fresh(self, digests: np.ndarray) -> int:
        """Of those that this run has scanned."""
        return int(np.sum(self._file_numbers_of(digests) >= self._earlier_files))

    def count_gone(self, digests: np.ndarray) -> tuple[int, int]:
        """Of all the contents that it knows, and how many those are."""
        return int(np.sum(~np.isin(self._digests, digests))), len(self._digests)

    def _failures_in(self, commit: Commit) -> dict[str, ScanFailure]:
        lines = (line for file in self._ledger.stored([commit], "errors") for line in file.location.read().splitlines())
        errors = map(json.loads, lines)
        return {each["key"]: ScanFailure(each["reason"], each["traceback"], commit.try_again) for each in errors}

    def _file_numbers_of(self, digests: np.ndarray) -> np.ndarray:
        if not len(self._digests):
            return np.full(len(digests), -1)
        places = np.searchsorted(self._digests, digests).clip(max=len(self._digests) - 1)
        return np.where(self._digests[places] == digests, self._file_numbers[places], -1)

    def _digests_in(self, file: StoredFile, commit: Commit) -> np.ndarray:
        unusable = self._corrected if commit.phase == upgrade.PHASE and not self._job.rows_hold_scans else ()
        return as_digests(each for each in file.read(["digest"])[0].drop_null().to_pylist() if each not in unusable)

    def _files_of(self, commit: Commit) -> list[StoredFile]:
        """Of two that have one digest, the later counts."""
        if commit.phase == upgrade.PHASE:
            parts, columns = self._ledger.stored([commit], "part"), {"digest", *self._job.scan_columns}
            return [part for part in parts if columns <= set(part.schema().names)]
        roles = ["part", "scan"] if commit.phase == "map" and self._job.rows_hold_scans else ["scan"]
        return [file for role in roles for file in self._ledger.stored([commit], role)]


def needed_by(listing: Listing) -> np.ndarray:
    """A digest for each row of the listing."""
    rows = listing.file.read(["digest", "skipped"])
    digests = as_digests(rows["digest"].to_pylist()).copy()
    if any(label.copy_of is not None for label in listing.labels.values()):
        labels = (listing.labels.get(record.place) for record in records_of(listing))
        is_copy = [label is not None and label.copy_of is not None for label in labels]
        digests[np.flatnonzero(rows["skipped"].is_null())[is_copy]] = b""
    return digests


def as_digests(texts: Iterable[str | None]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(text or _NONE for text in texts)), DIGEST)


def _as_texts(digests: np.ndarray) -> Iterator[str]:
    return (digest.ljust(DIGEST.itemsize, b"\0").hex() for digest in digests.tolist())
