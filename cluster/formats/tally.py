"""What one attempt at a task counted, rejected and found damaged."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from facereduce.cluster.formats.values import to_text

ACCOUNTS = ("records_in", "records_done", "errors", "records_out")
ENGINE_COUNTERS = (*ACCOUNTS, "files_skipped", "empty_rows")


class Rejection(NamedTuple):
    key: str
    source: str
    reason: str
    traceback: str | None = None


class Tally:
    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.rejections: list[Rejection] = []  # since the attempt last took them
        self.damage: list[str] = []
        self.try_again = False  # some record failed for want of memory or permission, which may pass
        self.source = ""  # the file being read

    def reject(self, key: Any, reason: str, source: str | None = None, traceback: str | None = None) -> None:
        self.counters["errors"] += 1
        self.rejections.append(Rejection(to_text(key), source or self.source, reason, traceback))

    def reject_unread(self, key: Any, reason: str, source: str | None = None) -> None:
        """For a record that never reaches the job."""
        self.counters["records_in"] += 1
        self.reject(key, reason, source)

    def report_damage(self, offset: int, cause: str) -> None:
        self.damage.append(f"{self.source} is damaged at byte {offset}: {cause}")
