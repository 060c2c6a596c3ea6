"""Where attempts run: as Ray tasks, on Ray actors, or in this process."""

import copy
import os
import sys
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import Job, lasts_one_task
from facereduce.cluster.runtime import local_ray
from facereduce.cluster.runtime.shipping import pickled
from facereduce.cluster.tasks.attempt import Context, Outcome, Task, execute
from facereduce.cluster.tasks.heartbeat import Heartbeat

GRACE_SECONDS = 0.5  # for a task to end by itself before it is cancelled
_started_ray = False


class WorkerLost(Exception):
    """The process or its node died."""


class OutOfMemory(WorkerLost):
    """Ray's memory monitor killed it. That picks its victim by age, not by fault."""


class Executor(Protocol):
    needs: dict[str, float]  # the resources of one attempt
    queues: bool  # whether attempts beyond the slots may be submitted

    def slots(self) -> int: ...
    def begin(self, context: Context) -> None: ...
    def submit(self, task: Task, name: str) -> Hashable: ...
    def wait(self, handles: list[Any], seconds: float) -> list[Any]: ...
    def result(self, handle: Any) -> Outcome: ...
    def cancel(self, handles: list[Any]) -> None: ...
    def close(self) -> None: ...


def connect() -> bool:
    """Joins the caller's Ray or the one at `RAY_ADDRESS`, or else starts one. True if it is that private one."""
    global _started_ray
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        _started_ray = os.environ.get("RAY_ADDRESS", "local") in ("", "local")
        if _started_ray:
            local_ray.start()
        else:
            local_ray.init()
    return _started_ray


class InProcess:
    needs: dict[str, float] = {}
    queues = False

    def __init__(self, job: Job) -> None:
        self._job = copy.copy(job)  # what `setup` adds must not look like a change of fields to the next run
        object.__setattr__(self._job, "gpu_index", _first_gpu() if job.num_gpus else None)
        self._is_set_up = False

    def slots(self) -> int:
        return 1

    def begin(self, context: Context) -> None:
        self._context = context

    def submit(self, task: Task, name: str) -> Hashable:
        self._next = task
        return name

    def wait(self, handles: list[Any], seconds: float) -> list[Any]:
        return handles

    def result(self, handle: Any) -> Outcome:
        job = copy.deepcopy(self._job) if lasts_one_task(self._job) else self._job
        if not self._is_set_up and self._next.needs_setup:
            with fatal_hook("setup", self._context.options):
                job.setup()
            self._is_set_up = job is self._job
        return execute(self._next, handle, replace(self._context, job=job), Heartbeat(None, handle, 0))

    def cancel(self, handles: list[Any]) -> None:
        pass

    def close(self) -> None:
        pass


@cache
def _first_gpu() -> int | None:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as nvidia

    if nvidia.get_current_node_num_accelerators() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        return 0
    print("The job asks for a GPU, and this machine has none, so `gpu_index` is None.", file=sys.stderr)
    return None


class _OnRay:
    needs: dict[str, float]

    def __init__(self, job: Job) -> None:
        self._is_private = connect()
        import ray

        from facereduce.cluster.runtime import worker

        self._ray, self._worker, self._job = ray, worker, ray.put(pickled(job))

    def slots(self) -> int:
        return ray_slots(self.needs)

    def begin(self, context: Context) -> None:
        here = os.getcwd() if self._is_private else None
        path = [os.path.abspath(entry) for entry in sys.path]
        self._references = self._worker.JobReferences(self._job, self._ray.put(replace(context, job=Job())), here, path)

    def wait(self, handles: list[Any], seconds: float) -> list[Any]:
        first, rest = self._ray.wait(handles, timeout=seconds)
        return first + self._ray.wait(rest, num_returns=len(rest), timeout=0)[0] if first and rest else first

    def result(self, handle: Any) -> Outcome:
        errors = self._ray.exceptions
        try:
            return self._ray.get(handle)
        except errors.RayTaskError as error:
            if isinstance(error.cause, errors.RayError | SystemExit | KeyboardInterrupt):
                raise WorkerLost(str(error.cause)) from None
            if not isinstance(error.cause, FacereduceError):
                error.cause.add_note(str(error))  # the worker's traceback
            raise error.cause from None
        except errors.OutOfMemoryError:
            raise OutOfMemory from None
        except errors.RayError as error:
            raise WorkerLost(str(error).partition("\n")[0]) from None


def ray_slots(needs: dict[str, float]) -> int:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return sum(int(min(node.get(kind, 0) / amount for kind, amount in needs.items()) + 1e-6) for node in nodes)


def map_needs(job: Job) -> dict[str, float]:
    return {"CPU": job.num_cpus or 0.01} | ({"GPU": job.num_gpus} if job.num_gpus else {})


class RayTasks(_OnRay):
    queues = True  # which keeps models warm, and shows an autoscaler the demand

    def __init__(self, job: Job, cpus: float) -> None:
        super().__init__(job)
        self.needs = {"CPU": cpus or 0.01}
        self._remote = self._worker.map_task.options(num_cpus=cpus)

    def submit(self, task: Task, name: str) -> Hashable:
        return self._remote.remote(task, name, self._references)

    def cancel(self, handles: list[Any]) -> None:
        """Ray aborts the driver if a task is cancelled in the instant that it ends, and Ctrl-C ends all that run."""
        _, unfinished = self._ray.wait(handles, num_returns=len(handles), timeout=GRACE_SECONDS)
        for handle in reversed(unfinished):  # the queued ones first, so that none of them starts
            self._ray.cancel(handle, force=True)

    def close(self) -> None:
        pass


class ActorPool:
    """Idle actors of one size. They hold their CPUs and cards until `close`."""

    def __init__(self, needs: dict[str, float]) -> None:
        self.needs = needs
        self.idle: list[Any] = []

    def start_one(self, claims_cpus: bool = True) -> Any:
        from facereduce.cluster.runtime.worker import Worker

        options: dict[str, Any] = {"num_cpus": self.needs["CPU"] * claims_cpus, "num_gpus": self.needs.get("GPU", 0)}
        if "GPU" in self.needs:
            options["runtime_env"] = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        return Worker.options(**options).remote()  # type: ignore[attr-defined]

    def close(self) -> None:
        while self.idle:
            sys.modules["ray"].kill(self.idle.pop())


class RayActors(_OnRay):
    """For reducers, and for maps on a GPU: Ray would move a task's warm process from card to card.

    An attempt goes only to an actor that has answered, or that needs no CPU. One that was just asked for may never get
    its CPU, as when a node has died.
    """

    def __init__(self, job: Job, pool: ActorPool) -> None:
        super().__init__(job)
        self.needs, self._pool = pool.needs, pool
        self.queues = not self._is_private  # actors that have no room yet show an autoscaler the demand
        self._waiting: dict[str, Task] = {}
        self._starting: dict[Any, Any] = {}  # greeting -> actor
        self._busy: dict[str, tuple[Any, Any]] = {}  # attempt -> its call and its actor

    def submit(self, task: Task, name: str) -> Hashable:
        self._waiting[name] = task
        return name

    def wait(self, handles: list[Any], seconds: float) -> list[Any]:
        self._dispatch()
        while len(self._starting) < len(self._waiting):
            actor = self._pool.start_one()
            self._starting[actor.greet.remote()] = actor
        calls = {call: name for name, (call, _) in self._busy.items()}
        ready = super().wait([*calls, *self._starting], seconds)
        # An actor that died while starting fails its first attempt, which is then tried again like any other.
        self._pool.idle += [self._starting.pop(greeting) for greeting in ready if greeting not in calls]
        return [calls[call] for call in ready if call in calls]

    def result(self, handle: Any) -> Outcome:
        try:
            outcome = super().result(self._busy[handle][0])
        except BaseException:
            self.cancel([handle])
            raise
        self._pool.idle.append(self._busy.pop(handle)[1])
        self._dispatch()  # before the driver commits the outcome, which can take a while
        return outcome

    def cancel(self, handles: list[Any]) -> None:
        for handle in handles:
            self._waiting.pop(handle, None)
            if handle in self._busy:
                self._ray.kill(self._busy.pop(handle)[1])

    def close(self) -> None:
        """The pool's idle actors stay, for the next phase."""
        for actor in self._starting.values():
            self._ray.kill(actor)

    def _dispatch(self) -> None:
        while self._waiting and self._pool.idle:
            name, actor = next(iter(self._waiting)), self._pool.idle.pop()
            self._busy[name] = actor.perform.remote(self._waiting.pop(name), name, self._references), actor
