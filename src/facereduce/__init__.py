"""MapReduce on Ray. The names are loaded on first use, so that the command line starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facereduce.cluster.core.errors import BadRecord, FacereduceError, TransientError
    from facereduce.cluster.formats.photos.reader import Photos
    from facereduce.cluster.formats.records import Records
    from facereduce.cluster.formats.text.rows import Rows
    from facereduce.cluster.job.job import Job
    from facereduce.cluster.output.result import Result
    from facereduce.cluster.run.driver import run
    from facereduce.cluster.run.mapreduce import mapreduce

_HOMES = {
    "BadRecord": "cluster.core.errors",
    "FaceFinder": "jobs.faces.finder",
    "FacereduceError": "cluster.core.errors",
    "ImageJob": "jobs.images.image_job",
    "Job": "cluster.job.job",
    "Library": "jobs.library.library",
    "Photos": "cluster.formats.photos.reader",
    "Records": "cluster.formats.records",
    "Result": "cluster.output.result",
    "Rows": "cluster.formats.text.rows",
    "TransientError": "cluster.core.errors",
    "mapreduce": "cluster.run.mapreduce",
    "run": "cluster.run.driver",
    "stream": "jobs.stream.job",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'facereduce' has no attribute {name!r}")
    return getattr(import_module(f"facereduce.{_HOMES[name]}"), name)
