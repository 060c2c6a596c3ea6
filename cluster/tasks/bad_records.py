"""Finding the records that crash, hang or exhaust a worker, from what its attempts were doing when they ended."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

MOST_BLAMED = 25  # in one split
NARROWING = 64  # a batch under suspicion is mapped in this many portions


class Cause(Enum):
    CRASH = "the record crashes the process that maps it"
    MEMORY = "mapping the record takes more memory than the machine has free"
    HANG = "mapping the record does not end. If it only needs longer, raise --record-timeout"


class AttemptFailure(NamedTuple):
    """How an attempt ended that gave no answer."""

    cause: Cause
    records: range | None = None  # that the job had in hand, if that is known
    was_alone: bool = False  # no other attempt ran at the same time
    trace: str | None = None  # of a fault in the process itself, such as a segfault


@dataclass
class Suspects:
    """Attempts announce the records in hand, in ever smaller batches, until one record has failed twice."""

    are_announced: bool = False
    failures: list[AttemptFailure] = field(default_factory=list)
    blamed: dict[int, AttemptFailure] = field(default_factory=dict)  # by the record's place in the split
    need_trial_alone: bool = False

    def learn(self, failure: AttemptFailure) -> bool:
        """True if the next attempt will know more than this one did."""
        records, is_hang = failure.records, failure.cause is Cause.HANG
        self.are_announced |= not (is_hang and records)  # a hang that leaves the heartbeat going names its records
        if not records or len(self.blamed) >= MOST_BLAMED:
            return False
        earlier = [each.records for each in self.failures if each.records and (each.cause is Cause.HANG) == is_hang]
        if is_hang:
            is_proven = any(records.start in suspect for suspect in earlier)
        else:  # beside other tasks, it may have been killed for the memory that they took
            is_proven = records in earlier and failure.was_alone
        if len(records) == 1 and is_proven:
            self.blamed[records.start] = failure
            self.need_trial_alone = False
            return True
        self.need_trial_alone = len(records) == 1 and not is_hang
        self.failures.append(failure)
        return records not in earlier

    def portions(self, batch: range) -> Iterator[range]:
        edges = {batch.start, batch.stop}
        for suspect in filter(None, (each.records for each in (*self.failures, *self.blamed.values()))):
            edges.update(suspect[:: len(suspect) // NARROWING + 1], [suspect.stop])
        return (range(*both) for both in pairwise(sorted(edge for edge in edges if batch.start <= edge <= batch.stop)))
