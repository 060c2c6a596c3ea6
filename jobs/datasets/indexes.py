"""Tables with a row for each photo of other files: img2dataset's beside a tar or a folder, and Hugging Face's."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.datasets.after_blur import refreshed, refreshed_json, refreshed_rows
from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.samples import Samples, is_kept
from facereduce.toolkit import rows_that_stay

METADATA_FILES = "metadata.jsonl", "metadata.csv", "metadata.parquet"
_PHOTO_SUFFIX = re.compile(rb"\.(jpe?g|png|webp)\b", re.IGNORECASE)


def is_metadata(name: str) -> bool:
    return posixpath.basename(name) in METADATA_FILES


def folder_described_by(name: str) -> str:
    """`metadata.csv` is about its own folder. `0.parquet` is about the folder `0`, or the tar of that name."""
    return posixpath.dirname(name) if is_metadata(name) else name.removesuffix(".parquet")


def _names_photos(column: str) -> bool:
    return bool(re.fullmatch(r"key|(\w+_)?file_names?", column))


class Index(NamedTuple):
    name: str
    samples: Samples[Decision]
    blurs: bool
    is_trial: bool  # in which the photos of most rows are not written

    def edited_rows(self, rows: pa.Table) -> pa.Table:
        columns = list(filter(_names_photos, rows.column_names))
        samples = list(map(self._sample_of, rows.select(columns).to_pylist() if columns else [{}] * len(rows)))
        rows = rows_that_stay(rows, stays := list(map(self._stays, samples)))
        return refreshed_rows(rows, list(compress(samples, stays))) if self.blurs else rows

    def edited_lines(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Of a `metadata.jsonl` or a `metadata.csv`. A line in which nothing changes keeps its bytes."""
        return self._edited_csv(lines) if self.name.endswith(".csv") else self._edited_json_lines(lines)

    def _sample_of(self, record: Any) -> list[Decision]:
        """The photos of all the files that it names."""
        cells = [value for name, value in record.items() if _names_photos(name)] if isinstance(record, dict) else []
        names = (
            str(each).replace("\\", "/") for cell in cells for each in (cell if isinstance(cell, list) else [cell])
        )
        paths = (posixpath.normpath(posixpath.join(folder_described_by(self.name), name)) for name in names)
        return [photo for path in paths for photo in self.samples.of(path)]

    def _stays(self, sample: list[Decision]) -> bool:
        return is_kept(sample) and bool(sample or not self.is_trial)

    def _edited_json_lines(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for number, line in enumerate(lines, 1):
            try:
                sample = self._sample_of(json.loads(line) if line.strip() else None)
            except ValueError as error:
                raise FacereduceError(f"line {number:,} of {self.name} is not JSON: {error}") from None
            if self._stays(sample):
                yield refreshed_json(line, sample) if self.blurs else line

    def _edited_csv(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        taken: list[bytes] = []  # the lines of the row at hand

        def texts() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line.decode("utf-8-sig", "surrogateescape")

        header: list[str] = []
        try:
            for cells in csv.reader(texts()):
                stored, record = b"".join(taken), dict(zip(header, cells, strict=False))
                taken.clear()
                if not header:
                    header = cells
                    yield stored
                elif not any(map(_names_photos, header)) and _PHOTO_SUFFIX.search(stored.replace(b"\0", b"")):
                    raise csv.Error("it names photos, and its first line has no column file_name")
                elif self._stays(sample := self._sample_of(record)):
                    new = refreshed(record, sample) if self.blurs else record
                    yield stored if new == record else _csv_line([*new.values(), *cells[len(new) :]], stored)
        except csv.Error as error:
            raise FacereduceError(
                f"{self.name} is not in UTF-8 with commas, as Hugging Face reads it: {error}"
            ) from None


def _csv_line(cells: list[str], stored: bytes) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\r\n" if stored.endswith(b"\r\n") else "\n").writerow(cells)
    return text.getvalue().encode(errors="surrogateescape")
