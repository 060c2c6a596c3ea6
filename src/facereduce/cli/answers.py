"""The commands that act on who was found: find, export, blur, filter and forget."""

import json
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from facereduce.cli.any_library import as_results, library_at, note_output
from facereduce.cli.options import Given, Inputs, Results, mention_if_trial, output_option, runs_job, with_options
from facereduce.cli.photos import SkipCopies, detector_options, embedder_options, looking_options

app, export = Typer(), Typer(help="Write face results for other programs.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(export, name="export")

Folder = Annotated[str, output_option(metavar="DIR")]
Threshold = Annotated[float | None, Option(min=-1, max=1, help="The cosine at which a face is the person's.")]


@app.command()
@with_options("model", embedder_options)
def find(
    model: Given,
    results: Annotated[str, Argument(metavar="RESULTS", help="A library, or output of `faces` with kept embeddings.")],
    photo: Annotated[str, Argument(metavar="PHOTO", help="Of the face to look for.")],
    top: Annotated[
        int | None, Option(min=0, help="So many photos, however unlike; 0 for all. [default: those that match]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="JSON lines with image_id, face and similarity.")] = False,
) -> None:
    """Where else is this face? Best first."""
    from facereduce.jobs.faces.find import find

    mention_if_trial(results)
    for found in find(as_results([results], embeddings=True), photo, top, **model):
        print(json.dumps(found._asdict(), ensure_ascii=False) if as_json else "\t".join(map(str, found)))


@export.command()
@runs_job
def faces(
    engine: Given,
    results: Results,
    output: Annotated[str, output_option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file.")],
) -> None:
    """A table with one row for each face."""
    from facereduce.jobs.export.table import export_faces

    if not output.partition("?")[0].lower().endswith((".csv", ".tsv", ".parquet", ".jsonl")):
        raise BadParameter("the output must be a .csv, .tsv, .parquet or .jsonl file")
    export_faces(as_results(results, output), output, **engine)


@export.command()
@runs_job
def crops(engine: Given, results: Results, output: Folder) -> None:
    """Each named face, as DIR/Name/*.jpg."""
    from facereduce import run
    from facereduce.jobs.export.crops import ExportCrops

    results = as_results(results, output)
    run(ExportCrops(results), results, output, **engine)


@export.command()
@runs_job
def xmp(
    engine: Given,
    results: Results,
    output: Folder,
    short_names: Annotated[
        bool, Option("--short-names", help="Write IMG.xmp, as Lightroom does, and not IMG.jpg.xmp.")
    ] = False,
) -> None:
    """Face regions and keywords, as DIR/<image_id>.xmp. DIR may be the photo folder."""
    from facereduce import run
    from facereduce.jobs.export.xmp import ExportXmp

    results = as_results(results, output)
    run(ExportXmp(results, short_names), results, output, **engine)


@app.command()
@runs_job
@with_options("model", detector_options, embedder_options)
def blur(
    engine: Given,
    model: Given,
    inputs: Inputs,
    output: Folder,
    except_: Annotated[
        list[str] | None, Option("--except", metavar="GALLERY", help="Leave these people clear.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="GALLERY", help="Blur just these people.")] = None,
    threshold: Threshold = None,
    same_format: Annotated[
        bool, Option("--same-format", help="Write each archive, table or shard again, with its pictures replaced.")
    ] = False,
) -> None:
    """Write copies in which faces cannot be recognised. Check them before you publish them."""
    from facereduce import run
    from facereduce.jobs.datasets.blurring import DecideWhatToBlur
    from facereduce.jobs.datasets.command import blur_in_same_format
    from facereduce.jobs.export.blur import Blur

    options: Given = {"except_gallery": except_, "only_gallery": only, "threshold": threshold, **model}
    job = DecideWhatToBlur(**options) if same_format else Blur(**options)
    note_output(except_ or only, output)
    if isinstance(job, DecideWhatToBlur):
        blur_in_same_format(job, inputs, output, **engine)
    else:
        run(job, inputs, output, **engine)


@app.command("filter")
@runs_job
@with_options("model", detector_options, embedder_options, looking_options)
def filter_(
    engine: Given,
    model: Given,
    inputs: Inputs,
    output: Folder,
    without: Annotated[
        list[str] | None, Option(metavar="GALLERY", help="Drop each photo that may show one of these people.")
    ] = None,
    with_: Annotated[
        list[str] | None, Option("--with", metavar="GALLERY", help="Keep only photos that show one of these people.")
    ] = None,
    min_faces: Annotated[int, Option(min=0, metavar="N", help="Drop photos with fewer faces.")] = 0,
    max_faces: Annotated[int | None, Option(min=0, metavar="N", help="Drop photos with more faces.")] = None,
    skip_copies: SkipCopies = None,
    keep_embeddings: Annotated[
        bool, Option("--keep-embeddings", help="Store biometric data, so that another gallery needs no new scan.")
    ] = False,
    threshold: Threshold = None,
) -> None:
    """Write each input file again in its own format, without some of its photos."""
    from facereduce.jobs.datasets.command import filter_photos
    from facereduce.jobs.datasets.filtering import DecideWhatStays

    counts: Given = {"min_faces": min_faces, "max_faces": max_faces, "skip_copies": skip_copies}
    job = DecideWhatStays(
        without=without, with_=with_, keep_embeddings=keep_embeddings, threshold=threshold, **counts, **model
    )
    note_output([*(without or ()), *(with_ or ())], output)
    filter_photos(job, inputs, output, **engine)


@app.command()
@with_options("model", embedder_options)
def forget(
    model: Given,
    person: Annotated[str, Argument(metavar="PERSON", help="One person's folder or photo, as in a gallery.")],
    outputs: Annotated[list[str], Argument(metavar="OUTPUT...", help="Results, groups, indexes, exports, reports.")],
    yes: Annotated[bool, Option("--yes", help="Do it. Without this, it only shows what it would remove.")] = False,
    threshold: Threshold = None,
) -> None:
    """Remove one person's embeddings, names and crops from outputs."""
    from facereduce.jobs.forget.command import forget

    for library in filter(library_at, [person, *outputs]):
        raise BadParameter(f"{library} is a library. Use `facereduce library forget LIB NAME`")
    forget(person, outputs, yes, threshold, **model)
