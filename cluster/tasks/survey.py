"""Gives a listing to a map of format 1, which kept none."""

from dataclasses import replace
from typing import cast

from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.photos.reader import Photos, photo_digest
from facereduce.cluster.formats.values import pairs_of
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.tasks.attempt import Attempt, Task
from facereduce.cluster.tasks.listing import Listed, save_listing
from facereduce.cluster.tasks.splits import Split


class SurveyTask(Task):
    phase, needs_setup = "map", False

    def __init__(self, split: Split) -> None:
        self.split, self.weight, self.number = split, split.weight, split.position[0]
        self._commit = split.earlier[0].commit
        self.made_from = self._commit.made_from

    def run(self, attempt: Attempt) -> None:
        tally, listing = attempt.tally, []
        attempt.has_digests = bool(cast(Photos, attempt.job.input_format).copies)
        for file, piece in enumerate(self.split.pieces):
            listing += [Listed(file, key, digest, key, None) for key, digest in _records(piece, attempt)]
            listing += [Listed(file, key, None, None, reason) for key, _, reason in tally.skipped]
            tally.skipped.clear()
        save_listing(attempt, listing)
        # This release reads more kinds of photo, so what failed or was passed over may now succeed.
        records, counters = sum(listed.is_record for listed in listing), self._commit.counters
        tally.try_again = records != counters.get("records_in", 0) or bool(counters.get("errors"))
        tally.counters.clear()

    def commit_for(self, made: Commit) -> Commit:
        files = self._commit.files | made.files
        return replace(
            self._commit, files=files, is_listed=True, has_digests=made.has_digests, try_again=made.try_again
        )

    def __str__(self) -> str:
        return f"listing the photos in {self.split}"


def _records(piece: Piece, attempt: Attempt) -> list[tuple[str, str | None]]:
    """Keys, and digests if those are wanted."""
    if piece.file.problem or (is_photo(piece.file.name, b"") and not attempt.has_digests):
        return [(piece.file.id, None)]
    try:
        pairs = (pair for table in attempt.job.input_format.batches([piece], attempt.tally) for pair in pairs_of(table))
        records = [(key, photo_digest(data) if attempt.has_digests else None) for key, data in pairs]
    except PermissionError:
        return [(piece.file.id, None)]
    rejected, attempt.tally.rejections = attempt.tally.rejections, []
    return records + [(rejection.key, None) for rejection in rejected]
