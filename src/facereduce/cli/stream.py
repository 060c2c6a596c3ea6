"""The command for Hadoop Streaming's scripts."""

from typing import Annotated

from typer import Option, Typer

from facereduce.cli.options import Encoding, Given, Inputs, Output, assignment, one_character, runs_job

app = Typer()


@app.command()
@runs_job
def stream(
    engine: Given,
    inputs: Inputs,
    output: Output,
    mapper: Annotated[str, Option(metavar="CMD", help="Reads the input's lines, and prints key, tab, value.")],
    combiner: Annotated[str | None, Option(metavar="CMD", help="Shrinks sorted lines early.")] = None,
    reducer: Annotated[str | None, Option(metavar="CMD", help="Reads them sorted. [default: keep them]")] = None,
    reducers: Annotated[int, Option(min=0, help="How many. With 0, the mapper's lines are not sorted.")] = 1,
    key_fields: Annotated[int, Option(min=1, max=100, help="Fields of a mapper's line that are its key.")] = 1,
    partition_fields: Annotated[
        int | None, Option(min=1, help="Fields of the key that choose its reducer. [default: all]")
    ] = None,
    separator: Annotated[
        str, Option(parser=one_character, metavar="CHAR", help="Between the fields that the mapper prints.")
    ] = "tab",
    file: Annotated[
        list[str] | None, Option(metavar="PATH[#NAME]", help="A file or folder for the commands' working folder.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the commands.")] = None,
    encoding: Encoding = "utf-8",
    submitted_files: Annotated[bool, Option("--submitted-files", hidden=True)] = False,
) -> None:
    """Run Hadoop Streaming's mappers, combiners and reducers."""
    from facereduce.cluster.launch.submit import submitted_side_files
    from facereduce.jobs.stream.job import stream

    stream(
        inputs,
        output,
        mapper,
        reducer,
        combiner,
        reducers=reducers,
        key_fields=key_fields,
        partition_fields=partition_fields,
        separator=separator,
        files=submitted_side_files() if submitted_files else file or (),
        env=dict(map(assignment, env or ())),
        encoding=encoding,
        **engine,
    )
