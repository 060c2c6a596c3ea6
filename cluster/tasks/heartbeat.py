"""A small file that a running attempt keeps rewriting, to say that it is alive and what it is doing."""

import faulthandler
import json
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from facereduce.cluster.output.layout import Workspace
from facereduce.cluster.storage.location import Location

Span = tuple[int, int]  # the start and stop of some records, by their places in the split


class Beat(NamedTuple):
    time: float
    setting_up: bool = False
    announced: Span | None = None  # written before they were handed to the job, so it holds if the process dies
    mapping: Span | None = None  # in the job's hands at this beat
    mapping_seconds: float = 0  # and for how long
    share: float = 0  # of the task that is done, if it can tell


class Heartbeat:
    """With no workspace it writes nothing."""

    def __init__(self, workspace: Workspace | None, attempt: str, seconds: float, setting_up: bool = False) -> None:
        self.mapping: Span | int | None = None  # set around each call of the job's map, which costs no write
        self.share = 0.0
        self._workspace, self._attempt, self._seconds = workspace, attempt, seconds
        self._beat, self._lock = Beat(0, setting_up), threading.Lock()
        self._ended, self._cleanup = threading.Event(), ExitStack()

    def __enter__(self) -> "Heartbeat":
        if self._workspace:
            self._write()
            self._cleanup.callback(_delete, heartbeat_file(self._workspace, self._attempt))
            (thread := threading.Thread(target=self._keep_beating, daemon=True)).start()
            self._cleanup.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._cleanup.close()

    def end_setup(self) -> None:
        self._write(setting_up=False)

    def announce(self, records: range | None) -> None:
        """Tells the driver which records to suspect if the process dies or freezes now."""
        self._write(announced=(records.start, records.stop) if records else None)

    def trace_crashes(self) -> None:
        """A segfault or an abort leaves a traceback. A kill for lack of memory leaves none, which tells them apart."""
        if self._workspace and not self._workspace.staging.root:  # a signal handler can write only to a disk
            file = self._cleanup.enter_context(open(_trace_file(self._workspace, self._attempt).path, "w"))  # noqa: SIM115
            faulthandler.enable(file, all_threads=False)
            self._cleanup.callback(faulthandler.enable, sys.__stderr__ or 2)

    def _write(self, **changes: object) -> None:
        if self._workspace:
            with self._lock:
                self._beat = self._beat._replace(time=time.monotonic(), **changes)  # type: ignore[arg-type]
                heartbeat_file(self._workspace, self._attempt).write(json.dumps(self._beat).encode(), durable=False)

    def _keep_beating(self) -> None:
        # Beats are counted, not timed, so that a process which was suspended is not taken to have hung.
        seen, beats = None, 0
        while not self._ended.wait(self._seconds):
            mapping = self.mapping
            seen, beats = mapping, beats + 1 if mapping == seen else 0
            span = (mapping, mapping + 1) if isinstance(mapping, int) else mapping
            with suppress(OSError):
                self._write(mapping=span, mapping_seconds=beats * self._seconds, share=self.share)


def heartbeat_file(workspace: Workspace, attempt: str) -> Location:
    return workspace.staging / f"heartbeat-{attempt}"


def read_beat(workspace: Workspace | None, attempt: str) -> Beat | None:
    with suppress(OSError, ValueError):
        if workspace:
            return Beat(*json.loads(heartbeat_file(workspace, attempt).read()))
    return None


def read_crash_trace(workspace: Workspace | None, attempt: str) -> str | None:
    with suppress(OSError):
        if workspace and not workspace.staging.root:
            return _trace_file(workspace, attempt).read(4000).decode(errors="replace") or None
    return None


def _trace_file(workspace: Workspace, attempt: str) -> Location:
    return workspace.staging / f"crash-{attempt}"


def _delete(file: Location) -> None:
    with suppress(OSError):
        file.delete()
