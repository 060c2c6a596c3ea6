"""Runs one phase's tasks to completion. This is the only place that retries anything."""

import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from facereduce.cluster.core.errors import FacereduceError, TaskFailed, TransientError
from facereduce.cluster.runtime.executors import Executor, OutOfMemory, WorkerLost
from facereduce.cluster.storage.location import is_disk_full
from facereduce.cluster.tasks.attempt import Context, Outcome, Task
from facereduce.cluster.tasks.bad_records import AttemptFailure, Cause
from facereduce.cluster.tasks.heartbeat import Beat, Span, read_beat, read_crash_trace

MOST_STRIKES = 8  # against one task. A failure is one strike.
STRIKES_FOR_MISSING_FILE = 3  # or for one that may not be read: waiting seldom mends those
STRIKES_FOR_FAILED_TASK = 2
FIRST_PAUSE_SECONDS = 0.5  # after a failure of storage; it doubles with each further one
TICK_SECONDS = 0.25
WATCH_SECONDS = 1  # between looks at the cluster's size and at silent attempts
STRAGGLER_FACTOR = 4  # times the usual duration
QUEUED_PATIENCE = 10  # times the usual patience, for an attempt that has not started
STALLS_IN_A_HANG = 10  # unless the options give a record's time
MOST_ASKED, LONG_SECONDS = 16, 10  # see `weight_partly_done`
TASKS_TO_RECOVER = 50  # done without a memory kill, before one more may run at once


@dataclass
class Running:
    """An attempt that was submitted and has not ended."""

    task: Task
    name: str
    began: float
    last_checked: float
    last_heard: float
    is_alone: bool  # so far
    beat: Beat | None = None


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
        self._record_seconds = self._options.record_seconds or STALLS_IN_A_HANG * self._options.stall_seconds
        self._queue = deque(tasks)
        self._to_run_alone: deque[Task] = deque()  # once the queue is empty, so that they hold nothing up
        self._pausing: list[tuple[float, Task]] = []  # with the time at which each may be tried again
        self._running: dict[Any, Running] = {}  # by the executor's handle
        # These three are by the id of the task.
        self._strikes: Counter[int] = Counter()
        self._memory_kills: Counter[int] = Counter()
        self._has_second_attempt: set[int] = set()
        self._fit_in_memory: float = math.inf  # attempts at once
        self._last_lowered = -math.inf
        self._seconds_done = self._weight_done = 0.0
        self._slots, self._last_watched = 0, -math.inf
        self._no_slots_since: float | None = None

    def outcomes(self) -> Generator[tuple[Task, Outcome] | None, None, None]:
        """Each task's winning attempt, once. Between them None, so that the caller can do its own chores."""
        self._executor.begin(self._context)
        try:
            while self._queue or self._pausing or self._to_run_alone or self._running:
                self._end_pauses()
                self._watch()
                self._launch_what_fits()
                if not self._running:
                    time.sleep(TICK_SECONDS)
                for handle in self._executor.wait(list(self._running), TICK_SECONDS):
                    if (attempt := self._running.pop(handle, None)) and (outcome := self._outcome_of(handle, attempt)):
                        yield attempt.task, outcome
                yield None
        finally:
            if self._running:
                self._executor.cancel(list(self._running))

    def under_way(self) -> list[tuple[Task, float]]:
        """The oldest attempts, as many as have a slot, with the seconds since each was submitted. For any thread."""
        oldest = list(self._running.values())[: self._slots]
        return [(attempt.task, time.monotonic() - attempt.began) for attempt in oldest]

    @property
    def has_spare_slot(self) -> bool:
        return not self._queue and len(self._running) < self._slots

    def weight_partly_done(self) -> float:
        """By the heartbeats of a few long attempts. Of many, enough end for progress to show without them."""
        running, now = list(self._running.values()), time.monotonic()
        if len(running) > MOST_ASKED:
            return 0
        furthest: dict[int, float] = {}
        for each in running:
            if now - each.began > LONG_SECONDS and (beat := read_beat(self._context.workspace, each.name)):
                furthest[id(each.task)] = max(furthest.get(id(each.task), 0), each.task.weight * min(beat.share, 0.99))
        return sum(furthest.values())

    def _launch_what_fits(self) -> None:
        if any(self._must_run_alone(attempt.task) and attempt.is_alone for attempt in self._running.values()):
            return
        while self._queue and len(self._running) < self._room():
            self._launch(self._queue.popleft())
        if self._to_run_alone and not self._running:
            self._launch(self._to_run_alone.popleft())

    def _must_run_alone(self, task: Task) -> bool:
        return task.needs_trial_alone or self._memory_kills[id(task)] > 1

    def _limit(self) -> float:
        return min(self._most_at_once or math.inf, self._fit_in_memory)

    def _room(self) -> int:
        """How many attempts may be submitted at once. Those beyond the slots wait in the executor's queue."""
        room = 2 * self._slots + 2 if self._executor.queues else max(1, self._slots)
        is_limited = not self._slots or int(min(self._limit(), self._slots)) < self._slots
        return int(min(room, self._limit())) if is_limited else room

    def _launch(self, task: Task) -> None:
        name, now = f"{task.number:05d}-{os.urandom(6).hex()}", time.monotonic()
        if len(self._running) == 1:
            next(iter(self._running.values())).is_alone = False
        self._running[self._executor.submit(task, name)] = Running(task, name, now, now, now, not self._running)

    def _outcome_of(self, handle: Any, attempt: Running) -> Outcome | None:
        """None if the attempt failed in a way that another may not. Any other failure ends the phase."""
        task = attempt.task
        try:
            outcome = self._executor.result(handle)
        except (OutOfMemory, MemoryError):
            self._after_memory_kill(attempt)
        except WorkerLost as error:
            self._after_death(attempt, Cause.CRASH, f"its worker died ({error})")
        except FileNotFoundError as error:
            self._retry(task, f"{error}. Every node must see the input", STRIKES_FOR_MISSING_FILE, pause=True)
        except PermissionError as error:
            self._retry(task, str(error), STRIKES_FOR_MISSING_FILE, pause=True)
        except TaskFailed as error:
            self._retry(task, str(error), STRIKES_FOR_FAILED_TASK)
        except (OSError, TransientError) as error:
            if is_disk_full(error):
                raise
            self._retry(task, str(error), strikes=1, pause=True)
        else:
            self._seconds_done += outcome.commit.seconds[task.phase]
            self._weight_done += task.weight
            self._fit_in_memory += 1 / TASKS_TO_RECOVER
            if id(task) in self._has_second_attempt:
                for loser in [handle for handle, other in self._running.items() if other.task is task]:
                    self._cancel(loser)
            return outcome
        return None

    def _after_memory_kill(self, attempt: Running) -> None:
        """Only an attempt that had the machine to itself can be at fault."""
        task, cause = attempt.task, "the machine ran out of memory"
        self._memory_kills[id(task)] += 1
        if attempt.is_alone:
            self._after_death(attempt, Cause.MEMORY, cause)
            return
        if self._memory_kills[id(task)] == 1 and attempt.began > self._last_lowered:
            at_once = min(len(self._running) + 1, self._slots)
            self._fit_in_memory, self._last_lowered = max(1, at_once // 2), time.monotonic()
            cause += f", so only {self._fit_in_memory} of the tasks will run at once"
        self._retry(task, cause, strikes=0)

    def _after_death(self, attempt: Running, cause: Cause, description: str) -> None:
        beat = read_beat(self._context.workspace, attempt.name)
        trace = read_crash_trace(self._context.workspace, attempt.name)
        failure = AttemptFailure(cause, _records(beat.announced if beat else None), attempt.is_alone, trace)
        self._retry(attempt.task, description, strikes=0 if attempt.task.learn_from(failure) else 1)

    def _cancel(self, handle: Any) -> None:
        del self._running[handle]
        self._executor.cancel([handle])

    def _retry(self, task: Task, cause: str, strikes: int, pause: bool = False) -> None:
        self._strikes[id(task)] += strikes
        cause, _, details = cause.partition("\n")
        if self._strikes[id(task)] >= MOST_STRIKES:
            raise FacereduceError(f"gave up on {task}: {cause}. The same command resumes from here.\n{details}".strip())
        if any(other.task is task for other in self._running.values()):
            return
        self._say(f"Trying again on {task}: {cause}")
        self._has_second_attempt.discard(id(task))
        seconds = 0.0
        if pause:
            earlier_failures = self._strikes[id(task)] / strikes - 1
            seconds = FIRST_PAUSE_SECONDS * 2**earlier_failures
        self._pausing.append((time.monotonic() + seconds, task))

    def _end_pauses(self) -> None:
        now = time.monotonic()
        for task in (task for due, task in self._pausing if due <= now):
            if self._must_run_alone(task):
                self._to_run_alone.append(task)
            else:
                self._queue.appendleft(task)
        self._pausing = [(due, task) for due, task in self._pausing if due > now]

    def _watch(self) -> None:
        if (now := time.monotonic()) - self._last_watched < WATCH_SECONDS:
            return
        self._slots, self._last_watched = self._executor.slots(), now
        self._wait_for_slots(now)
        for handle, attempt in list(self._running.items()):
            if stall := self._stall_of(attempt, now):
                self._cancel(handle)
                is_excused = attempt.beat is None or attempt.task.learn_from(stall)
                hung = f"a record took more than {self._record_seconds:g} s"
                self._retry(attempt.task, hung if stall.records else "its worker went silent", 0 if is_excused else 1)
            elif self._is_straggler(attempt, now):
                self._has_second_attempt.add(id(attempt.task))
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

    def _stall_of(self, attempt: Running, now: float) -> AttemptFailure | None:
        """None unless the attempt has been stuck on the same records, or silent, for too long."""
        patience = self._options.stall_seconds * (1 + self._strikes[id(attempt.task)])
        is_due = now - attempt.last_checked >= min(patience, self._record_seconds)
        if not self._context.workspace or not self._slots or not is_due:
            return None
        attempt.last_checked = now
        if (beat := read_beat(self._context.workspace, attempt.name)) != attempt.beat:
            attempt.beat, attempt.last_heard = beat, now
        if beat is None:  # it has not started, most likely because it is queued
            patience *= QUEUED_PATIENCE
        elif beat.mapping and beat.mapping_seconds >= self._record_seconds:
            return AttemptFailure(Cause.HANG, _records(beat.mapping))
        elif beat.setting_up:  # native code that loads a model can keep the heartbeat's thread from running
            patience = max(patience, self._options.wait_seconds)
        elif beat.announced:  # and so can a record, such as one that a regular expression never gets through
            patience = self._record_seconds
        is_silent = now - attempt.last_heard >= patience
        return AttemptFailure(Cause.HANG, _records(beat.announced if beat else None)) if is_silent else None

    def _is_straggler(self, attempt: Running, now: float) -> bool:
        """A second attempt is worth a slot that would otherwise be idle."""
        is_busy = not self.has_spare_slot or len(self._running) >= self._limit()
        if is_busy or self._must_run_alone(attempt.task):
            return False
        if not self._weight_done or id(attempt.task) in self._has_second_attempt:
            return False
        usual_seconds = self._seconds_done * attempt.task.weight / self._weight_done
        return now - attempt.began > STRAGGLER_FACTOR * usual_seconds + self._options.stall_seconds / 4


def _records(span: Span | None) -> range | None:
    return range(*span) if span else None
