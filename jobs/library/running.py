"""Running one of the engine's jobs for an update."""

from typing import Any

from facereduce import Job, Result, run
from facereduce.toolkit import BadInput, InputFile, Location


def run_despite_bad_input(job: Job, files: list[InputFile], output: Location, options: dict[str, Any]) -> Result:
    """A damaged zip, or a month with only broken photos or only videos, is recorded and stops nothing."""
    try:
        return run(job, files, output, **options)
    except BadInput:
        return Result(output)
