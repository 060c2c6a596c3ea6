"""One update of a library at a time. The lock is on the folder itself, so no deleted file can loosen it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from facereduce import FacereduceError

TRIES = 5  # since one who only asks holds the lock for a moment


@contextmanager
def sole_update(folder: Path) -> Iterator[None]:
    for _ in range(TRIES):
        with _lock(folder, fcntl.LOCK_EX) as is_ours:
            if is_ours:
                yield
                return
        time.sleep(0.05)
    raise FacereduceError(f"another update of {folder} is running. Wait for it, or stop it.")


def is_being_updated(folder: Path) -> bool:
    with _lock(folder, fcntl.LOCK_SH) as is_free:
        return not is_free


@contextmanager
def _lock(folder: Path, kind: int) -> Iterator[bool]:
    descriptor, is_held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)
