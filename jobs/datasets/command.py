"""The two jobs, one after the other. The first one's output lies among the second one's records."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from facereduce import FacereduceError, Result, run
from facereduce.jobs.datasets.blurring import DecideWhatToBlur
from facereduce.jobs.datasets.decisions import Decides
from facereduce.jobs.datasets.filtering import DecideWhatStays
from facereduce.jobs.datasets.plan import refuse_namesakes, with_decisions
from facereduce.jobs.datasets.rewriting import BlurInSameFormat, Filter, Rewrite, WholeFiles
from facereduce.jobs.datasets.summary import summary
from facereduce.jobs.results.deciding_steps import STEP_PREFIX, deciding_steps
from facereduce.toolkit import (
    BadInput,
    Location,
    Sources,
    StoredOutput,
    is_clutter,
    list_inputs,
    photo_digest,
    step_before,
)


def filter_photos(job: DecideWhatStays, inputs: Sources, output: str, **options: Any) -> Result:
    earlier = StoredOutput.at(Location.parse(output))
    back = set(earlier.about.get("without", ()) if earlier else ()) - set(job.barred_tokens())
    if back and not options.get("overwrite"):
        raise FacereduceError(
            f"{output} was made without some people who would now be back: {len(back):,}. Give every gallery of "
            "theirs as --without. If they have opted in again or have been renamed, pass --overwrite."
        )
    return _decide_and_rewrite(job, Filter(), inputs, output, options)


def blur_in_same_format(job: DecideWhatToBlur, inputs: Sources, output: str, **options: Any) -> Result:
    return _decide_and_rewrite(job, BlurInSameFormat(), inputs, output, options)


def _decide_and_rewrite(
    decide: Decides, rewrite: Rewrite, inputs: Sources, output: str, options: dict[str, Any]
) -> Result:
    began, options = time.monotonic(), options | {"print_summary": False}
    # With a step for each kind of scan, another gallery or model is scanned for, where one output would refuse it.
    name = STEP_PREFIX + photo_digest(ascii(sorted(decide.fingerprint_fields().items())).encode())[:12]
    step = step_before(rewrite, output, name, options.get("overwrite", False))
    refuse_namesakes(files := list_inputs(inputs, rewrite.input_format, Location.parse(output)))
    if not options.get("allow_incomplete"):
        _refuse_unfinished({file.base for file in files})
    if not (with_photos := [file._replace(named=False) for file in files if not is_clutter(file.location.name)]):
        raise FacereduceError("the input holds no photos.")
    with _saying_if_stale(Location.parse(output)):
        try:
            decided = run(decide, with_photos, step, **options)
        except BadInput:
            if not (decided := Result(step)).counters["records_done"]:
                raise
        files = [file for file in with_decisions(files, decided) if file.attachment.sources or not decided.limit]
        rewrite.about, rewrite.input_format = decided.about, WholeFiles(decided.limit)
        result = run(rewrite, files, output, **options | {"limit": None, "max_errors": None})
    for other in set(deciding_steps(step.parent)) - {step}:
        other.delete_folder()
    if not options.get("quiet"):
        print(*summary(result, decided, time.monotonic() - began), sep="\n", file=sys.stderr)
    if others := sorted({file.name for file in files}.intersection(result.spared_paths)):
        raise FacereduceError(
            f"{result.location / others[0]} is not as this run would write it, and may show people who should not be "
            f"seen. Delete it, and any other that is listed above, and run this again."
        )
    return result


def _refuse_unfinished(folders: set[Location]) -> None:
    """As when `blur` follows a `filter` that has failed, and has left someone in."""
    for folder in filter(Result.holds_files, folders):
        is_rewritten = (stored := StoredOutput.at(folder)) and stored.job in (
            Filter.__name__,
            BlurInSameFormat.__name__,
        )
        if is_rewritten and ((result := Result(folder)).is_behind or result.limit or result.damage):
            raise FacereduceError(
                f"{folder} is incomplete, since its last run failed, was stopped or was a trial. Run that to its "
                "end, or take what there is with --allow-incomplete."
            )


@contextmanager
def _saying_if_stale(output: Location) -> Iterator[None]:
    has_files = next(output.names(), None) is not None
    try:
        yield
    except FacereduceError as error:
        if not has_files or isinstance(error, BadInput):  # which comes once the new files are written
            raise
        raise FacereduceError(
            f"{error}\n{output} is as it was, so it may show people who should no longer be seen."
        ) from None
