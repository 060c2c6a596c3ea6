"""The record in which a driver says how its run is going, and how a reader elsewhere judges it."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.output.layout import STATE, STATUS, Workspace, read_record, write_record
from facereduce.cluster.storage.location import Location

Status = dict[str, Any]
BEAT_SECONDS = 2.0
SILENT_SECONDS = 20.0  # after which a driver is thought dead, unless it beats while the reader watches
WATCHED_BEATS = 2.5


@contextmanager
def reporting(workspace: Workspace, job: str, snapshot: Callable[[], Status]) -> Iterator[None]:
    """Rewrites the record from a thread, so that it stays fresh while the driver is busy."""
    fixed = {"job": job, "host": socket.gethostname(), "pid": os.getpid(), "started": time.time()}
    ended = threading.Event()

    def write(state: str, failure: str | None = None) -> None:
        with suppress(OSError):  # no run fails for want of its status
            changing = {"state": state, "updated": time.time(), "failure": failure}
            write_record(workspace.state / STATUS, fixed | changing | snapshot(), durable=False)

    def keep_beating() -> None:
        while not ended.wait(BEAT_SECONDS):
            write("running")

    write("running")
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    failure = None
    try:
        yield
    except BaseException as error:
        failure = _in_brief(error)
        raise
    finally:
        ended.set()
        thread.join()
        write("failed" if failure else "finished", failure)


def _in_brief(error: BaseException) -> str:
    """The first line only: the others may show a record, and this file is not private."""
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    is_for_users = isinstance(error, FacereduceError | OSError)
    return (is_for_users and str(error).partition("\n")[0].rstrip(":")) or type(error).__name__


def read_status(output: Location) -> Status:
    """`state` is running, finished, failed or abandoned. It takes no lock and writes nothing."""
    workspace = Workspace.holding(output)
    status, is_last_step = _newest(workspace)
    manifest = read_record(workspace.manifest) or {}
    if not status:  # release 0.1.0 kept none, and `forget` removes it
        if not workspace.run_record.stat():
            raise FacereduceError(f"{output} is not the output of a job.")
        has_succeeded = workspace.success.stat() or manifest.get("limit")
        state = "finished" if has_succeeded else "failed" if manifest else "abandoned"
        state = "abandoned" if workspace.behind.stat() else state
        status = {"job": manifest.get("job"), "state": state, "failure": None, "phases": [], "slowest": []}
    elif status["state"] == "running" or (status["state"] == "finished" and not is_last_step):
        if _seems_dead(status):
            time.sleep(WATCHED_BEATS * BEAT_SECONDS)  # clocks differ, and so do the process ids of containers
            if (later := _newest(workspace))[0] != status:
                status, is_last_step = later
                manifest = read_record(workspace.manifest) or {}
            else:
                status["state"] = "abandoned"
        if status["state"] == "finished" and not is_last_step:
            status["state"] = "running"
    if manifest and status["state"] in ("finished", "failed"):
        status |= {"counters": manifest["counters"], "errors": manifest["counters"].get("errors", 0)}
    return {"errors": 0, "limit": manifest.get("limit")} | status


def _newest(workspace: Workspace) -> tuple[Status, bool]:
    """A command of several jobs has a record for each. Also gives whether that one is the output's own."""
    steps = [entry.name for entry in workspace.state.files() if entry.name.endswith(f"/{STATE}/{STATUS}")]
    records = [(read_record(workspace.state / name), name == STATUS) for name in [STATUS, *steps]]
    found = [(record, is_own) for record, is_own in records if record]
    return max(found, key=lambda each: each[0]["updated"], default=({}, False))


def _seems_dead(status: Status) -> bool:
    if abs(time.time() - status["updated"]) > SILENT_SECONDS:
        return True
    try:
        if status["host"] == socket.gethostname():
            os.kill(status["pid"], 0)  # which only asks whether the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
