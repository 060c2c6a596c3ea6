"""A run from start to finish: list the input, claim the output, and do what is left to do."""

import copy
import os
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.options import Options
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.cluster.formats.format import Format, InputFile
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.inputs.limit import first_files
from facereduce.cluster.inputs.listing import Sources, each_source, incomplete_outputs, location_of
from facereduce.cluster.inputs.named import NamedFormats, NamedSources, list_named_inputs
from facereduce.cluster.job.checks import refuse_mistaken_hooks
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import Job, is_keyed
from facereduce.cluster.launch.entrypoint import refuse_dash
from facereduce.cluster.output.guards import refuse_foreign_files
from facereduce.cluster.output.layout import Workspace, read_with_copy
from facereduce.cluster.output.ledger import Ledger, earlier_run
from facereduce.cluster.output.result import Result
from facereduce.cluster.output.status import reporting
from facereduce.cluster.output.stored_names import stored_name
from facereduce.cluster.run.phases import Phases
from facereduce.cluster.runtime.progress import summary
from facereduce.cluster.runtime.workers import Engine
from facereduce.cluster.storage.location import Location, is_disk_full

MOST_INPUTS_SHOWN = 20


def run(
    job: Job, inputs: Sources | NamedSources, output: "str | os.PathLike[str] | Location", **options: Any
) -> Result:
    """Runs the job, or whatever an earlier run on this output has left to do. `Options` lists the options."""
    if not isinstance(job, Job):
        raise TypeError(f"run takes an instance of Job, not {job!r}")
    refuse_mistaken_hooks(job)
    refuse_dash(str(output))
    began, settings, output = time.monotonic(), Options(**options), Location.parse(output)
    shown, output = output, _place_of_rows(job, output, settings.overwrite)
    job, named = copy.copy(job), inputs if isinstance(inputs, Mapping) else {"": inputs}
    formats = NamedFormats(job.input_formats, job.input_format)
    if job.input_formats:
        object.__setattr__(job, "input_format", formats)
    files = list_named_inputs(named, formats, output if extended(job).writes_beside_others else shown)
    files, limit = _with_limit(files, job.input_format, settings)
    extended(job).begin_at(Workspace.of(output).state)
    if not settings.overwrite and (earlier := earlier_run(output)) and earlier["job"] == stored_name(job):
        extended(job).continue_from(earlier["about"])
    fingerprint = Fingerprint(job)
    given = [str(location_of(source)) for sources in named.values() for source in each_source(sources)]
    try:
        with (
            Ledger.open(output, extended(job).private_output, settings.overwrite) as ledger,
            closing(Engine(settings)) as engine,
        ):
            _begin(ledger, job, fingerprint, files, limit, settings)
            phases = Phases(job, fingerprint, files, ledger, engine)
            with reporting(ledger.workspace, stored_name(job), phases.snapshot):
                failure = phases.complete(given[:MOST_INPUTS_SHOWN])
                result = Result(shown)
                if not settings.quiet:
                    print(summary(result, phases.fresh_records, time.monotonic() - began), file=sys.stderr)
                if failure:
                    raise FacereduceError(failure)
    except OSError as error:
        if is_disk_full(error):
            raise FacereduceError(
                f"the disk is full ({error}). Free space for {output} and the temporary folder: the same command "
                "then resumes."
            ) from None
        raise
    extended(job).end_on_driver(result.batches())
    return result


def _with_limit(files: list[InputFile], input_format: Format, options: Options) -> tuple[list[InputFile], int | None]:
    """The files to read, and the limit if the run is a trial. Whatever is made from a trial is one too."""
    inherited = None
    for output in incomplete_outputs(files):
        limit = (read_with_copy(Workspace.of(output).run_record) or {}).get("limit")
        if not options.allow_incomplete:
            why = "it is a trial" if limit else "the run that wrote it failed"
            advice = "Run it without --limit" if limit else "Mend that and run it again"
            raise FacereduceError(
                f"{output} is incomplete, since {why}. {advice}, or take what there is with --allow-incomplete."
            )
        inherited = inherited or limit
    if options.limit is not None and options.limit < 1:
        raise FacereduceError(f"the limit must be 1 or more, not {options.limit}")
    first = options.limit and first_files(files, input_format, options.limit)
    return (first, options.limit) if first else (files, inherited)


def _place_of_rows(job: Job, output: Location, overwrite: bool) -> Location:
    if not extended(job).writes_files:
        if Result.holds_files(output):
            raise FacereduceError(f"{output} holds the files of another job. Use another output.")
        return output
    if is_keyed(job) or Workspace.of(output).merges or Result.exists(output):
        raise FacereduceError(f"a job that writes files has no reduce, and needs a folder of its own: not {output}.")
    if not Result.holds_files(output) and (output.stat() or not extended(job).writes_beside_others):
        refuse_foreign_files(Workspace.of(output), overwrite)
    return Workspace.for_files_in(output).output


def step_output(output: "str | os.PathLike[str] | Location", name: str, overwrite: bool = False) -> Location:
    """Where a command of several jobs keeps an earlier one's output. While that is unfinished, so is the whole."""
    workspace = Workspace.of(Location.parse(output))
    refuse_foreign_files(workspace, overwrite)
    return workspace.state / name


def _begin(
    ledger: Ledger, job: Job, fingerprint: Fingerprint, files: list[InputFile], limit: int | None, options: Options
) -> None:
    """Leaves in the ledger only the commits that this run may build on."""
    afresh: dict[str, Any] = {
        "fingerprint": fingerprint.digests,
        "revision": extended(job).revision,
        "sources": [],
        "versions": [],
    }
    run = {"job": stored_name(job), "about": extended(job).describe_run(), "limit": limit} | afresh
    ledger.begin(run, fingerprint, options.overwrite)
    ledger.take_input(files, follows_moves=isinstance(job.input_format, Photos))
    if ledger.run.get("limit", 0) != limit:
        ledger.record(limit=limit)
    for sentence in fingerprint.blind_spots(ledger.run):
        print(sentence, file=sys.stderr)
    if ledger.run is not run and (doubt := fingerprint.doubt(ledger.run)):
        if ledger.commits("map") and not options.quiet:
            print(f"{doubt}, so all is done again.", file=sys.stderr)
        ledger.clear()
        ledger.record(**afresh)
    elif "sources" not in ledger.run:  # format 1
        ledger.record(
            fingerprint=fingerprint.digests, sources=fingerprint.sources_here(), versions=[{"facereduce": "0.1.0"}]
        )
