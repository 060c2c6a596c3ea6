"""The commands of a library."""

import json
import math
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from facereduce.cli.options import Given, running_options, with_options
from facereduce.cli.photos import detector_options, embedder_options
from facereduce.cluster.launch.entrypoint import refuse_vanishing_output
from facereduce.jobs.library.wording import plural

if TYPE_CHECKING:
    from facereduce.jobs.library.library import Library

app = Typer()
library = Typer(help="Keep an archive named, in one folder.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(library, name="library")

MOST_GROUPS_SHOWN = 20
Folder = Annotated[str, Argument(metavar="LIB", help="The library's folder.")]
Name = Annotated[str, Argument(metavar="NAME")]
Group = Annotated[int | None, Option(metavar="N", help="A group's number, as `library people` shows it.")]
PHOTO = Option(metavar="PATH", help="A photo's path, or its image_id.")
AT = Option(metavar="X,Y", help="A point in the face, in pixels of the upright photo.")
AsJson = Annotated[bool, Option("--json", help="Print JSON lines.")]


def _library(folder: str) -> "Library":
    from facereduce.jobs.library.library import Library

    return Library(folder)


def _point(text: str) -> tuple[float, float]:
    try:
        x, y = filter(math.isfinite, map(float, text.split(",")))
    except ValueError:
        raise BadParameter(f"expected two numbers such as 260,230, not {text!r}", param_hint="--at") from None
    return x, y


def _print_json(rows: list[dict[str, Any]]) -> None:
    sys.stdout.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


@library.command()
@with_options("options", detector_options, embedder_options, running_options)
def update(
    options: Given,
    folder: Folder,
    photos: Annotated[
        list[str] | None, Argument(metavar="[PHOTOS...]", help="Folders, archives or shards. They are remembered.")
    ] = None,
    gallery: Annotated[
        list[str] | None, Option(metavar="DIR", help="Bring in these known people, and their corrections.")
    ] = None,
    scan: Annotated[
        list[str] | None, Option(metavar="RESULTS", help="Take the faces from `faces --keep-embeddings`.")
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="PHOTOS", help="No longer look in this folder.")] = None,
    min_face: Annotated[str | None, Option(help="Pixels, or a share of the shorter side. [default: 20]")] = None,
    turned: Annotated[bool | None, Option(help="Also find faces in scans that lie sideways or upside down.")] = None,
    false_name_rate: Annotated[
        float | None, Option(help="The share of strangers that may be named. [default: 0.001]")
    ] = None,
    workers_per_gpu: Annotated[int, Option(min=1, help="Processes that share a card.")] = 4,
) -> None:
    """Scan what is new, mark copies, name and group. It makes LIB if need be."""
    refuse_vanishing_output(folder)
    options |= {"min_face": min_face, "turned": turned, "false_name_rate": false_name_rate}
    try:
        _library(folder).update(
            photos or [], gallery=gallery, scan=scan, drop=drop, workers_per_gpu=workers_per_gpu, **options
        )
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise Exit(130) from None


@library.command()
def review(
    folder: Folder,
    port: Annotated[int | None, Option(metavar="N", min=1, max=65535, help="[default: any that is free]")] = None,
    browser: Annotated[bool, Option(help="Open it in a browser.")] = True,
) -> None:
    """Name and check faces in a web app on this machine. It prints its address."""
    from facereduce.jobs.review.server import serve

    serve(folder, port or 0, browser)


@library.command()
def people(folder: Folder, as_json: AsJson = False) -> None:
    """List the people, and the groups of faces that have no name."""
    rows = _library(folder).people()
    if as_json:
        return _print_json(rows)
    named, groups = [row for row in rows if row["name"]], [row for row in rows if not row["name"]]
    print(f"{'Photos':>7} {'Confirmed':>10} {'Suggested':>10}")
    for row in named:
        print(f"{row['photos']:>7,} {row['confirmed']:>10,} {row['suggested']:>10,}  {row['name']}")
    for row in groups[:MOST_GROUPS_SHOWN]:
        print(f"{row['photos']:>7,} {'':>21}  (group {row['group']})")
    if len(groups) > MOST_GROUPS_SHOWN:
        print(f"and {len(groups) - MOST_GROUPS_SHOWN:,} smaller groups, which --json lists")
    if groups:
        print(
            "To see and name them: `library review LIB`. Or: `library name LIB NAME --group N`.",
            file=sys.stderr,
        )
    return None


@library.command()
def photos(
    folder: Folder,
    with_: Annotated[list[str] | None, Option("--with", metavar="NAME", help="Repeat it for people together.")] = None,
    group: Group = None,
    date: Annotated[str | None, Option(metavar="2023-06", help="The year, month or day when it was taken.")] = None,
    in_folder: Annotated[str | None, Option("--folder", metavar="TEXT", help="A part of its folder's path.")] = None,
    copy_to: Annotated[str | None, Option(metavar="DIR", help="Copy them there too.")] = None,
    as_json: AsJson = False,
) -> None:
    """List photos, oldest first and without their copies."""
    rows = _library(folder).photos(with_ or (), date, in_folder, group, copy_to)
    _print_json(rows) if as_json else sys.stdout.writelines(f"{row['path']}\n" for row in rows)


@library.command()
def name(
    folder: Folder,
    name: Name,
    group: Group = None,
    photo: Annotated[str | None, PHOTO] = None,
    at: Annotated[str | None, AT] = None,
) -> None:
    """Confirm a group's faces, or one face, as this person. Others like them are suggested at once."""
    count = (opened := _library(folder)).name(name, group, photo, _point(at) if at else None)
    person = opened.person(name)
    print(
        f"Confirmed {plural(count, 'face')} as {person['name']}, who is suggested in {person['suggested']:,} more.",
        file=sys.stderr,
    )


@library.command()
def reject(folder: Folder, photo: Annotated[str, PHOTO], at: Annotated[str, AT]) -> None:
    """Say that a face is not the person that it is named as."""
    print(f"That face is no longer {_library(folder).reject(photo, _point(at))}.", file=sys.stderr)


@library.command()
def ignore(
    folder: Folder,
    group: Group = None,
    photo: Annotated[str | None, PHOTO] = None,
    at: Annotated[str | None, AT] = None,
) -> None:
    """Hide a stranger's group, and suggest no name for its faces."""
    count = _library(folder).ignore(group, photo, _point(at) if at else None)
    print(f"Ignored {plural(count, 'face')}.", file=sys.stderr)


@library.command()
def rename(
    folder: Folder, old: Annotated[str, Argument(metavar="OLD")], new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Change a name. Onto one that exists, it merges the two people."""
    merged = _library(folder).rename(old, new)
    print(f"Merged {old} into {new}." if merged else f"Renamed {old} to {new}.", file=sys.stderr)


@library.command()
def undo(folder: Folder) -> None:
    """Take back the last decision."""
    print(f"Took back {_library(folder).undo()}.", file=sys.stderr)


@library.command()
def forget(
    folder: Folder,
    name: Name,
    yes: Annotated[bool, Option("--yes", help="Do it. Without this, it only shows what it would remove.")] = False,
) -> None:
    """Remove one person from the library and from every export of it. This cannot be undone."""
    _library(folder).forget(name, yes)
