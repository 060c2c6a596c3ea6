"""The thread that has the catalogue follow the decisions. That reads every embedding, so no request does it."""

import threading
import time
import traceback

from facereduce import FacereduceError
from facereduce.jobs.store.store import Store
from facereduce.toolkit import Location

RETRY_SECONDS = 30


class Follower:
    def __init__(self, library: Location) -> None:
        self.error: str | None = None  # of its last try
        self._library, self._changed = library, threading.Condition()
        self._asked = self._done = 0
        self._is_closed, self._tried = False, 0.0
        threading.Thread(target=self._follow, daemon=True).start()

    def wake(self, wait_seconds: float = 0) -> None:
        with self._changed:
            self._asked = asked = self._asked + 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._done >= asked, wait_seconds)

    def wake_unless_it_has_just_failed(self) -> None:
        if not self.error or time.monotonic() - self._tried > RETRY_SECONDS:
            self.wake()

    def close(self) -> None:
        """What it has not done is left to whoever opens the library next."""
        self._is_closed = True
        self.wake()

    def _follow(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._done)
                asked = self._asked
            if self._is_closed:
                return
            self.error, self._tried = self._catch_up(), time.monotonic()
            with self._changed:
                self._done = asked
                self._changed.notify_all()

    def _catch_up(self) -> str | None:
        try:
            with Store.open(self._library):
                return None
        except (FacereduceError, OSError) as error:
            return str(error)
        except Exception as error:  # such as a lack of memory, which must not end the thread
            traceback.print_exc()
            return repr(error)
