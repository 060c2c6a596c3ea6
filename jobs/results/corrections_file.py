"""`corrections.csv` in a gallery: a person's word on who a face is. A point says which face, for any detector."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from facereduce import FacereduceError, Rows
from facereduce.jobs.results.names import tidy_name
from facereduce.toolkit import InputFile, Piece, Tally, find_column

FILE_NAME = "corrections.csv"
COLUMNS = "image_id", "x", "y", "name"
MOST_BYTES = 256 << 20
_GUARDED_FORMULA = re.compile(r"^'(?=\s*[-+=@])")  # the mark that keeps a spreadsheet from running a cell


class Correction(NamedTuple):
    image_id: str
    x: float
    y: float
    name: str | None  # None takes the face's name away


def is_corrections(file: InputFile) -> bool:
    """Or a copy that a browser or a spreadsheet has left beside it, such as `corrections (1).csv`."""
    return bool(re.fullmatch(r"(~\$)?corrections[^/]*\.csv", file.name, re.IGNORECASE))


def read_lines(file: InputFile) -> Iterator[Correction]:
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
            yield Correction(image_id, *point, tidy_name(name) or None)
    for rejection in tally.rejections:
        raise FacereduceError(f"{file.location}: {rejection.reason}")


def _number(text: str, image_id: str, file: InputFile) -> float:
    """A spreadsheet may write a decimal comma."""
    is_ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
    with suppress(ValueError):
        if not is_ambiguous and math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise FacereduceError(f"{file.location}: the line for {image_id!r} has {text!r} where a plain number is due.")
