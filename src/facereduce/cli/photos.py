"""The commands for photos and faces."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from facereduce.cli.any_library import as_results, library_at, note_output
from facereduce.cli.options import Given, Inputs, Output, Results, output_option, runs_job, size_option, with_options

if TYPE_CHECKING:
    from facereduce.cluster.formats.format import Format

app = Typer()

GALLERY_HELP = "Known people: DIR/Person Name/*.jpg or DIR/Person Name.jpg, LIB or LIB:Name. It may be repeated."
FalseNameRate = Annotated[float, Option(help="The share of strangers that may be named.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that was edited, or is not facereduce's.")]
SkipCopies = Annotated[
    str | None, Option(metavar="DUPLICATES", help="Output of `dedup-images`: its copies are passed over.")
]


def embedder_options(
    embedder: Annotated[
        str | None, Option(metavar="sface|facenet|FILE.onnx", help="[default: what made the results; else sface]")
    ] = None,
    weights: Annotated[str | None, Option(metavar="FILE", help="Use FaceNet, with these weights.")] = None,
) -> None: ...


def detector_options(
    detector: Annotated[
        str | None,
        Option(
            metavar="mtcnn|yunet", help="[default: as in the results; else yunet, or mtcnn for FaceNet or no names]"
        ),
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
) -> None: ...


def _naming_options(
    keep_embeddings: Annotated[
        bool, Option("--keep-embeddings", help="Store each face's embedding, which is biometric data.")
    ] = False,
    false_name_rate: FalseNameRate = 0.001,
    threshold: Annotated[float | None, Option(help="Name at this cosine, whatever the false-name rate.")] = None,
) -> None: ...


def _without_copies(duplicates: str | None) -> "Format | None":
    if not duplicates:
        return None
    from facereduce.jobs.duplicates.skip import WithoutCopies

    return WithoutCopies(duplicates)


def looking_options(
    min_face: Annotated[str, Option(help="Pixels, or a share of the shorter side such as 2%.")] = "20",
    turned: Annotated[
        bool, Option("--turned", help="Also find faces in scans that lie sideways or upside down.")
    ] = False,
    look_everywhere: Annotated[
        bool, Option("--look-everywhere", help="Scan every pixel. It is slow, and finds more small faces.")
    ] = False,
    workers_per_gpu: Annotated[int, Option(min=1, help="Processes that share a card.")] = 4,
) -> None: ...


@app.command()
@runs_job
def pack(
    engine: Given,
    inputs: Inputs,
    output: Output,
    codec: Annotated[
        str | None, Option(help="default, deflate, gzip, bzip2, snappy, lz4 or zstd. [default: none]")
    ] = None,
    blocks: Annotated[bool, Option("--blocks/--records", help="What the codec compresses.")] = True,
    shard_size: Annotated[int, size_option("The most that a shard holds.")] = "128M",  # type: ignore[assignment]
    skip_copies: SkipCopies = None,
) -> None:
    """Pack photos into SequenceFile shards."""
    from facereduce import run
    from facereduce.jobs.export.pack import Pack

    run(Pack(codec, blocks, shard_size, _without_copies(skip_copies)), inputs, output, **engine)


@app.command()
@runs_job
@with_options("model", detector_options, embedder_options, _naming_options, looking_options)
def faces(
    engine: Given,
    model: Given,
    inputs: Inputs,
    output: Output,
    gallery: Annotated[list[str] | None, Option(metavar="DIR", help=GALLERY_HELP)] = None,
    skip_copies: SkipCopies = None,
) -> None:
    """Find faces and, with a gallery, name them."""
    from facereduce import run
    from facereduce.jobs.faces import Faces

    job = Faces(gallery, photos=_without_copies(skip_copies), **model)
    note_output(gallery, output)
    run(job, inputs, output, **engine)


@app.command()
@runs_job
@with_options("model", detector_options, embedder_options, _naming_options)
def match(
    engine: Given,
    model: Given,
    results: Results,
    output: Output,
    gallery: Annotated[list[str], Option(metavar="DIR", help=GALLERY_HELP)],
    learn: Annotated[
        bool, Option("--learn", help="Let sure faces join their person first, which finds profiles.")
    ] = False,
) -> None:
    """Name faces again from kept embeddings, reading no photo."""
    from facereduce import run
    from facereduce.jobs.faces.match import Match

    results = as_results(results, output, embeddings=True)
    job = Match(results, gallery, learn=learn, **model)
    note_output(gallery, output)
    run(job, results, output, **engine)


@app.command()
@runs_job
def group(
    engine: Given,
    results: Results,
    output: Output,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Cosine at which faces join. [default: by their number]")
    ] = None,
    export: Annotated[
        str | None, Option(metavar="DIR", help="Write each group's best crops there, as a gallery.")
    ] = None,
) -> None:
    """Gather unnamed faces into people."""
    from facereduce import run
    from facereduce.jobs.export.crops import export_groups, refuse_renumbering
    from facereduce.jobs.faces.group import Group

    if export:
        note_output(results, export)
    results = as_results(results, output, embeddings=True)
    if export:
        refuse_renumbering(output, results, export, engine["overwrite"])
    groups = run(Group(results, threshold), results, output, **engine)
    if export:
        export_groups(groups, results, export, **engine)


@app.command()
@with_options("model", detector_options, embedder_options)
def evaluate(
    model: Given,
    folder: Annotated[str, Argument(metavar="LABELLED_DIR", help="A folder of photos for each person.")],
    pairs: Annotated[str | None, Option(metavar="FILE", help="Run the LFW pair protocol on these pairs.")] = None,
    plot: Annotated[str | None, Option(metavar="FILE.svg", help="Draw the error curves.")] = None,
    false_name_rate: FalseNameRate = 0.001,
    overwrite: Overwrite = False,
) -> None:
    """Measure error rates on your own photos. Prints JSON."""
    from facereduce.jobs.report import evaluate

    print(json.dumps(evaluate.evaluate(folder, pairs, plot, false_name_rate, overwrite=overwrite, **model), indent=2))


@app.command()
def models(
    names: Annotated[list[str] | None, Argument(metavar="[NAME...]", help="[default: all]")] = None,
    fetch: Annotated[bool, Option("--fetch", help="Download those that are not here, for use offline.")] = False,
) -> None:
    """List the face models, with their licences."""
    from facereduce.jobs.faces.model_list import list_models

    list_models(names or [], fetch)


@app.command("dedup-images")
@runs_job
def dedup_images(
    engine: Given,
    inputs: Inputs,
    output: Output,
    near: Annotated[bool, Option("--near", help="Also find resized, recompressed and rotated copies.")] = False,
) -> None:
    """Find copies of photos. Nothing is deleted."""
    from facereduce.jobs.duplicates.command import dedup_images

    dedup_images(inputs, output, near, **engine)


@app.command()
def report(
    results: Annotated[str, Argument(metavar="RESULTS", help="A library, or output of `faces` or `match`.")],
    output: Annotated[str, output_option(metavar="FILE.html")],
    groups: Annotated[str | None, Option(help="Output of `group`.")] = None,
    duplicates: Annotated[str | None, Option(help="Output of `dedup-images`.")] = None,
    gallery: Annotated[
        str | None, Option(metavar="DIR", help="Its corrections show as confirmed. [default: that of the results]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page of the results, to read and to send on."""
    from facereduce.jobs.report.page import write_report

    if library := library_at(results):
        library.report(output, groups=groups, duplicates=duplicates, overwrite=overwrite, gallery=gallery)
    else:
        write_report(results, output, groups, duplicates, overwrite, gallery)
