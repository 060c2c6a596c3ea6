"""A run from start to finish: list the input, claim the output, and do what is left to do."""

import copy
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from facereduce.cluster.core.errors import BadInput, FacereduceError, InputLost, LostFile
from facereduce.cluster.core.options import Options
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.cluster.formats.format import Format, InputFile
from facereduce.cluster.inputs.limit import first_files
from facereduce.cluster.inputs.listing import Sources, each_source, incomplete_outputs, location_of
from facereduce.cluster.inputs.named import NamedFormats, NamedSources, list_named_inputs
from facereduce.cluster.job.checks import refuse_mistaken_hooks
from facereduce.cluster.job.extended_job import ScanJob
from facereduce.cluster.job.job import Job, defines, is_keyed
from facereduce.cluster.launch.entrypoint import refuse_dash
from facereduce.cluster.output import guards, upgrade
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.layout import Workspace, read_record, work_folder, write_record
from facereduce.cluster.output.ledger import Ledger, Run
from facereduce.cluster.output.result import Result
from facereduce.cluster.output.status import reporting
from facereduce.cluster.run.finishing import finish
from facereduce.cluster.run.map_side import MapSide
from facereduce.cluster.run.merge_side import merge
from facereduce.cluster.run.phases import Phases, digest_of
from facereduce.cluster.run.reduce_side import ReduceSide, partition_count
from facereduce.cluster.runtime.progress import summary
from facereduce.cluster.runtime.sudden_end import explaining_sudden_end
from facereduce.cluster.runtime.workers import WorkerPool
from facereduce.cluster.storage.location import Location, is_disk_full

MOST_INPUTS_SHOWN = 20
MOST_REPAIRS = 20
_AS_USERS_SAY = {"input_format": "input options", "weights": "embedder or weights", "min_face": "min-face"}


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
    files = list_named_inputs(named, formats, output if job.output_settings.beside_others else shown)
    if defines(job, "with_sidecars"):
        files = job.input_format.with_sidecars(files)
    files, limit = _with_limit(files, job.input_format, settings)
    given = [str(location_of(source)) for sources in named.values() for source in each_source(sources)]
    if job.writes_files and job.output_settings.public:
        work_folder(shown).make_folder(private=True)
        upgrade.move_records(Workspace.for_files_in(shown, public=False), Workspace(output))
    try:
        watching = nullcontext() if settings.local else explaining_sudden_end()
        with watching, Ledger.open(output, settings.overwrite) as ledger, closing(WorkerPool(settings)) as workers:
            job.begin_at(ledger.workspace.state)
            input_ids = guards.input_ids(files, output, by_size_and_time=job.input_format.has_ids)
            earlier = [] if settings.overwrite else _earlier_runs(ledger, job, input_ids)
            if earlier and ledger.run_with_results:
                job.continue_from(earlier[0]["about"])
            phases = Phases(job, fingerprint := Fingerprint(job), ledger, workers, partition_count(job, files))
            lost = _begin(phases, fingerprint, earlier, input_ids, limit)
            with _behind(ledger.workspace), reporting(ledger.workspace, type(job).__name__, phases.snapshot):
                map_side, commits = _complete(phases, files, lost)
                failure = finish(phases, map_side, commits, given[:MOST_INPUTS_SHOWN])
                write_record(ledger.workspace.input_record, {"files": input_ids})
                result = Result(shown)
                if settings.print_summary and not settings.quiet:
                    print(summary(result, phases.fresh_records, time.monotonic() - began), file=sys.stderr)
                if failure:
                    raise BadInput(failure)
    except OSError as error:
        if is_disk_full(error):
            raise FacereduceError(
                f"the disk is full ({error}). Free space for {output} and the temporary folder: the same command "
                "then resumes."
            ) from None
        raise
    job.end_on_driver(result.batches())
    return result


def _with_limit(files: list[InputFile], input_format: Format, options: Options) -> tuple[list[InputFile], int | None]:
    """The files to read, and the limit if the run is a trial. Whatever is made from a trial is one too."""
    inherited = input_format.trial_limit
    for output in incomplete_outputs(files):
        limit = (read_record(Workspace(output).manifest) or {}).get("limit")
        if not options.allow_incomplete:
            why = "it is a trial" if limit else "the run that wrote it failed or was stopped"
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
    if not job.writes_files:
        if Result.holds_files(output):
            raise FacereduceError(f"{output} holds the files of another job. Use another output.")
        return output
    if is_keyed(job) or Workspace(output).merges or Result.exists(output):
        raise FacereduceError(f"a job that writes files has no reduce, and needs a folder of its own: not {output}.")
    if not Result.holds_files(output) and (output.stat() or not job.output_settings.beside_others):
        guards.refuse_foreign_files(Workspace(output), overwrite)
    workspace = Workspace.for_files_in(output, public := job.output_settings.public)
    if public and not output.parent.name and output.root:
        raise FacereduceError(f"the run's records would lie beside {output}. Name a folder in it.")
    run_there = read_record(Workspace.for_files_in(output, not public).run_record)
    if run_there and not (public and run_there["job"] == type(job).__name__):
        raise FacereduceError(f"{output} holds the files of another job. Use another output.")
    return workspace.output


def step_output(output: "str | os.PathLike[str] | Location", name: str, overwrite: bool = False) -> Location:
    """Where a command of several jobs keeps an earlier one's output. From its start, the whole counts as behind."""
    workspace = Workspace(Location.parse(output))
    guards.refuse_foreign_files(workspace, overwrite)
    return workspace.state / name


def step_before(job: Job, output: "str | os.PathLike[str] | Location", name: str, overwrite: bool = False) -> Location:
    """The same, where the last job writes files. An output that it would refuse is refused now."""
    workspace = Workspace(_place_of_rows(job, shown := Location.parse(output), overwrite))
    if not overwrite and (other := Ledger(workspace).run_with_results.get("job")) not in (None, type(job).__name__):
        raise FacereduceError(f"{shown} holds results of another job, {other}. Use another output, or --overwrite.")
    if job.output_settings.public:
        work_folder(shown).make_folder(private=True)
    return workspace.state / name


def _earlier_runs(ledger: Ledger, job: Job, input_ids: str) -> list[Run]:
    """Those that this one may continue. The result's own comes first, unless this resumes an `--overwrite`."""
    latest, with_results = ledger.run, ledger.run_with_results
    has_same_input = latest.get("overwrites_with") == digest_of(input_ids)
    resumes_overwrite = has_same_input and not Fingerprint(job).differences(latest)
    is_under_way = latest.get("has_results") and (
        resumes_overwrite or latest["generation"] == with_results.get("generation")
    )
    runs = [latest, with_results] if is_under_way else [with_results, latest]
    return [run for run in runs if run.get("job") == type(job).__name__]


def _begin(
    phases: Phases, fingerprint: Fingerprint, earlier: list[Run], input_ids: str, limit: int | None
) -> InputLost | None:
    """Refuses the run, or records it.

    If many input files are gone, a `ScanJob` may find their photos in other files. That refusal is returned, for later.
    """
    ledger, job, options = phases.ledger, phases.job, phases.workers.options
    workspace, with_results = ledger.workspace, ledger.run_with_results
    run: Run = {"job": type(job).__name__, "about": job.describe_run(), "generation": os.urandom(6).hex()}
    run |= {"revision": None, "sources": [], "versions": [], "has_results": False}
    lost = None
    if options.overwrite:
        run["overwrites_with"] = digest_of(input_ids)  # so that it can be resumed without the option
    elif ledger.run.get("revising"):
        raise FacereduceError(f"a command that was changing {workspace.shown} did not finish. Run that one again.")
    else:
        run = _run_to_continue(ledger, fingerprint, earlier, run, options.quiet)
        if limit and with_results and not with_results["limit"] and not ledger.run["limit"]:
            raise FacereduceError(
                f"{workspace.shown} holds results of a run on the whole input, which a trial would drop. Use another "
                "output, or --overwrite."
            )
        ledger.refuse_edited_files()
        if with_results and not with_results["limit"] and run.get("overwrites_with") != digest_of(input_ids):
            earlier_ids = (read_record(workspace.input_record) or {}).get("files", "")
            lost = guards.lost_input(workspace.shown, earlier_ids, input_ids)
    if lost and not (isinstance(job, ScanJob) and ledger.manifest):
        raise lost
    for sentence in fingerprint.blind_spots(run):
        print(sentence, file=sys.stderr)
    ledger.begin(run | {"fingerprint": fingerprint.digests, "is_upgraded": False, "limit": limit})
    if not ledger.manifest:
        write_record(workspace.input_record, {"files": input_ids})
    return lost


def _run_to_continue(ledger: Ledger, fingerprint: Fingerprint, earlier: list[Run], afresh: Run, quiet: bool) -> Run:
    """If no earlier run was of this very job, a result is not given up."""
    with_results, output = ledger.run_with_results, ledger.workspace.shown
    same = [run for run in earlier if not fingerprint.differences(run)]
    if trusted := [run for run in same if not fingerprint.reason_to_redo(run)]:
        return upgrade.continued(trusted[0], digest_of(fingerprint.digests))
    if same and same[0]["has_results"] and not quiet:
        print(f"{fingerprint.reason_to_redo(same[0])}, so all is done again.", file=sys.stderr)
    if same or not (with_results or ledger.manifest):
        return afresh
    if not with_results:
        whose = "a run whose record is damaged, so that nothing says what made them"
    elif with_results["job"] != afresh["job"]:
        whose = f"another job, {with_results['job']}"
    else:
        changed = fingerprint.differences(with_results)
        # A field that only one of them has follows from another field.
        changed = sorted(set(changed) & fingerprint.digests.keys() & with_results["fingerprint"].keys()) or changed
        whose = f"a run with different {', '.join(_AS_USERS_SAY.get(name, name) for name in changed)}"
    raise FacereduceError(f"{output} holds results of {whose}. Use another output, or --overwrite.")


@contextmanager
def _behind(workspace: Workspace) -> Iterator[None]:
    """Marks the result, and any that it is a step toward. Publishing takes the mark away."""
    results = [each for each in (workspace, workspace.enclosing) if each and each.manifest.stat()]
    markers = [each.behind for each in results if not each.behind.stat()]
    for marker in markers:
        marker.touch()
    try:
        yield
    except InputLost:  # the run was refused after all
        for marker in markers:
            marker.delete()
        raise


def _complete(phases: Phases, files: list[InputFile], lost_input: InputLost | None) -> tuple[MapSide, list[Commit]]:
    """Each pass does only what has no commit, so a lost file is repaired by another pass."""
    ledger, later = phases.ledger, ReduceSide(phases)
    for _ in range(MOST_REPAIRS):
        try:
            (map_side := MapSide(phases, files, lost_input)).complete()
            if ledger.run["revision"] != phases.job.revision:  # even with no task to do, its `about` must be renewed
                phases.prepare()
            shuffled = map_side.maps if phases.partitions else []
            with_parts = later.with_one_schema(later.reduce(shuffled) if phases.partitions else map_side.maps)
            merges = merge(phases, ledger.stored(with_parts, "part"))
        except LostFile as lost:
            ledger.drop_file(lost.args[0])
            continue
        if not ledger.drop_broken():
            return map_side, shuffled + with_parts + merges
    raise FacereduceError(f"files in {ledger.workspace.folder} keep being lost or damaged.")
