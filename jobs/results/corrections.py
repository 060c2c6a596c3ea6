"""`corrections.csv` in a gallery: a person's word on who a face is. A point says which face, for any detector."""

import codecs
import hashlib
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from unicodedata import normalize

import pyarrow as pa

from facereduce import FacereduceError, Rows
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.toolkit import InputFile, Location, Piece, Tally, find_column

FILE_NAME = "corrections.csv"
COLUMNS = "image_id", "x", "y", "name"
MOST_BYTES = 256 << 20
MOST_REPORTED = 20
_GUARDED_FORMULA = re.compile(r"^'(?=\s*[-+=@])")  # the mark that keeps a spreadsheet from running a cell


class Correction(NamedTuple):
    image_id: str
    x: float
    y: float
    name: str | None  # None takes the face's name away


class Corrections:
    """Of two lines for one face, the later wins."""

    def __init__(self, lines: Iterable[Correction] = ()) -> None:
        self.lines = list(lines)
        self._by_photo: dict[str, list[Correction]] = {}
        for line in self.lines:
            self._by_photo.setdefault(normalize("NFC", line.image_id), []).append(line)

    @classmethod
    def in_gallery(cls, folder: Location) -> "Corrections":
        entry = (folder / FILE_NAME).stat()
        return cls(_read(InputFile.alone(folder / FILE_NAME, entry)) if entry else ())

    def of_photo(self, image_id: str) -> list[Correction]:
        return self._by_photo.get(normalize("NFC", image_id), [])

    def digest(self) -> str:
        return hashlib.sha256(repr(self.lines).encode()).hexdigest()[:16] if self.lines else ""

    def matches(self, faces: FlatFaces, image_ids: list[str]) -> Iterator[tuple[Correction, int]]:
        """Each line that points at one of these faces, with that face."""
        for row, image_id in enumerate(image_ids if self.lines else ()):
            for line in self.of_photo(image_id):
                if (face := faces.face_at(row, line.x, line.y)) is not None:
                    yield line, face

    def apply(self, faces: FlatFaces, image_ids: list[str]) -> None:
        if corrected := {face: line.name for line, face in self.matches(faces, image_ids)}:
            names = faces.columns["name"].to_pylist() if "name" in faces.columns else [None] * len(faces.photo)
            faces.columns["name"] = pa.array([corrected.get(at, name) for at, name in enumerate(names)], pa.string())

    def report_unmatched(self, batches: Iterable[pa.Table]) -> None:
        if not self.lines:
            return
        matched = {line for rows in batches for line, _ in self.matches(FlatFaces.of(rows), rows[0].to_pylist())}
        unmatched = [line for line in self.lines if line not in matched]
        for line in unmatched[:MOST_REPORTED]:
            print(f"{FILE_NAME}: no face is at {line.x:g}, {line.y:g} in {line.image_id}", file=sys.stderr)
        if len(unmatched) > MOST_REPORTED:
            print(f"{FILE_NAME}: nor for {len(unmatched) - MOST_REPORTED:,} more lines", file=sys.stderr)


def is_corrections(file: InputFile) -> bool:
    """Or a copy that a browser or a spreadsheet has left beside it, such as `corrections (1).csv`."""
    return bool(re.fullmatch(r"(~\$)?corrections[^/]*\.csv", file.name, re.IGNORECASE))


def _read(file: InputFile) -> Iterator[Correction]:
    if file.size > MOST_BYTES:
        raise FacereduceError(f"{file.location} is past the limit of {MOST_BYTES >> 20} MiB.")
    encoding = "utf-16" if file.head().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    if not file.read().strip(codecs.BOM_UTF8 + b" \r\n"):
        return
    tally = Tally()
    for table in Rows(names=COLUMNS, encoding=encoding).batches([Piece.whole(file)], tally):
        columns = (table[find_column(table.column_names, name, str(file.location))].to_pylist() for name in COLUMNS)
        for cells in zip(*columns, strict=True):
            image_id, x, y, name = (_GUARDED_FORMULA.sub("", (cell or "").strip()) for cell in cells)
            point = _number(x, image_id, file), _number(y, image_id, file)
            yield Correction(image_id, *point, " ".join(normalize("NFC", name).split()) or None)
    for rejection in tally.rejections:
        raise FacereduceError(f"{file.location}: {rejection.reason}")


def _number(text: str, image_id: str, file: InputFile) -> float:
    """A spreadsheet may write a decimal comma."""
    is_ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
    with suppress(ValueError):
        if not is_ambiguous and math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise FacereduceError(f"{file.location}: the line for {image_id!r} has {text!r} where a plain number is due.")
