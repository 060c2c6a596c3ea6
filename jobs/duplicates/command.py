"""Copies of photos, in a chain of jobs whose earlier outputs lie inside the last one's."""

import sys
from typing import Any

from facereduce import FacereduceError, Result, run
from facereduce.jobs.duplicates.confirm import confirm_links
from facereduce.jobs.duplicates.link import LinkCopies
from facereduce.jobs.duplicates.pick import PickCopies
from facereduce.jobs.duplicates.sign import SignPhotos
from facereduce.toolkit import Location, Sources, StoredOutput, step_output


def dedup_images(inputs: Sources, output: str, near: bool = False, **options: Any) -> Result:
    overwrite, silent = options.get("overwrite", False), options | {"quiet": True}
    if not overwrite and (earlier := StoredOutput.at(Location.parse(output))) and earlier.job != PickCopies.__name__:
        raise FacereduceError(f"{output} holds results of another job, {earlier.job}. Use another, or --overwrite.")
    signed = run(SignPhotos(near), inputs, step_output(output, "signed", overwrite), **options)
    later = silent | {"limit": None, "allow_incomplete": True}  # the steps of a trial are incomplete
    steps: list[Result | Location] = [signed]
    if near:
        links = run(LinkCopies(), signed, step_output(output, "links", overwrite), **later)
        steps.append(confirm_links(inputs, output, signed, links, **silent))
    result = run(PickCopies(), steps, output, **later)
    if not options.get("quiet"):
        copies, photos = result.counters["copies"], result.counters["records_out"]
        print(f"{copies:,} of {photos:,} photos are copies: see {result.location}", file=sys.stderr)
    return result
