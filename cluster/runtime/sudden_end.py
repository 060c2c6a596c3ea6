"""When Ray itself dies, its library ends the driver's process from native code, and Python has no last word."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from facereduce.cluster.core.errors import FacereduceError

_ADVICE = "What was done is saved, and the same command resumes. Leave out any --overwrite."


@contextmanager
def explaining_sudden_end() -> Iterator[None]:
    """A shell waits for a line from this process, and speaks for it if none comes."""
    message = f"facereduce: Ray has died, or the run was killed. {_ADVICE}"
    command = ["/bin/sh", "-c", 'read -r _ || echo "$0" >&2', message]
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] != "ray":
            raise
        raise FacereduceError(f"Ray has failed: {error}\n{_ADVICE}") from None
    finally:
        watcher.communicate(b"\n")
