"""Runs phases of tasks, on Ray or in this process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache
from heapq import nlargest
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError, JobRaised
from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.format import SMALL_REMOTE_BYTES, InputFile
from facereduce.cluster.formats.schemas import concatenated
from facereduce.cluster.job.defaults import Workers
from facereduce.cluster.job.job import Job
from facereduce.cluster.runtime import executors
from facereduce.cluster.runtime.executors import ActorPool, Executor, InProcess, RayActors, RayTasks
from facereduce.cluster.runtime.progress import MOST_SLOWEST, Progress
from facereduce.cluster.runtime.scheduler import Scheduler
from facereduce.cluster.tasks.attempt import Context, Outcome, Task
from facereduce.cluster.tasks.mapping import MapTask
from facereduce.cluster.tasks.splits import Plan, Split

ASSUMED_WORKERS = 16  # of a cluster that has yet to start any


class WorkerPool:
    """It is the `Workers` that jobs see."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._actors = ActorPool({})
        self._phases: list[Progress] = []
        self._scheduler: Scheduler | None = None  # of the phase that is being performed

    def snapshot(self) -> dict[str, Any]:
        """For the status, from another thread."""
        slowest = [(seconds, task, True) for phase in self._phases for seconds, task in phase.slowest]
        if scheduler := self._scheduler:
            slowest += [(seconds, str(task), False) for task, seconds in scheduler.under_way()]
        return {
            "phases": [phase.figures() for phase in self._phases],
            "slowest": [
                {"task": task, "seconds": round(seconds, 2), "done": is_done}
                for seconds, task, is_done in nlargest(MOST_SLOWEST, slowest)
            ],
        }

    def close(self) -> None:
        self._actors.close()

    @property
    def is_one_machine(self) -> bool:
        return self.options.local or executors.connect()

    def gpus(self) -> float:
        if self.options.local:
            return 0
        executors.connect()
        return executors.ray_slots({"GPU": 1})

    def collect(self, job: Job, files: list[InputFile], label: str) -> pa.Table:
        job.prepare_on_driver(self)
        tasks = [MapTask(*numbered) for numbered in enumerate(self.splits(job, Plan(files, [])))]
        outcomes: dict[int, Outcome] = {}
        with closing(self.mappers(job)) as executor:
            self.perform(
                label, executor, Context(job, self.options, None), tasks, lambda t, o: outcomes.update({t.number: o})
            )
        if damage := [each for outcome in outcomes.values() for each in outcome.commit.damage]:
            raise FacereduceError("\n".join(damage))
        tables = [table for number in sorted(outcomes) for table in outcomes[number].tables]
        return concatenated(tables or [job.output_settings.schema.empty_table()])

    def splits(self, job: Job, plan: Plan) -> list[Split]:
        if not plan.weight:
            return []
        workers = 1
        if not self.options.local:
            is_private = executors.connect()
            workers = executors.ray_slots(needs := executors.map_needs(job))
            if is_private and not workers:
                wanted = " and ".join(f"{amount:g} {kind}" for kind, amount in needs.items())
                raise FacereduceError(f"each task of this job needs {wanted}, which this machine does not have.")
        workers = min(workers or ASSUMED_WORKERS, self._most(job) or 1 << 30)
        least, most = job.split_bytes
        if self.options.split_size:
            least = most = self.options.split_size
        elif plan.is_remote:  # each split costs requests, so a small input gets only one for each worker
            least = max(least, min(most, SMALL_REMOTE_BYTES, plan.weight // workers + 1))
        return plan.splits(job.input_format, workers, least, most)

    def mappers(self, job: Job, one_cpu: bool = False) -> Executor:
        """With `one_cpu`, a task gets just that, whatever the job asks for."""
        if self.options.local:
            return InProcess(job)
        if job.num_gpus and not one_cpu:
            return RayActors(job, self._actors_with(executors.map_needs(job)))
        self._actors.close()
        return RayTasks(job, 1 if one_cpu else job.num_cpus)

    def reducers(self, job: Job) -> Executor:
        """They claim a whole CPU each, and so only after the map, or a single core would deadlock."""
        return InProcess(job) if self.options.local else RayActors(job, self._actors_with({"CPU": 1}))

    def _start_first_reducer(self) -> None:
        """On a core that the last maps leave idle, which saves half a second.

        This one claims no CPU, so it is sure to start, and cannot block a map that is tried again.
        """
        if self.is_one_machine and not (pool := self._actors_with({"CPU": 1})).idle:
            pool.idle.append(pool.start_one(claims_cpus=False))

    def _actors_with(self, needs: dict[str, float]) -> ActorPool:
        """Those that embedded a gallery go on to the photos, with their models loaded."""
        if needs != self._actors.needs:
            self._actors.close()
            self._actors = ActorPool(needs)
        return self._actors

    def perform(
        self,
        label: str,
        executor: Executor,
        context: Context,
        tasks: Sequence[Task],
        on_outcome: Callable[[Any, Outcome], None],
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        # A gallery's tasks are named after people, whom `forget` could not take out of the status.
        names_tasks = context.workspace is not None
        self._phases.append(progress := Progress(label, tasks, self.options.quiet, names_tasks))
        scheduler = Scheduler(executor, context, tasks, self._most(context.job), progress.say)
        self._scheduler, outcomes = scheduler if names_tasks else None, scheduler.outcomes()
        precedes_reducers = context.partitions and label == "map" and isinstance(executor, RayTasks)
        try:
            with progress, closing(outcomes):
                for finished in outcomes:
                    if finished:
                        task, outcome = finished
                        progress.advance(task, outcome.commit)
                        if not self.is_one_machine:
                            _report_to_ray(type(context.job).__name__, outcome.commit.counters)
                        on_outcome(task, outcome)
                    else:
                        progress.tick(scheduler.weight_partly_done)
                        on_tick()
                        if precedes_reducers and scheduler.has_spare_slot:
                            self._start_first_reducer()
            return
        except JobRaised as carrier:
            own_exception = carrier.__cause__ or carrier
        finally:
            self._scheduler = None
        raise own_exception  # outside the `except`, so that the carrier stays out of its traceback

    def _most(self, job: Job) -> int | None:
        return self.options.workers or job.max_workers


def open_workers(options: Options) -> AbstractContextManager[Workers]:
    """For `collect`, outside a run."""
    return closing(WorkerPool(options))


def _report_to_ray(job: str, counters: dict[str, int]) -> None:
    for name, amount in counters.items():
        if amount > 0:
            _counter_metric().inc(amount, {"job": job, "counter": name})


@cache
def _counter_metric() -> Any:
    from ray.util import metrics

    return metrics.Counter("facereduce_counter", "A facereduce job's counters", tag_keys=("job", "counter"))
