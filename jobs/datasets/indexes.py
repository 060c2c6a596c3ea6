"""Tables with a row for each photo of other files: img2dataset's beside a tar or a folder, and Hugging Face's."""

import csv
import io
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any

import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.records import refreshed, refreshed_json, refreshed_rows
from facereduce.jobs.datasets.samples import is_kept

SampleOf = Callable[[str], list[Decision]]  # from what a row calls its photo
METADATA_FILES = "metadata.jsonl", "metadata.csv", "metadata.parquet"
_NAME_COLUMNS = "file_name", "key"


def is_metadata(name: str) -> bool:
    return posixpath.basename(name) in METADATA_FILES


def edited_rows(rows: pa.Table, sample_of: SampleOf) -> pa.Table:
    if not (column := next((name for name in _NAME_COLUMNS if name in rows.column_names), None)):
        return rows
    samples = [sample_of(str(name)) for name in rows[column].to_pylist()]
    stays = list(map(is_kept, samples))
    return refreshed_rows(rows.filter(pa.array(stays, pa.bool_())), list(compress(samples, stays)))


def edited_lines(name: str, lines: Iterable[bytes], sample_of: SampleOf) -> Iterator[bytes]:
    """Of a `metadata.jsonl` or a `metadata.csv`. A line in which nothing changes keeps its bytes."""
    return (_edited_csv if name.endswith(".csv") else _edited_json_lines)(name, lines, sample_of)


def _sample_in(record: Any, sample_of: SampleOf) -> list[Decision]:
    name = record.get("file_name") if isinstance(record, dict) else None
    return sample_of(name) if isinstance(name, str) else []


def _edited_json_lines(name: str, lines: Iterable[bytes], sample_of: SampleOf) -> Iterator[bytes]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
        except ValueError as error:
            raise FacereduceError(
                f"line {number:,} of {name} is not JSON, so its photo is not known: {error}"
            ) from None
        if is_kept(sample := _sample_in(record, sample_of)):
            yield refreshed_json(line, sample)


def _edited_csv(_: str, lines: Iterable[bytes], sample_of: SampleOf) -> Iterator[bytes]:
    taken: list[bytes] = []  # the lines of the row at hand

    def texts() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.decode("utf-8-sig", "surrogateescape")

    header: list[str] = []
    for cells in csv.reader(texts()):
        stored, record = b"".join(taken), dict(zip(header, cells, strict=False))
        taken.clear()
        header = header or cells
        if not is_kept(sample := _sample_in(record, sample_of)):
            continue
        if (new := refreshed(record, sample)) == record:
            yield stored
        else:
            ending = "\r\n" if stored.endswith(b"\r\n") else "\n"
            csv.writer(text := io.StringIO(), lineterminator=ending).writerow([*new.values(), *cells[len(new) :]])
            yield text.getvalue().encode(errors="surrogateescape")
