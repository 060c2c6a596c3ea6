"""One run of a command, with all three of its pipes served by one loop, so that none can block another."""

import fcntl
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from facereduce import FacereduceError
from facereduce.toolkit import TaskFailed

PIPE_BYTES = 1 << 20
# Output is handed on in such amounts. A reducer's is little enough to be stored before its pipes run dry or fill.
OUTPUT_BYTES = {"mapper": 4 << 20, "combiner": 4 << 20, "reducer": 512 << 10}
ERROR_BYTES = 2000  # kept of the end of standard error
POLL_SECONDS = 0.1
FEW_BYTES, PAUSE_SECONDS = 16 << 10, 0.001
LINGER_SECONDS = 1.0  # of silence, after the command has ended, from whatever it left in the background
_COUNTER = re.compile(rb"reporter:counter:\s*([^,]*),([^,]*),([-+]?\d{1,18})\s*")
_SHELL_ADVICE = "A shell reads the command, where Hadoop has none. Put what it should not touch in single quotes."
# Passes over single quotes and escapes. `bare` is one of a shell's own parameters, or a backslash that it drops.
_WORDS = re.compile(r"""\$'(?:\\.|[^'])*'|'[^']*'|(?P<quoted>"(?:\\.|[^"])*")|(?P<bare>\\\w|\$[\d_@*#])|\\.""", re.S)

# The command is $1. $2 is a pipe that only the worker can write to, so it ends when the worker does, even by SIGKILL.
# A watcher then kills the whole process group. The trap ends the command if any program in a pipeline has failed:
# pipefail gives only the last status that is not 0, which in `script | sort | head` is that of sort's SIGPIPE.
_WRAPPER = """
(read -r -u "$2"; kill -KILL 0) </dev/null >/dev/null 2>&1 &
check='_all=("${PIPESTATUS[@]}")
for _s in "${_all[@]}"; do ((${#_all[@]} < 2 || _s % 141 == 0)) || exit $_s; done'
"$BASH" -Eu -o pipefail -c "trap '$check' ERR; $1"
status=$?
{ kill -KILL $!; wait $!; } 2>/dev/null
exit $status
"""


def refuse_shell_surprises(role: str, command: str) -> None:
    """Where bash would quietly give a program other arguments than Hadoop does. It fails on unset variables itself."""
    if re.search(r"\$\(|\(\)|\bset\b|<<", command):
        return  # it was written for a shell
    for word in _WORDS.finditer(command):
        in_quotes = re.search(r"\$[\d_@*#]", re.sub(r"\\.", "", word["quoted"] or ""))
        if changed := word["bare"] or (in_quotes and in_quotes[0]):
            raise FacereduceError(f"{changed} would not reach the {role} as it is. {_SHELL_ADVICE}")


@dataclass
class Command:
    role: str
    text: str
    folder: Path
    variables: dict[str, str]
    patience: float  # seconds without reading, writing or reporting
    increment: Callable[[str, int], None]

    def __str__(self) -> str:
        return f"the {self.role} `{' '.join(self.text.split())}`"

    def output_for(self, chunks: Iterable[memoryview]) -> Generator[bytes, None, None]:
        """Raises at the end if the command failed. All the input is consumed, even if the command wants no more."""
        errors, rest = _StandardError(self.increment), iter(chunks)
        with self._started() as process:
            has_hung = yield from _exchange(process, rest, errors, self)
            status = process.poll()
        # In `sort | head`, sort is ended by SIGPIPE, and nothing is amiss.
        ends_in_pipeline = "|" in self.text and "&&" not in self.text.rpartition("|")[2]
        if has_hung or status not in ((0, 128 + signal.SIGPIPE) if ends_in_pipeline else (0,)):
            how = f"did nothing for {self.patience:g} s" if has_hung else f"exited with status {status}"
            raise TaskFailed(f"{self} {how}\n{errors.ending()}")
        for _ in rest:
            pass

    @contextmanager
    def _started(self) -> Iterator["subprocess.Popen[bytes]"]:
        variables = os.environ | self.variables | {"PWD": str(self.folder)}
        variables["PATH"] = f"{self.folder}{os.pathsep}{variables.get('PATH', os.defpath)}"
        watched, held = os.pipe()
        pipe = subprocess.PIPE
        with (
            open(watched, "rb"),
            open(held, "wb"),
            subprocess.Popen(
                ["bash", "-c", _WRAPPER, self.role, self.text, str(watched)],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                cwd=self.folder,
                env=variables,
                pass_fds=[watched],
                process_group=0,
            ) as process,
        ):
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):  # none is left; macOS says so with the second
                    os.killpg(process.pid, signal.SIGKILL)


class _StandardError:
    def __init__(self, increment: Callable[[str, int], None]) -> None:
        self._increment, self._unfinished, self._ending = increment, b"", b""

    def take(self, data: bytes) -> None:
        *lines, unfinished = re.split(rb"\r\n|\r|\n", self._unfinished + data)
        self._unfinished = unfinished[-ERROR_BYTES:]
        for line in filter(None, lines):
            if counter := _COUNTER.fullmatch(line):
                self._increment(b".".join(counter.group(1, 2)).decode(errors="replace"), int(counter[3]))
            elif not line.startswith(b"reporter:status:"):
                self._ending = (self._ending + line + b"\n")[-ERROR_BYTES:]

    def ending(self) -> str:
        text = self._ending.decode(errors="replace").rstrip()
        if re.search("No such file|not found|No module named|[Cc]an't open|cannot open", text):
            text += "\nA command runs in a folder of its own. Send along any file that it needs with --file."
        if re.search("unbound variable|command not found|syntax error near", text):
            text += f"\n{_SHELL_ADVICE}"
        return text and f"The end of its standard error:\n{text}"


def _exchange(
    process: "subprocess.Popen[bytes]", chunks: Iterator[memoryview], errors: _StandardError, command: Command
) -> Generator[bytes, None, bool]:
    """Gives the output, and returns whether the command hung."""
    stdin, stdout, stderr = (cast(IO[bytes], pipe) for pipe in (process.stdin, process.stdout, process.stderr))
    unsent, output = memoryview(b""), bytearray()
    is_running, silent_since = True, time.monotonic()
    with selectors.DefaultSelector() as selector:
        for pipe in stdin, stdout, stderr:
            _prepare(pipe)
            selector.register(pipe, selectors.EVENT_WRITE if pipe is stdin else selectors.EVENT_READ)

        def close(pipe: IO[bytes]) -> None:
            selector.unregister(pipe)
            pipe.close()

        while is_running or not (stdout.closed and stderr.closed):
            ready = [key.fileobj for key, _ in selector.select(POLL_SECONDS if selector.get_map() else 0)]
            moved = 0
            if stdin in ready:
                try:
                    unsent = unsent or next(chunks)
                    moved += (sent := stdin.write(unsent) or 0)
                    unsent = unsent[sent:]
                except (StopIteration, BrokenPipeError):
                    close(stdin)
            if stdout in ready:
                output += (data := stdout.read(PIPE_BYTES))
                moved += len(data)
                if not data:
                    close(stdout)
                elif len(output) >= OUTPUT_BYTES[command.role]:
                    yield bytes(output)
                    output.clear()
            if stderr in ready:
                errors.take((data := stderr.read(PIPE_BYTES)) or b"\n")
                if not data:
                    close(stderr)
            if moved < FEW_BYTES:  # waking for each line that a command prints would take a core from it
                time.sleep(PAUSE_SECONDS)
            # Once the command has ended, only output is worth waiting for.
            was_running, is_running = is_running, process.poll() is None
            if (ready and is_running) or stdout in ready or was_running != is_running:
                silent_since = time.monotonic()
            elif time.monotonic() - silent_since > (command.patience if is_running else LINGER_SECONDS):
                break
    yield bytes(output)
    return is_running


def _prepare(pipe: IO[bytes]) -> None:
    os.set_blocking(pipe.fileno(), False)
    if setting := getattr(fcntl, "F_SETPIPE_SZ", None):  # on Linux: the command then works on while its worker sorts
        with suppress(PermissionError):  # the user has used up an allowance
            fcntl.fcntl(pipe, setting, PIPE_BYTES)
