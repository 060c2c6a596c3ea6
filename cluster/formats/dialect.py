"""Works out, from the start of a delimited file, how it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from unicodedata import normalize

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats import lines
from facereduce.cluster.formats.base import InputFile, Piece

SAMPLE_BYTES = 1 << 18
SAMPLE_ROWS = 500
MOST_TITLE_ROWS = 20
DELIMITERS = "\t,;|"

csv.field_size_limit(lines.MAX_LINE_BYTES)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    header: tuple[str, ...] | None = None
    data_start: int = 0  # lines before this offset are the title and the header

    @property
    def quoted_by(self) -> str:
        return self.delimiter if self.quoted else ""

    def fields(self, line: str) -> list[str]:
        """Raises `csv.Error` for a quote that is not closed. With tabs, such a quote is just text."""
        if self.quoted and '"' in line:
            try:
                return next(csv.reader([line], delimiter=self.delimiter, strict=True))
            except csv.Error:
                if self.delimiter != "\t":
                    raise
        return line.split(self.delimiter)


def folded(name: str) -> str:
    """Header names match whatever their case, Unicode form and spacing."""
    return re.sub(r"[\s_]+", " ", normalize("NFKC", name).casefold()).strip()


@lru_cache(64)
def sniff(file: InputFile, encoding: str, delimiter: str | None, header: bool, names: Sequence[str]) -> Dialect:
    """`names` are columns that the header must have, which tells it from a title above it."""
    candidates = {each: _sample(file, encoding, each) for each in delimiter or DELIMITERS}
    usual = {".csv": ",", ".tsv": "\t", ".tab": "\t"}.get(lines.content_suffix(file), "\t")

    def evidence(candidate: str) -> tuple[bool, float, bool, int]:
        rows = [row for _, row in candidates[candidate][1]]
        width, share = _usual_width(rows)
        named = bool(names) and any(_has_names(row, names) for row in rows[:MOST_TITLE_ROWS])
        # A tab or semicolon on nearly every row is no accident, while commas also mark decimals and prose.
        deliberate = width > 1 and share >= 0.9 and candidate in "\t;"
        return named, round(share, 1) * (width > 1), deliberate or candidate == usual, -DELIMITERS.find(candidate)

    best = max(candidates, key=lambda candidate: (*evidence(candidate)[:3], candidate != ",", evidence(candidate)))
    if not delimiter and not evidence(best)[0] and _usual_width([row for _, row in candidates[best][1]])[1] < 0.5:
        best = usual
    dialect, rows = candidates[best]
    start = 0
    if rows and (hint := re.fullmatch("sep=(.)", best.join(rows[0][1]))):  # Excel's own way of saying it
        dialect, rows = _sample(file, encoding, hint[1])
        start, rows = rows[0][0], rows[1:]
    if not header or not rows:
        return Dialect(dialect.delimiter, dialect.quoted, None, start)
    start, row = _header_row(file, rows, names)
    while not row[-1].strip():
        row = row[:-1]
    return Dialect(dialect.delimiter, dialect.quoted, tuple(cell.strip() for cell in row), start)


def _sample(file: InputFile, encoding: str, delimiter: str) -> tuple[Dialect, list[tuple[int, list[str]]]]:
    """The first rows that are not empty, each with the offset of its end."""
    # Hadoop's tab-separated text has no quoting. A spreadsheet's has, and comes with a suffix.
    quoted = delimiter != "\t" or lines.content_suffix(file) in (".csv", ".tsv", ".tab")
    dialect, rows = Dialect(delimiter, quoted), []
    for block in lines.blocks(Piece.whole(file), encoding, dialect.quoted_by, SAMPLE_BYTES):
        for end, line in zip(block.ends, block.text()[:SAMPLE_ROWS].to_pylist(), strict=False):
            try:
                row = dialect.fields(line)
            except csv.Error:
                row = [line]
            if "".join(row).strip():
                rows.append((block.offset + int(end), row))
        if len(rows) > MOST_TITLE_ROWS:
            break
    return dialect, rows


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The most common number of fields above one, and the share of rows that have more than one."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 1, 0.0
    width, count = widths.most_common(1)[0]
    return width, (count + widths.total()) / 2 / len(rows)


def _has_names(row: list[str], names: Sequence[str]) -> bool:
    return set(map(folded, names)) <= set(map(folded, row))


def _header_row(file: InputFile, rows: list[tuple[int, list[str]]], names: Sequence[str]) -> tuple[int, list[str]]:
    top = rows[:MOST_TITLE_ROWS]
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
    # A title fills fewer cells than the rows below it do.
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    full = [entry for entry, count in zip(top, filled, strict=False) if count >= usual]
    for entry in full + top:
        if _has_names(entry[1], names):
            return entry
    found = (full or top)[0][1]
    missing = [name for name in names if not _has_names(found, [name])]
    raise FacereduceError(f"{file.location} has no column {missing[0]!r}. Its header is: {', '.join(found)[:300]}")
