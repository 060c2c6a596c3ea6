"""Copies of photos, in a chain of jobs whose earlier outputs lie inside the last one's."""

import sys
from typing import Any

from facereduce import FacereduceError, Result, run
from facereduce.jobs.duplicates.confirm import confirm_links
from facereduce.jobs.duplicates.link import LinkCopies
from facereduce.jobs.duplicates.pick import PickCopies
from facereduce.jobs.duplicates.sign import SignPhotos
from facereduce.toolkit import Location, Sources, StoredOutput, step_output

AFTER_FIRST_STEP = {"limit": None, "allow_incomplete": True}  # the steps of a trial are incomplete


def dedup_images(inputs: Sources, output: str, near: bool = False, **options: Any) -> Result:
    overwrite, silent = options.get("overwrite", False), options | {"quiet": True}
    if not overwrite and (earlier := StoredOutput.at(Location.parse(output))) and earlier.job != PickCopies.__name__:
        raise FacereduceError(f"{output} holds results of another job, {earlier.job}. Use another, or --overwrite.")
    signed = run(SignPhotos(near), inputs, step_output(output, "signed", overwrite), **options)
    near_copies = [find_near_copies(inputs, output, signed, **silent)] if near else []
    result = run(PickCopies(), [signed, *near_copies], output, **silent | AFTER_FIRST_STEP)
    if not options.get("quiet"):
        copies, photos = result.counters["copies"], result.counters["records_out"]
        print(f"{copies:,} of {photos:,} photos are copies: see {result.location}", file=sys.stderr)
    return result


def find_near_copies(inputs: Sources, output: str, signed: Result, **options: Any) -> Location:
    """A table in which each `copy` is the same picture as its `digest`."""
    place = step_output(output, "links", options.get("overwrite", False))
    return confirm_links(
        inputs, output, signed, run(LinkCopies(), signed, place, **options | AFTER_FIRST_STEP), **options
    )
