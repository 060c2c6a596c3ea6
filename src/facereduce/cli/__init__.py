"""The command line. A job is imported only once it is chosen."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from facereduce.cli import answers, general, library, photos, stream, text
from facereduce.cluster.core.errors import FacereduceError, LostFile, NeedsOption
from facereduce.cluster.core.version import __version__
from facereduce.cluster.launch.entrypoint import enter_submitters_folder

app = typer.Typer(
    help="Find and name faces in millions of photos, deduplicate and index: MapReduce on Ray.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks could show embeddings
    rich_markup_mode=None,
)
for commands in library, photos, answers, text, stream, general:
    app.add_typer(commands.app)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"facereduce {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # or Python's last collection would walk all that torch and Ray have made
    enter_submitters_folder()
    try:
        app(prog_name="facereduce")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except NeedsOption as error:
        command = typer.main.get_group(app).commands[sys.argv[1]]
        sys.exit(f"facereduce: {error.for_command_with([name for each in command.params for name in each.opts])}")
    except (FacereduceError, LostFile, OSError) as error:
        sys.exit(f"facereduce: {error}")
