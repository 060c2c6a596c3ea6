"""Loading `FILE.py:JobClass`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import facereduce
from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.job.failures import user_traceback
from facereduce.cluster.job.job import Job

PACKAGE = Path(facereduce.__file__).parent
MODULE = "_facereduce_user_job"  # the file's own name might be that of a module already imported
BUNDLE = "{bundle}"  # begins the path of a job file that was submitted along with this package


def split_reference(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise FacereduceError(f"expected FILE.py:JobClass, not {reference!r}")
    return Path(file.replace(BUNDLE, str(PACKAGE), 1)), name


def load_job(reference: str, arguments: dict[str, Any]) -> Job:
    path, name = split_reference(reference)
    if not path.is_file():
        raise FacereduceError(f"{path} does not exist.")
    specification = importlib.util.spec_from_file_location(MODULE, path.absolute())
    assert specification
    sys.modules[MODULE] = module = importlib.util.module_from_spec(specification)
    sys.path.append(str(path.absolute().parent))  # last, so that a stray file there shadows nothing
    try:
        # Python's cache of bytecode would miss an edit that keeps the size and comes within the same second.
        exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
        jobs = {
            key: item
            for key, item in vars(module).items()
            if isinstance(item, type) and issubclass(item, Job) and item is not Job
        }
        if name not in jobs:
            raise FacereduceError(f"{path} has no Job named {name}. It has: {', '.join(jobs) or 'none'}")
        return jobs[name](**arguments)
    except FacereduceError:
        raise
    except Exception as error:
        raise FacereduceError(f"loading {reference} failed:\n{user_traceback(error)}") from None
