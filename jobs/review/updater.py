"""`library update` as a process of its own, so that Ray and the models stay out of the server."""

import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from facereduce import FacereduceError
from facereduce.jobs.store.updating import is_being_updated
from facereduce.toolkit import Location

LINES_KEPT = 100


class Updater:
    def __init__(self, library: Location) -> None:
        self._folder = Path(library.path)
        self._command = [sys.executable, "-P", "-m", "facereduce", "library", "update", library.path]
        self._process: subprocess.Popen[str] | None = None
        self._lines: deque[str] = deque(maxlen=LINES_KEPT)
        self._lock, self._was_stopped = threading.Lock(), False

    @property
    def state(self) -> str | None:
        """Of the last one that it has started: running, finished, stopped or failed."""
        if not self._process:
            return None
        if self._process.returncode is None:
            return "running"
        return "finished" if not self._process.returncode else "stopped" if self._was_stopped else "failed"

    @property
    def lines(self) -> list[str]:
        return list(self._lines.copy())

    def is_any_running(self) -> bool:
        """Its own, which may not have the lock yet, or another program's."""
        return self.state == "running" or is_being_updated(self._folder)

    def start(self) -> None:
        with self._lock:
            if self.is_any_running():
                raise FacereduceError("an update is already running.")
            self._lines.clear()
            self._was_stopped = False
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            threading.Thread(target=self._listen, args=[self._process], daemon=True).start()

    def stop(self) -> None:
        """The next update goes on from there."""
        with self._lock:
            if self._process and self.state == "running":
                self._was_stopped = True
                self._process.terminate()
                self._process.wait()

    def _listen(self, process: "subprocess.Popen[str]") -> None:
        with process:
            for line in process.stdout or ():
                if not self._was_stopped:  # Ray answers the signal with a stack
                    self._lines.append(line.rstrip())
