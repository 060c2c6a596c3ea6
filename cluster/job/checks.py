"""Refusing a job whose hooks would not do what its author thinks."""

import inspect

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.job.extended_job import ExtendedJob, ScanJob, SplitJob
from facereduce.cluster.job.job import Job, defines

# Hadoop's and mrjob's names for a hook, and ours.
_OUR_NAMES = {
    "mapper": ["map", "map_batch"],
    "mapper_raw": ["map", "map_batch"],
    "combiner": ["combine", "combine_batch"],
    "reducer": ["reduce", "reduce_batch"],
    "partitioner": ["partition"],
    "getPartition": ["partition"],
    "get_partition": ["partition"],
    "mapper_init": ["setup"],
    "combiner_init": ["setup"],
    "reducer_init": ["setup"],
    "mapper_final": ["cleanup"],
}
_WITHOUT_COUNTERPART = {
    "combiner_final": "Yield everything from `combine`.",
    "reducer_final": "Run a second job on this one's result.",
    "mapper_cmd": "Use `facereduce stream`.",
    "combiner_cmd": "Use `facereduce stream`.",
    "reducer_cmd": "Use `facereduce stream`.",
    "photo_notes": "Put a digest of the notes in `revision`.",
}
# Ignored in silence, `private_output` would leave a result open to all.
_NOW_IN_OUTPUT = {
    "part_format": "part_format",
    "private_output": "private",
    "empty_schema": "schema",
    "sort_column": "sort_column",
    "keeps_order": "keeps_order",
    "writes_beside_others": "beside_others",
}


def refuse_mistaken_hooks(job: Job) -> None:
    """The defaults pass records through, so a hook under another name would be ignored in silence."""
    kind = type(job).__name__
    for name, ours in _OUR_NAMES.items():
        # Beside our hook, it is taken for a helper of that one.
        if _has_method(job, name) and not defines(job, *ours):
            raise FacereduceError(f"{kind} has a method `{name}`, which would never be called. Name it `{ours[0]}`.")
    for name, advice in _WITHOUT_COUNTERPART.items():
        if _has_method(job, name):
            raise FacereduceError(f"{kind} has a method `{name}`, which would never be called. {advice}")
    for name, setting in _NOW_IN_OUTPUT.items() if isinstance(job, ExtendedJob) else ():
        if hasattr(job, name):
            raise FacereduceError(f"{kind}.{name} would be ignored. Set `output_settings = Output({setting}=...)`.")
    if not isinstance(job, SplitJob) and (_has_method(job, "map_split") or _has_method(job, "reduce_partition")):
        raise FacereduceError(f"`map_split` and `reduce_partition` are called only if {kind} derives from `SplitJob`.")
    if isinstance(job, ScanJob) and (job.input_formats or not job.input_format.has_ids):
        raise FacereduceError(f"{kind} would never scan. A `ScanJob` needs `input_format = Photos()`, and no other.")
    if job.batch_size is not None and not (isinstance(job.batch_size, int) and job.batch_size > 0):
        raise FacereduceError(f"{kind}.batch_size must be None or a whole number from 1, not {job.batch_size!r}.")
    if defines(job, "secondary_key") and defines(job, "reduce_batch", "combine_batch"):
        raise FacereduceError("`secondary_key` goes with `reduce`. In `reduce_batch`, sort the table.")


def _has_method(job: Job, name: str) -> bool:
    return inspect.isroutine(getattr(type(job), name, None))
