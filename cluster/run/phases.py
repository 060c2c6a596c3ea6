"""What all of a run's phases share: preparing the job, having tasks performed, and committing their outcomes."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from hashlib import blake2b
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.version import FORMAT_VERSION, versions
from facereduce.cluster.fingerprint.fingerprint import Fingerprint, with_sources
from facereduce.cluster.job.job import Job
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.ledger import Ledger
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.runtime.executors import Executor
from facereduce.cluster.runtime.workers import WorkerPool
from facereduce.cluster.tasks.attempt import Context, Outcome, Task


class Phases:
    def __init__(
        self, job: Job, fingerprint: Fingerprint, ledger: Ledger, workers: WorkerPool, partitions: int
    ) -> None:
        self.job, self.ledger, self.workers, self.partitions = job, ledger, workers, partitions
        self.fresh_records = 0  # that this run has worked on
        self.errors = 0  # so far, with those of earlier runs
        self._fingerprint, self._is_prepared = fingerprint, False

    def snapshot(self) -> dict[str, Any]:
        """For the status, from another thread."""
        return self.workers.snapshot() | {"errors": self.errors, "limit": self.ledger.run["limit"]}

    def prepare(self) -> None:
        if not self._is_prepared:
            self.job.prepare_on_driver(self.workers)
            self._is_prepared = True
        run, now = self.ledger.run, versions()
        self.ledger.record(
            about=self.job.describe_run(),
            revision=self.job.revision,
            sources=with_sources(run["sources"], self._fingerprint.sources_here()),
            versions=[*(each for each in run["versions"] if each != now), now],
        )

    def perform(self, executor: Executor, tasks: Sequence[Task], upstream: Sequence[StoredFile] = ()) -> list[Commit]:
        ledger, run = self.ledger, self.ledger.run
        commits: dict[int, Commit] = {}

        def commit(task: Task, outcome: Outcome) -> None:
            loaded = with_sources(run["sources"], outcome.sources)
            has_results = run["has_results"] or task.phase != "list"
            if len(loaded) > len(run["sources"]) or has_results != run["has_results"]:
                ledger.record(sources=loaded, has_results=has_results)
            commits[id(task)] = task.commit_for(outcome.commit)
            ledger.add(commits[id(task)])
            if first := outcome.first_rejection:
                record = f"{first.source}: {first.key}" if task.phase == "map" else first.source  # a scan has no ids
                example = first.traceback or f"{record}: {first.reason}"
                self._count_errors(outcome.commit.counters.get("errors", 0), example)

        about = json.dumps({"format": FORMAT_VERSION, "job": run["job"], "about": run["about"]})
        context = Context(self.job, self.workers.options, ledger.workspace, run["token"], about, self.partitions)
        context.upstream, context.watched_packages = upstream, self._fingerprint.watched_packages
        with closing(executor):
            self.workers.perform(tasks[0].phase, executor, context, tasks, commit, ledger.flush)
        ledger.flush(force=True)
        return [commits[id(task)] for task in tasks]

    def complete(self, tasks: Sequence[Task], upstream: Sequence[StoredFile] = ()) -> list[Commit]:
        """Has the reducers' actors perform those that have no commit, and gives the commits of all."""
        if left := [task for task in tasks if not self.committed(task)]:
            self.perform(self.workers.reducers(self.job), left, upstream)
        return self.newest(tasks)

    def newest(self, done: Sequence[Task | Commit]) -> list[Commit]:
        return list(filter(None, map(self.committed, done)))

    def committed(self, task: Task | Commit) -> Commit | None:
        return self.ledger.find(task.phase, task.made_from, task.variant)

    def count_errors_in(self, kept: Iterable[Commit]) -> None:
        self.errors = 0
        self._count_errors(sum(commit.counters.get("errors", 0) for commit in kept), "")

    def _count_errors(self, more: int, example: str) -> None:
        self.errors += more
        if (most := self.workers.options.max_errors) is not None and self.errors > most:
            raise FacereduceError(
                f"{self.errors:,} records failed, which passes --max-errors {most}.\n{example}".strip()
            )


def names_of(files: Iterable[StoredFile]) -> str:
    return digest_of(*(file.name for file in files))


def digest_of(*values: object) -> str:
    return blake2b(repr(values).encode(), digest_size=8).hexdigest()
