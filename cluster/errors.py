"""How things go wrong. The kind of error decides whether a record, an attempt or the job pays for it."""


class FacereduceError(Exception):
    """Ends the job. The message is written for the user."""


class BadRecord(Exception):
    """Raised by `map`: this record is listed with the message as its reason, and the job goes on."""


class TransientError(Exception):
    """Raised by a hook: no record is at fault, and the task is tried again."""


class JobRaised(Exception):
    """Carries a hook's own exception, its `__cause__`, past the scheduler, which might take it for storage's.

    It is used only with `local=True`, where the caller gets that exception as it is.
    """


class LostFile(Exception):
    """A committed file is missing or damaged, so the task that wrote it has to run again."""


class Damaged(Exception):
    """A container of records cannot be read at this point."""
