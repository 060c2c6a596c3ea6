"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from heapq import nlargest
from itertools import islice
from shlex import quote
from typing import Any

from facereduce.cluster.formats.tally import ACCOUNTS
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import Result
from facereduce.cluster.tasks.attempt import Task

LINE_SECONDS = 10
ASK_SECONDS = 5
MOST_SUFFIXES = 12
MOST_SLOWEST = 5


class Progress:
    def __init__(self, label: str, tasks: Sequence[Task], quiet: bool, names_tasks: bool) -> None:
        self._label, self._quiet, self._names_tasks = label, quiet, names_tasks
        self._tasks, self._total = len(tasks), max(1, sum(task.weight for task in tasks))
        self._tasks_done = self._done = 0
        self._counters: Counter[str] = Counter()
        self._reached = 0.0  # with what unfinished tasks have done
        self._began = self._printed = self._asked = time.monotonic()
        self._ended: float | None = None
        self._bar: Any = None
        self.slowest: list[tuple[float, str]] = []

    def __enter__(self) -> "Progress":
        if not self._quiet and sys.stderr.isatty():
            from rich import console, progress

            columns = "{task.description}", progress.BarColumn(), "{task.fields[status]}"
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
            self._task = self._bar.add_task(self._label, total=self._total, status="starting")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = time.monotonic()
        if self._bar:
            self._bar.stop()

    def say(self, message: str) -> None:
        if not self._quiet:
            print(message, file=sys.stderr, flush=True)

    def advance(self, task: Task, commit: Commit) -> None:
        self._done += task.weight
        self._tasks_done += 1
        self._counters.update(commit.counters)
        if self._names_tasks:
            self.slowest = nlargest(MOST_SLOWEST, [*self.slowest, (commit.seconds[task.phase], str(task))])
        self._reached = max(self._reached, self._done)
        self._show()

    def _show(self) -> None:
        if self._bar:
            self._bar.update(self._task, completed=self._reached, status=in_words(self.figures()))

    def tick(self, weight_partly_done: Callable[[], float]) -> None:
        if time.monotonic() - self._asked >= ASK_SECONDS:
            self._asked, self._reached = time.monotonic(), max(self._reached, self._done + weight_partly_done())
            self._show()
        if not self._bar and time.monotonic() - self._printed >= LINE_SECONDS:
            self._printed = time.monotonic()
            self.say(f"{self._label}: {in_words(self.figures())}")

    def figures(self) -> dict[str, Any]:
        seconds, share = max(1e-3, (self._ended or time.monotonic()) - self._began), min(1, self._reached / self._total)
        records = self._counters["records_in"] or self._counters["records_out"]
        return {
            "name": self._label,
            "share": round(share, 4),
            "tasks": self._tasks,
            "tasks_done": self._tasks_done,
            "records": records,
            "errors": self._counters["errors"],
            "seconds": round(seconds, 2),
            "records_per_second": round(records / seconds, 1),
            "seconds_left": round(seconds * (1 - share) / share) if share else None,
        }


def in_words(figures: dict[str, Any], with_time_left: bool = True) -> str:
    words = f"{figures['share']:.0%}"
    if figures["records"]:
        errors = f", {figures['errors']:,} errors" if figures["errors"] else ""
        words += f", {figures['records']:,} records{errors}, {figures['records_per_second']:,.1f}/s"
    left = "?" if figures["seconds_left"] is None else timedelta(seconds=figures["seconds_left"])
    return f"{words}, {left} left" if with_time_left else words


def summary(result: Result, fresh_records: int, seconds: float) -> str:
    counters = result.counters
    reused = max(0, counters["records_done"] - counters["copies_skipped"] - fresh_records)
    shares = {"from an earlier run": reused, "skipped as copies": counters["copies_skipped"]}
    of_which = ", ".join(f"{count:,} {how}" for how, count in shares.items() if count)
    done = f"{counters['records_done']:,} done" + (f" ({of_which})" if of_which else "")
    lines = [
        f"{result.job}: {counters['records_in']:,} records in, {done}, {counters['errors']:,} errors, "
        f"{counters['records_out']:,} rows in {result.location}, {seconds:.1f} s"
    ]
    if result.limit:
        lines.append(f"  {result.trial_notice}")
    if own := [f"{name.replace('_', ' ')} {count:,}" for name, count in counters.items() if name not in ACCOUNTS]:
        lines.append("  " + ", ".join(own))
    if suffixes := result.skipped_suffixes.most_common():
        counts = [f"{count:,} {suffix or 'with no suffix'}" for suffix, count in suffixes[:MOST_SUFFIXES]]
        counts += [f"{sum(count for _, count in suffixes[MOST_SUFFIXES:]):,} others"] * (len(suffixes) > MOST_SUFFIXES)
        command = f"facereduce cat --skipped {quote(str(result.location))}"
        lines.append(f"  Skipped: {', '.join(counts)}. To list them: {command}")
    errors = list(islice(result.errors(), 5))
    lines += [f"  {error['source']}: {error['key']}: {error['reason']}" for error in errors]
    lines += [error["traceback"] for error in errors if error["traceback"]][:1]
    if errors:
        lines.append(f"  Every error is listed in {result.errors_file}")
    return "\n".join(lines)
