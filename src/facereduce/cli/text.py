"""The commands for text."""

import json
from enum import StrEnum
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from facereduce.cli.any_library import as_results
from facereduce.cli.options import Delimiter, Encoding, Given, Inputs, Output, mention_if_trial, output_option, runs_job

app = Typer()


class Keep(StrEnum):
    first = "first"


def _column(text: str | None) -> str | int | None:
    if text and text.isascii() and text.isdigit() and not int(text):
        raise BadParameter("columns are numbered from 1")
    return int(text) if text and text.isascii() and text.isdigit() else text


@app.command()
@runs_job
def dedup(
    engine: Given,
    inputs: Inputs,
    output: Output,
    key: Annotated[str | None, Option(metavar="COL", help="A header name, or a number from 1.")] = None,
    keep: Annotated[Keep | None, Option(help="Keep the first whole row of each key.")] = None,
    header: Annotated[bool, Option("--header", help="The first row names the columns.")] = False,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Distinct lines, or distinct values of a column."""
    from facereduce import run
    from facereduce.jobs.text.dedup import dedup_job

    reading: Given = {"header": header, "delimiter": delimiter, "encoding": encoding}
    run(dedup_job(inputs, _column(key), keep_first=bool(keep), output=output, **reading), inputs, output, **engine)


@app.command()
@runs_job
def wordcount(engine: Given, inputs: Inputs, output: Output, encoding: Encoding = "utf-8") -> None:
    """Count words, as Hadoop's example does."""
    from facereduce import run
    from facereduce.jobs.text.wordcount import WordCount

    run(WordCount(encoding), inputs, output, **engine)


@app.command()
@runs_job
def index(
    engine: Given,
    inputs: Inputs,
    output: Annotated[str, output_option(metavar="INDEX", help="A folder.")],
    id: Annotated[str | None, Option(metavar="COL", help="The column that names a document. [default: id]")] = None,
    fields: Annotated[str | None, Option(metavar="A,B", help="The columns to index. [default: all others]")] = None,
    stem: Annotated[str | None, Option(metavar="LANGUAGE", help="Reduce words to their stems, as in english.")] = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Build an inverted index of documents, or of who is in which photo."""
    from facereduce.jobs.index.build import build_index

    names = [name.strip() for name in (fields or "").split(",") if name.strip()]
    build_index(as_results(inputs, output), output, _column(id), names, stem, delimiter, encoding, **engine)


@app.command(context_settings={"ignore_unknown_options": True})
def search(
    index: Annotated[str, Argument(metavar="INDEX")],
    query: Annotated[str, Argument(metavar="QUERY", help='Words, field:word, "a phrase", AND, OR, NOT and brackets.')],
    top: Annotated[
        int | None, Option(min=0, help="How many documents; 0 for all. [default: 10, and all photos]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="JSON lines with id and score.")] = False,
) -> None:
    """Search an index, best first."""
    from facereduce.jobs.index.search import Index

    mention_if_trial(index)
    for document, score in Index(index).search(query, top):
        print(json.dumps({"id": document, "score": score}, ensure_ascii=False) if as_json else f"{document}\t{score}")
