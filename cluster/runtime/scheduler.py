"""Runs one phase's tasks to completion. This is the only place that retries anything."""

import json
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from facereduce.cluster.errors import FacereduceError, TransientError
from facereduce.cluster.formats.storage import is_disk_full
from facereduce.cluster.runtime.executors import Executor, WorkerLost
from facereduce.cluster.tasks.attempt import Context, Outcome, Task, heartbeat_file

MOST_STRIKES = 8  # against one task. A failure is one strike.
STRIKES_FOR_MISSING_FILE = 3  # or for one that may not be read: waiting seldom mends those
FIRST_PAUSE_SECONDS = 0.5  # after a failure of storage; it doubles with each further one
TICK_SECONDS = 0.25
WATCH_SECONDS = 1  # between looks at the cluster's size and at silent attempts
STRAGGLER_FACTOR = 4  # times the usual duration
QUEUED_PATIENCE = 10  # times the usual patience, for an attempt that has not started


@dataclass
class Running:
    """An attempt that was submitted and has not ended."""

    task: Task
    name: str
    began: float
    last_checked: float
    heartbeat: dict[str, Any] | None = None


class Scheduler:
    def __init__(
        self,
        executor: Executor,
        context: Context,
        tasks: Sequence[Task],
        most_at_once: int | None,
        say: Callable[[str], None],
    ) -> None:
        self._executor, self._context, self._most_at_once, self._say = executor, context, most_at_once, say
        self._options = context.options
        self._queue = deque(tasks)
        self._pausing: list[tuple[float, Task]] = []  # with the time at which each may be tried again
        self._running: dict[Any, Running] = {}  # by the executor's handle
        self._strikes: Counter[int] = Counter()
        self._has_second_attempt: set[int] = set()
        self._seconds_done = self._weight_done = 0.0
        self._slots, self._last_watched = 0, -float("inf")
        self._no_slots_since: float | None = None

    def outcomes(self) -> Generator[tuple[Task, Outcome] | None, None, None]:
        """Each task's winning attempt, once. Between them None, so that the caller can do its own chores."""
        self._executor.begin(self._context)
        try:
            while self._queue or self._pausing or self._running:
                self._end_pauses()
                self._watch()
                while self._queue and len(self._running) < self._room():
                    self._launch(self._queue.popleft())
                if not self._running:
                    time.sleep(TICK_SECONDS)
                for handle in self._executor.wait(list(self._running), TICK_SECONDS):
                    if (attempt := self._running.pop(handle, None)) and (outcome := self._outcome_of(handle, attempt)):
                        yield attempt.task, outcome
                yield None
        finally:
            for handle in self._running:
                self._executor.cancel(handle)

    def _room(self) -> int:
        """How many attempts may be submitted at once. Those beyond the slots wait in the executor's queue."""
        room = 2 * self._slots + 2 if self._executor.queues else max(1, self._slots)
        is_limited = self._most_at_once and (not self._slots or self._most_at_once < self._slots)
        return min(room, self._most_at_once or room) if is_limited else room

    def _launch(self, task: Task) -> None:
        name, now = f"{task.number:05d}-{os.urandom(6).hex()}", time.monotonic()
        self._running[self._executor.submit(task, name)] = Running(task, name, now, now)

    def _outcome_of(self, handle: Any, attempt: Running) -> Outcome | None:
        """None if the attempt failed in a way that another may not. Any other failure ends the phase."""
        task = attempt.task
        try:
            outcome = self._executor.result(handle)
        except WorkerLost as error:
            learnt = task.learn_from_crash(self._read_heartbeat(attempt) or {})
            self._retry(task, f"its worker died ({error})", strikes=0 if learnt else 1)
        except FileNotFoundError as error:
            self._retry(task, f"{error}. Every node must see the input", STRIKES_FOR_MISSING_FILE, pause=True)
        except PermissionError as error:
            self._retry(task, str(error), STRIKES_FOR_MISSING_FILE, pause=True)
        except (OSError, TransientError) as error:
            if is_disk_full(error):
                raise
            self._retry(task, str(error), strikes=1, pause=True)
        else:
            self._seconds_done += outcome.commit.seconds[task.phase]
            self._weight_done += task.weight
            if task.number in self._has_second_attempt:
                for loser in [handle for handle, other in self._running.items() if other.task is task]:
                    self._cancel(loser)
            return outcome
        return None

    def _cancel(self, handle: Any) -> None:
        del self._running[handle]
        self._executor.cancel(handle)

    def _retry(self, task: Task, cause: str, strikes: int, pause: bool = False) -> None:
        self._strikes[task.number] += strikes
        if self._strikes[task.number] >= MOST_STRIKES:
            raise FacereduceError(f"gave up on {task}: {cause}. The same command resumes from here.")
        if any(other.task is task for other in self._running.values()):
            return
        self._say(f"Trying again on {task}: {cause}")
        self._has_second_attempt.discard(task.number)
        seconds = 0.0
        if pause:
            earlier_failures = self._strikes[task.number] / strikes - 1
            seconds = FIRST_PAUSE_SECONDS * 2**earlier_failures
        self._pausing.append((time.monotonic() + seconds, task))

    def _end_pauses(self) -> None:
        now = time.monotonic()
        self._queue.extendleft(task for due, task in self._pausing if due <= now)
        self._pausing = [(due, task) for due, task in self._pausing if due > now]

    def _watch(self) -> None:
        if (now := time.monotonic()) - self._last_watched < WATCH_SECONDS:
            return
        self._slots, self._last_watched = self._executor.slots(), now
        self._wait_for_slots(now)
        for handle, attempt in list(self._running.items()):
            if self._is_silent(attempt, now):
                self._cancel(handle)
                self._retry(attempt.task, "its worker went silent", strikes=0 if attempt.heartbeat is None else 1)
            elif self._is_straggler(attempt, now):
                self._has_second_attempt.add(attempt.task.number)
                self._launch(attempt.task)

    def _wait_for_slots(self, now: float) -> None:
        needs = " and ".join(f"{amount:g} {kind}" for kind, amount in self._executor.needs.items())
        if self._slots:
            self._no_slots_since = None
        elif self._no_slots_since is None:
            self._no_slots_since = now
            self._say(f"Waiting up to {self._options.wait_seconds:g} s for a node with {needs}")
        elif now - self._no_slots_since > self._options.wait_seconds:
            raise FacereduceError(
                f"no node with {needs} joined the cluster in {self._options.wait_seconds:g} s. "
                "Check the worker groups and the autoscaler, or raise --wait."
            )

    def _is_silent(self, attempt: Running, now: float) -> bool:
        patience = self._options.stall_seconds * (1 + self._strikes[attempt.task.number])
        if not self._context.workspace or not self._slots or now - attempt.last_checked < patience:
            return False
        earlier = attempt.heartbeat
        attempt.heartbeat, attempt.last_checked = self._read_heartbeat(attempt), now
        if attempt.heartbeat is None and earlier is None:  # it has not started, most likely because it is queued
            return now - attempt.began > QUEUED_PATIENCE * patience
        return attempt.heartbeat == earlier

    def _is_straggler(self, attempt: Running, now: float) -> bool:
        """A second attempt is worth a slot that would otherwise be idle."""
        is_busy = self._queue or len(self._running) >= min(self._slots, self._most_at_once or self._slots)
        if is_busy or not self._weight_done or attempt.task.number in self._has_second_attempt:
            return False
        usual_seconds = self._seconds_done * attempt.task.weight / self._weight_done
        return now - attempt.began > STRAGGLER_FACTOR * usual_seconds + self._options.stall_seconds / 4

    def _read_heartbeat(self, attempt: Running) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            if self._context.workspace:
                return json.loads(heartbeat_file(self._context.workspace, attempt.name).read())
        return None
