"""One driver, and one command that edits it, at a time on an output."""

import fcntl
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.output.layout import STATE
from facereduce.cluster.storage.location import Location

LEASE_SECONDS = 30.0


@contextmanager
def exclusive(folder: Location, output: Location) -> Iterator[Callable[[], None]]:
    """Gives a function to call before each change, which raises if the right to make it has been lost."""
    taken = FacereduceError(f"another run is writing to {output}. Wait for it, or stop it.")
    if folder.root:
        with _Lease(folder / "leases", taken) as lease:
            yield lease.check
        return
    with open((folder / "lock").path, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise taken from None
        yield lambda: None


@contextmanager
def taking_turns(outputs: Iterable[Location]) -> Iterator[None]:
    """Waits until no other command that edits outputs has any of these. All take them in one order."""
    folders = {(output if output.is_folder() else output.parent).real() for output in outputs}
    with ExitStack() as held:
        for folder in sorted(folders, key=str):
            if folder.root:
                _wait_for_lease(held, folder / STATE / "turns")
            elif folder.is_folder():
                held.callback(os.close, descriptor := os.open(folder.path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _wait_for_lease(held: ExitStack, folder: Location) -> None:
    folder.make_folder()
    while True:
        try:
            held.enter_context(_Lease(folder, taken := FacereduceError()))
            return
        except FacereduceError as error:
            if error is not taken:
                raise
            time.sleep(random.uniform(0.5, 2))


class _Lease:
    """Exclusion without a conditional put, which `pyarrow.fs` lacks.

    Each driver writes a file of its own and then lists the folder. On a store with consistent listings, at least
    one of two sees the other. A file that stops changing belongs to a dead driver. A holder that could not renew
    for that long, because it was frozen or cut off, writes nothing more.
    """

    def __init__(self, folder: Location, taken: FacereduceError) -> None:
        self._folder, self._file, self._taken = folder, folder / os.urandom(6).hex(), taken
        self._renewed, self._released = time.monotonic(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "_Lease":
        self._wait_out(self._rivals())
        self._renewed = time.monotonic()
        self._renew()
        if self._rivals():
            self._file.delete()
            raise self._taken
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):
            self._file.delete()

    def check(self) -> None:
        if time.monotonic() - self._renewed > LEASE_SECONDS * 2 / 3:
            raise FacereduceError("this run was stalled until its lease on the output lapsed. Run it again.")

    def _rivals(self) -> dict[str, bytes]:
        rivals = {}
        for entry in self._folder.files():
            if entry.name != self._file.name:
                with suppress(FileNotFoundError):
                    rivals[entry.name] = (self._folder / entry.name).read()
        return rivals

    def _wait_out(self, rivals: dict[str, bytes]) -> None:
        deadline = time.monotonic() + LEASE_SECONDS
        while rivals and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            if not (now := self._rivals()).items() <= rivals.items():
                raise self._taken
            rivals = now
        for name in rivals:
            (self._folder / name).delete()

    def _renew(self) -> None:
        began = time.monotonic()
        self._file.write(os.urandom(8).hex().encode())
        self.check()
        self._renewed = began

    def _keep_renewing(self) -> None:
        with suppress(FacereduceError):
            while not self._released.wait(LEASE_SECONDS / 10):
                self.check()
                with suppress(OSError):
                    self._renew()
