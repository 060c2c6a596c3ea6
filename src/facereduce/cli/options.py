"""Arguments that several commands share."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.launch.entrypoint import refuse_dash, refuse_vanishing_output


def _size(text: str) -> int:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", str(text).lower())) or float(size[1]) <= 0:
        raise BadParameter("expected a size such as 500000, 64M or 1G")
    return max(1, int(float(size[1]) * 1024 ** " kmg".index(size[2] or " ")))


def one_character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t"}.get(text, text)
    if len(text.encode()) != 1 or text in '"\r\n':
        raise BadParameter("expected one ASCII character, or tab")
    return text


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise BadParameter(f"expected NAME=VALUE, not {text!r}")
    return name, value


def mention_if_trial(*outputs: str) -> None:
    """For a command that reads results and is no job."""
    from facereduce.cluster.output.result import Result

    for output in outputs:
        with suppress(FacereduceError, OSError):  # it need not be the output of a job
            if notice := Result(output).trial_notice:
                print(notice, file=sys.stderr)


def size_option(help: str) -> Any:
    return Option(parser=_size, metavar="SIZE", help=help)


def output_option(**details: Any) -> Any:
    return Option("--output", "-o", callback=refuse_dash, **details)


Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders, globs or URIs.")]
Results = Annotated[list[str], Argument(metavar="RESULTS...", help="A library, or output of `faces` or `match`.")]
Output = Annotated[
    str, output_option(help="A folder of parts, or one .parquet, .jsonl, .csv, .tsv, .txt or .seq file.")
]
Encoding = Annotated[str, Option(help="Of text input.")]
Delimiter = Annotated[
    str | None, Option(parser=one_character, metavar="CHAR", help="Between columns. [default: detected]")
]

Command = Callable[..., None]
Given = dict[str, Any]  # the values of some options


def _output_options(
    overwrite: Annotated[bool, Option("--overwrite", help="Start afresh on an output with other results.")] = False,
    allow_incomplete: Annotated[
        bool, Option("--allow-incomplete", help="Take the output of a failed run or a trial as input.")
    ] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Try the job on its first N records.")] = None,
    max_errors: Annotated[int | None, Option(min=0, help="Fail once more records than this are bad.")] = None,
) -> None: ...


def running_options(
    workers: Annotated[int | None, Option(min=1, help="Tasks at once. [default: all that fit]")] = None,
    split_size: Annotated[int | None, size_option("Input for each map task. [default: up to 32M]")] = None,
    wait_seconds: Annotated[float, Option("--wait", min=0, help="Seconds to wait for a cluster's workers.")] = 900,
    record_seconds: Annotated[
        float | None, Option("--record-timeout", min=1, help="Seconds until a record has hung. [default: 600]")
    ] = None,
    local: Annotated[bool, Option("--local", help="Run in this process, without Ray.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="No progress and no summary.")] = False,
) -> None: ...


def with_options(group: str, *sets: Command) -> Callable[[Command], Command]:
    """Gives a command the parameters of these functions as options. It takes them as one dict, named `group`."""
    shared = [parameter for each in sets for parameter in inspect.signature(each).parameters.values()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            gathered = {each.name: arguments.pop(each.name) for each in shared}
            command(**arguments, **{group: gathered})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != group]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in own + shared]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def runs_job(command: Command) -> Command:
    """Gives a command the engine's options, which it takes as `engine`."""

    @wraps(command)
    def wrapper(engine: Given, **arguments: Any) -> None:
        refuse_vanishing_output(arguments["output"])
        try:
            command(engine=engine, **arguments)
        except KeyboardInterrupt:
            how = " without --overwrite" if engine["overwrite"] else ""
            print(f"Interrupted. The same command resumes{how}.", file=sys.stderr)
            raise Exit(130) from None

    return with_options("engine", _output_options, running_options)(wrapper)
