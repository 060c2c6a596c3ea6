"""The commands for any job: running the user's own, reading output, and submitting to a cluster."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from facereduce.cli.any_library import library_at
from facereduce.cli.options import Given, Output, assignment, mention_if_trial, runs_job

app = Typer()


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


@app.command()
@runs_job
def run(
    engine: Given,
    job: Annotated[str, Argument(metavar="FILE.py:JobClass")],
    output: Output,
    inputs: Annotated[list[str] | None, Argument(metavar="INPUT...", help="Files, folders, globs or URIs.")] = None,
    named: Annotated[
        list[str] | None, Option("--input", metavar="NAME=PATH", help="A named input, in place of INPUT. Repeat it.")
    ] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="An argument for the class, as JSON or text.")
    ] = None,
) -> None:
    """Run your own job."""
    from facereduce.cluster.launch import job_file
    from facereduce.cluster.run import driver

    if bool(inputs) == bool(named):
        raise BadParameter("give either INPUT... or --input NAME=PATH")
    by_name: dict[str, list[str]] = {}
    for name, path in map(assignment, named or ()):
        by_name.setdefault(name, []).append(path)
    arguments = {name: _literal(text) for name, text in map(assignment, set_ or ())}
    driver.run(job_file.load_job(job, arguments), inputs or by_name, output, **engine)


@app.command()
def cat(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="An output, a library, or SequenceFiles.")],
    about: Annotated[
        bool, Option("--about", help="Print the run's model, settings, counters, times and versions instead.")
    ] = False,
    skipped: Annotated[
        bool, Option("--skipped", help="Print the files and copies that the run skipped, with reasons, instead.")
    ] = False,
) -> None:
    """Print any output or SequenceFile as JSON lines."""
    from facereduce.cluster.formats.values import to_json
    from facereduce.cluster.output.result import Result
    from facereduce.jobs.cat import rows_at

    for path in paths:
        mention_if_trial(path)
        if library := library_at(path):
            rows = iter([library.about()]) if about else library.skipped() if skipped else library.rows()
        else:
            rows = Result(path).skipped() if skipped else rows_at(path)
        if about and not library:
            result = Result(path)
            figures: dict[str, Any] = {
                "counters": result.counters,
                "seconds": result.seconds,
                "versions": result.versions,
            }
            figures |= {"limit": result.limit} if result.limit else {}
            rows = iter([{"job": result.job} | result.about | figures])
        sys.stdout.buffer.writelines(to_json(row).encode(errors="backslashreplace") + b"\n" for row in rows)


@app.command()
def status(
    output: Annotated[str, Argument(metavar="OUT", help="The output of a run, during it or after, or a library.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say how a run is going, from any machine that sees its output."""
    from facereduce.cli.status import status_lines
    from facereduce.cluster.output.status import read_status
    from facereduce.cluster.storage.location import Location

    if library := library_at(output):
        from facereduce.jobs.library import wording

        lines = wording.status_lines(found := library.status(), library.location)
    else:
        lines = status_lines(found := read_status(Location.parse(output)))
    print(json.dumps(found) if as_json else "\n".join(lines))


@app.command()
def submit(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Any facereduce command and its arguments.")],
    address: Annotated[str, Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Of Ray's Jobs API.")],
    detach: Annotated[bool, Option("--detach", help="Print the job's id and return at once.")] = False,
    env: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the job and its workers.")
    ] = None,
) -> None:
    """Run a command on a Ray cluster. The token comes from RAY_AUTH_TOKEN or ~/.ray/auth_token."""
    from facereduce.cluster.launch import submit

    raise Exit(submit.submit(address, command, dict(map(assignment, env or ())), detach))
