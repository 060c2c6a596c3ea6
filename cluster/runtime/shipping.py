"""A job as bytes for the workers."""

import sys
from contextlib import ExitStack

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.fingerprint.values import ValueDigest
from facereduce.cluster.job.job import Job


def pickled(job: Job) -> bytes:
    """The user's own modules travel by value, since workers may have no copy of them."""
    from ray import cloudpickle  # which keeps file names, and so the source lines in tracebacks

    with ExitStack() as registered:
        for name in (
            ValueDigest(job).user_modules - {"__main__"} - cloudpickle.cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return cloudpickle.dumps(job)
        except Exception as error:
            raise FacereduceError(
                f"{type(job).__name__} cannot be sent to workers: {error}. Open files and connections in `setup`."
            ) from None
