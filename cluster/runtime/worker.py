"""What runs in a Ray worker. The job is unpickled and set up once, and stays for the next task."""

import os
import pickle
import sys
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.fingerprint.source_files import forget_edited_modules
from facereduce.cluster.job.failures import fatal_hook
from facereduce.cluster.job.job import Job, lasts_one_task
from facereduce.cluster.output.layout import read_with_copy
from facereduce.cluster.tasks.attempt import Context, Outcome, Task, execute
from facereduce.cluster.tasks.heartbeat import Heartbeat


@dataclass(frozen=True)
class JobReferences:
    """Sent with every task. The references inside are fetched only by a worker that has not met them."""

    job: Any  # reference to the pickled job
    context: Any  # reference to the phase's context, without its job
    folder: str | None  # the driver's, where both are on one machine
    import_path: list[str]


BEATS_IN_A_STALL = 6
_jobs: dict[tuple[str, bool], Job] = {}
_contexts: dict[str, Context] = {}


def perform(task: Task, name: str, references: JobReferences) -> Outcome:
    if (phase := references.context.hex()) not in _contexts:
        context = ray.get(references.context)
        _check_storage(context)
        _contexts.clear()
        _contexts[phase] = context
    context = _contexts[phase]
    key = references.job.hex(), task.needs_setup
    seconds = context.options.stall_seconds / BEATS_IN_A_STALL
    with Heartbeat(context.workspace, name, seconds, setting_up=key not in _jobs) as heartbeat:
        if key not in _jobs:
            for other in [other for other in _jobs if other[0] != key[0]]:
                del _jobs[other]
            _jobs[key] = _unpack(references, context, task.needs_setup)
            heartbeat.end_setup()
        job = _jobs.pop(key) if lasts_one_task(_jobs[key]) else _jobs[key]
        return execute(task, name, replace(context, job=job), heartbeat)


# Ray's own retries are off: they rerun finished tasks, ignore their limit after an out-of-memory kill, and cannot
# name a poison record.
map_task = ray.remote(max_retries=0)(perform)


@ray.remote(max_restarts=0)
class Worker:
    """Takes one task after another: partitions and then the merge, or maps on the one card that it was given."""

    def greet(self) -> None:
        """Returns once the actor has a process."""

    def perform(self, task: Task, name: str, references: JobReferences) -> Outcome:
        return perform(task, name, references)


def _unpack(references: JobReferences, context: Context, set_up: bool) -> Job:
    pa.set_cpu_count(1)
    if references.folder:
        os.chdir(references.folder)
    sys.path += [path for path in references.import_path if path not in sys.path]
    forget_edited_modules()
    with fatal_hook(f"setup on {ray.util.get_node_ip_address()}", context.options):
        job = pickle.loads(ray.get(references.job))
        object.__setattr__(job, "gpu_index", _gpu_index())
        if set_up:
            job.setup()
    return job


def _gpu_index() -> int | None:
    """Ray is told to leave CUDA_VISIBLE_DEVICES alone, since CUDA reads it only once and may have done so."""
    if not (ids := ray.get_gpu_ids()):
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",").index(str(ids[0])) if visible else int(ids[0])


def _check_storage(context: Context) -> None:
    if context.workspace and (read_with_copy(context.workspace.run_record) or {}).get("token") != context.token:
        raise FacereduceError(
            f"the worker on {ray.util.get_node_ip_address()} does not see {context.workspace.output} as the driver "
            "does. On a cluster, input and output must be on shared storage, such as s3:// or a common mount."
        )
