"""What one attempt at a task counted, rejected and found damaged."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import has_sources, to_text

ACCOUNTS = ("records_in", "records_done", "errors", "records_out")
ENGINE_COUNTERS = (*ACCOUNTS, "files_skipped", "empty_rows", "keys_rejected", "copies_skipped")


class Rejection(NamedTuple):
    key: str
    source: str
    reason: str
    traceback: str | None = None


class Skipped(NamedTuple):
    key: str
    source: str
    reason: str


class Tally:
    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.rejections: list[Rejection] = []  # since the attempt last took them
        self.rejected_by_job: list[Rejection] = []  # since the mapper last looked
        self.skipped: list[Skipped] = []
        self.damage: list[str] = []
        self.try_again = False  # some record failed for want of memory or permission, which may pass
        self.source = ""  # the file being read
        self.batch: pa.Table | None = None  # being mapped

    def reject(self, key: Any, reason: str, source: str | None = None, traceback: str | None = None) -> None:
        self.rejections.append(Rejection(to_text(key), source or self.source, reason, traceback))

    def reject_from_job(self, key: Any, reason: str, source: str | None) -> None:
        self.rejected_by_job.append(Rejection(to_text(key), source or self.source_of(key), reason))

    def source_of(self, key: Any) -> str:
        """A batch of photos spans files."""
        if self.batch is None or not has_sources(self.batch) or not isinstance(key, str):
            return self.source
        row = pc.index(self.batch["key"], key).as_py()
        return self.source if row < 0 else self.batch["source"][row].as_py()

    def reject_unread(self, key: Any, reason: str, source: str | None = None) -> None:
        """For a record that never reaches the job."""
        self.counters["records_in"] += 1
        self.reject(key, reason, source)

    def skip(self, key: str, reason: str, source: str | None = None) -> None:
        """For a file that is no record, such as a video among photos."""
        self.counters["files_skipped"] += 1
        self.skipped.append(Skipped(key, source or self.source, reason))

    def report_damage(self, offset: int, cause: str) -> None:
        self.damage.append(f"{self.source} is damaged at byte {offset}: {cause}")


def check_accounts(counters: Counter[str], work: str) -> None:
    """Each of the three is counted in its own place: by the reader, as the job returns, and in the list of errors."""
    if counters["records_in"] != counters["records_done"] + counters["errors"]:
        raise FacereduceError(
            f"the accounts of {work} do not add up: {counters['records_in']:,} records were read, "
            f"{counters['records_done']:,} done and {counters['errors']:,} listed as errors."
        )
