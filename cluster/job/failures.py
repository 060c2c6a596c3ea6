"""What becomes of an exception in one of a job's hooks."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from facereduce.cluster.core.errors import FacereduceError, JobRaised, LostFile, TransientError
from facereduce.cluster.core.options import Options

NOT_THE_RECORDS_FAULT = (FacereduceError, TransientError, LostFile, JobRaised)


def user_traceback(error: BaseException) -> str:
    """Without the engine's own frames."""
    engine = Path(__file__).parents[1]
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(engine)]
    return "".join(report.format()).rstrip()


@contextmanager
def fatal_hook(what: str, options: Options) -> Iterator[None]:
    """For hooks whose failure would lose more than one record."""
    try:
        yield
    except NOT_THE_RECORDS_FAULT:
        raise
    except Exception as error:
        if options.local:
            error.add_note(f"in {what}")
            raise JobRaised from error
        raise FacereduceError(f"{what} failed:\n{user_traceback(error)}") from None
