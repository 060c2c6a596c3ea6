"""How things go wrong. The kind of error decides whether a record, an attempt or the job pays for it."""

import errno
import re


class FacereduceError(Exception):
    """Ends the job. The message is written for the user."""


class UsersFileError(FacereduceError):
    """Made of a file that stands where one is to be written, and is not ours as we wrote it."""

    def __str__(self) -> str:
        advice = "Move it away, or replace it with --overwrite."
        return f"{self.args[0]} was edited since facereduce wrote it, or is another file. {advice}"


class InputLost(FacereduceError):
    """A rerun is refused, since its input lacks much of what the result was made from."""


class BadInput(FacereduceError):
    """The input is damaged, or none of it was of use. What could be read is saved."""


class BadRecord(Exception):
    """Raised by `map`: this record is listed with the message as its reason, and the job goes on."""


class TransientError(Exception):
    """Raised by a hook: no record is at fault, and the task is tried again."""


class TaskFailed(TransientError):
    """The same, for a failure that waiting will not mend: the task gets four attempts in all, as in Hadoop."""


class JobRaised(Exception):
    """Carries a hook's own exception, its `__cause__`, past the scheduler, which might take it for storage's.

    It is used only with `local=True`, where the caller gets that exception as it is.
    """


class LostFile(Exception):
    """A committed file is missing or damaged, so the task that wrote it has to run again."""

    def __str__(self) -> str:
        return f"{self.args[0]} is missing or damaged. Run the command that made it again."


class Damaged(Exception):
    """A container of records cannot be read at this point."""


def is_machines_fault(error: BaseException) -> bool:
    """Whether a record that failed with it may well succeed another day."""
    if isinstance(error, MemoryError | PermissionError | ImportError):
        return True
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.EIO, errno.ESTALE)
    # torch, ONNX Runtime and OpenCV report a failed allocation in classes of their own.
    return bool(re.search("out of memory|(can't|cannot|failed to) allocate|bad_alloc", str(error), re.IGNORECASE))


class NeedsOption(FacereduceError):
    """Made of the fault, an option, the advice to use it, and the advice for a command that lacks it."""

    def __str__(self) -> str:
        fault, _, advice, _ = self.args
        return f"{fault} {advice}"

    def for_command_with(self, options: list[str]) -> str:
        fault, option, advice, otherwise = self.args
        return f"{fault} {advice if option in options else otherwise}"
