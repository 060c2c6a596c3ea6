"""Runs one phase's tasks to completion. This is the only place that retries anything."""

import json
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from facereduce.cluster.attempt import Context, Outcome, Task, pulse_file
from facereduce.cluster.errors import FacereduceError, TransientError
from facereduce.cluster.executors import Executor, WorkerLost
from facereduce.cluster.storage import is_disk_full

MOST_FAILURES = 8
TICK_SECONDS = 0.25
STRAGGLER_FACTOR = 4


@dataclass
class Flight:
    task: Task
    name: str
    began: float
    heard: float
    pulse: dict[str, Any] | None = None


class Scheduler:
    def __init__(
        self, executor: Executor, context: Context, tasks: Sequence[Task], most: int | None, say: Callable[[str], None]
    ) -> None:
        self._executor, self._context, self._most, self._say = executor, context, most, say
        self._options = context.options
        self._queue = deque(tasks)
        self._delayed: list[tuple[float, Task]] = []
        self._flights: dict[Any, Flight] = {}
        self._failures: Counter[int] = Counter()
        self._doubled: set[int] = set()
        self._seconds_done = self._weight_done = 0.0
        self._slots, self._surveyed = 0, -1e9
        self._starved_since: float | None = None

    def outcomes(self) -> Iterator[tuple[Task, Outcome] | None]:
        """Each task's winning attempt, once. Between them None, so that the caller can keep house."""
        self._executor.begin(self._context)
        try:
            while self._queue or self._delayed or self._flights:
                self._survey()
                self._fill()
                if not self._flights:
                    time.sleep(TICK_SECONDS)
                for handle in self._executor.wait(list(self._flights), TICK_SECONDS):
                    if (flight := self._flights.pop(handle, None)) and (outcome := self._land(handle, flight)):
                        yield flight.task, outcome
                yield None
        finally:
            for handle in self._flights:
                self._executor.cancel(handle)

    def _fill(self) -> None:
        window = 2 * self._slots + 2 if self._executor.queues else max(1, self._slots)
        if self._most and self._most < max(1, self._slots):
            window = self._most
        elif self._most and not self._slots:
            window = min(window, self._most)
        while self._queue and len(self._flights) < window:
            self._launch(self._queue.popleft())

    def _launch(self, task: Task) -> None:
        name, now = f"{task.number:05d}-{os.urandom(6).hex()}", time.monotonic()
        self._flights[self._executor.submit(task, name)] = Flight(task, name, now, now)

    def _land(self, handle: Any, flight: Flight) -> Outcome | None:
        try:
            outcome = self._executor.result(handle)
        except WorkerLost as error:
            learnt = flight.task.learn_from_crash(self._read_pulse(flight) or {})
            self._retry(flight.task, f"its worker died ({error})", counts=not learnt)
        except (OSError, TransientError) as error:
            # In this process, the job's own exceptions pass through too, with a note of where they arose.
            if is_disk_full(error) or (self._options.local and hasattr(error, "__notes__")):
                raise
            hint = ". Every node must see the input" if isinstance(error, FileNotFoundError) else ""
            self._retry(
                flight.task,
                f"{error}{hint}",
                cost=3 if isinstance(error, FileNotFoundError | PermissionError) else 1,
                pause=True,
            )
        else:
            self._seconds_done += outcome.commit.seconds[flight.task.phase]
            self._weight_done += flight.task.weight
            if flight.task.number in self._doubled:
                for twin in [h for h, other in self._flights.items() if other.task is flight.task]:
                    del self._flights[twin]
                    self._executor.cancel(twin)
            return outcome
        return None

    def _retry(self, task: Task, cause: str, counts: bool = True, cost: int = 1, pause: bool = False) -> None:
        self._failures[task.number] += cost * counts
        if (failures := self._failures[task.number]) >= MOST_FAILURES:
            raise FacereduceError(f"gave up on {task}: {cause}. The same command resumes from here.")
        if all(flight.task is not task for flight in self._flights.values()):
            self._say(f"Trying again on {task}: {cause}")
            self._doubled.discard(task.number)
            self._delayed.append((time.monotonic() + pause * 2 ** (failures / cost) / 4, task))

    def _survey(self) -> None:
        now = time.monotonic()
        self._queue.extendleft(task for due, task in self._delayed if due <= now)
        self._delayed = [(due, task) for due, task in self._delayed if due > now]
        if now - self._surveyed < 1:
            return
        self._slots, self._surveyed = self._executor.slots(), now
        self._watch_supply(now)
        for handle, flight in list(self._flights.items()):
            if self._is_silent(flight, now):
                del self._flights[handle]
                self._executor.cancel(handle)
                self._retry(flight.task, "its worker went silent", counts=flight.pulse is not None)
            elif self._is_straggler(flight, now):
                self._doubled.add(flight.task.number)
                self._launch(flight.task)

    def _watch_supply(self, now: float) -> None:
        needs = " and ".join(f"{amount:g} {kind}" for kind, amount in self._executor.needs.items())
        if self._slots:
            self._starved_since = None
        elif self._starved_since is None:
            self._starved_since = now
            self._say(f"Waiting up to {self._options.wait_seconds:g} s for a node with {needs}")
        elif now - self._starved_since > self._options.wait_seconds:
            raise FacereduceError(
                f"no node with {needs} joined the cluster in {self._options.wait_seconds:g} s. "
                "Check the worker groups and the autoscaler, or raise --wait."
            )

    def _is_silent(self, flight: Flight, now: float) -> bool:
        patience = self._options.stall_seconds * (1 + self._failures[flight.task.number])
        if not self._context.workspace or not self._slots or now - flight.heard < patience:
            return False
        earlier, flight.pulse, flight.heard = flight.pulse, self._read_pulse(flight), now
        if flight.pulse is None and earlier is None:  # it has not started, most likely because it is queued
            return now - flight.began > 10 * patience
        return flight.pulse == earlier

    def _is_straggler(self, flight: Flight, now: float) -> bool:
        """A second attempt is worth a slot that would otherwise be idle."""
        busy = self._queue or len(self._flights) >= min(self._slots, self._most or self._slots)
        if busy or not self._weight_done or flight.task.number in self._doubled:
            return False
        expected = self._seconds_done * flight.task.weight / self._weight_done
        return now - flight.began > STRAGGLER_FACTOR * expected + self._options.stall_seconds / 4

    def _read_pulse(self, flight: Flight) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            if self._context.workspace:
                return json.loads(pulse_file(self._context.workspace, flight.name).read())
        return None
