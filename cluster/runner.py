"""Runs one job's tasks on the engine, and commits their outcomes to the ledger."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.version import FORMAT_VERSION, versions
from facereduce.cluster.fingerprint.fingerprint import Fingerprint, with_sources
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import Job
from facereduce.cluster.output.ledger import Commit, Ledger
from facereduce.cluster.runtime.executors import Executor
from facereduce.cluster.runtime.workers import Engine
from facereduce.cluster.tasks.attempt import Context, Outcome, Task


class Runner:
    def __init__(self, job: Job, fingerprint: Fingerprint, ledger: Ledger, engine: Engine, partitions: int) -> None:
        self.job, self.ledger, self.engine, self.partitions = job, ledger, engine, partitions
        self.is_prepared = False
        self.fresh_records = 0  # that this run has mapped
        self.errors = 0  # so far, with those of earlier runs
        self._fingerprint = fingerprint

    def prepare(self) -> None:
        if not self.is_prepared:
            extended(self.job).prepare_on_driver(self.engine)
            run, now = self.ledger.run, versions()
            self.ledger.record(
                about=extended(self.job).describe_run(),
                partitions=self.partitions,
                sources=with_sources(run["sources"], self._fingerprint.sources_here()),
                versions=[*(each for each in run["versions"] if each != now), now],
            )
            self.is_prepared = True

    def perform(self, executor: Executor, tasks: Sequence[Task], upstream: dict[str, int] | None = None) -> None:
        def commit(task: Task, outcome: Outcome) -> None:
            if len(loaded := with_sources(run["sources"], outcome.sources)) > len(run["sources"]):
                self.ledger.record(sources=loaded)
            self.ledger.add(task.commit_for(outcome.commit), in_place_of=task.replaces)
            now, before = Counter(outcome.commit.counters), Counter(task.replaces.counters if task.replaces else {})
            self.fresh_records += now["records_done"] - now["copies_skipped"] - outcome.copied
            if first := outcome.first_rejection:
                example = first.traceback or f"{first.source}: {first.key}: {first.reason}"
                self._count_errors(now["errors"] - before["errors"], example)

        run = self.ledger.run
        about = json.dumps({"format": FORMAT_VERSION, "job": run["job"], "about": run["about"]})
        workspace, files = self.ledger.workspace, list((upstream or {}).items())
        context = Context(self.job, self.engine.options, workspace, run["token"], about, self.partitions, files)
        context.watched_packages = self._fingerprint.watched_packages
        self.ledger.unfinish()
        self.engine.perform(tasks[0].phase, executor, context, tasks, commit, self.ledger.flush)
        self.ledger.flush(force=True)

    def committed(self, task: Task | Commit) -> Commit:
        commit = self.ledger.find(task.phase, task.made_from)
        assert commit
        return commit

    def _count_errors(self, more: int, example: str) -> None:
        self.errors += more
        if (most := self.engine.options.max_errors) is not None and self.errors > most:
            raise FacereduceError(
                f"{self.errors:,} records failed, which passes --max-errors {most}.\n{example}".strip()
            )

    def count_errors_in(self, kept: Iterable[Commit]) -> None:
        self.errors = 0
        self._count_errors(sum(commit.counters.get("errors", 0) for commit in kept), "")
