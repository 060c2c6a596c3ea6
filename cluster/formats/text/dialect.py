"""Works out, from the start of a delimited file, how it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from facereduce.cluster.core.errors import FacereduceError, NeedsOption
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.text import lines

SAMPLE_BYTES = 1 << 18
SAMPLE_ROWS = 500
MOST_TITLE_ROWS = 20
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")
DELIMITERS = "\t,;|"

csv.field_size_limit(lines.MAX_LINE_BYTES)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    spaced: bool = False  # a space follows every delimiter, and is no part of the value
    header: tuple[str, ...] | None = None
    data_start: int = 0  # lines before this offset are the title and the header

    @property
    def quoted_by(self) -> str:
        return self.delimiter + " " * self.spaced if self.quoted else ""

    @property
    def columns(self) -> list[str]:
        """The header, with a number after each name that is empty or repeated."""
        header = self.header or ()
        return [name if name and name not in header[:at] else f"{name}_{at + 1}" for at, name in enumerate(header)]

    def fields(self, line: str) -> list[str]:
        """Raises `csv.Error` for a quote that is not closed. With tabs, such a quote is just text."""
        if self.spaced or (self.quoted and '"' in line):
            try:
                return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=self.spaced, strict=True))
            except csv.Error:
                if self.delimiter != "\t":
                    raise
        return line.split(self.delimiter)


class _Sample(NamedTuple):
    """The first rows that are not empty, as one dialect reads them."""

    dialect: Dialect
    rows: list[list[str]]
    ends: list[int]  # each row's offset

    def regularity(self) -> float:
        """1 if all rows have the same number of fields, and 0 if none has more than one."""
        widths = Counter(len(row) for row in self.rows if len(row) > 1)
        return (max(widths.values()) + widths.total()) / 2 / len(self.rows) if widths else 0


def comparable_name(name: str) -> str:
    """Header names match whatever their case, Unicode form and spacing."""
    return re.sub(r"[\s_]+", " ", normalize("NFKC", name).casefold()).strip()


@lru_cache(64)
def sniff(file: InputFile, encoding: str, delimiter: str | None, header: bool, names: Sequence[str]) -> Dialect:
    """`names` are columns that the header must have, which tells it from a title above it."""
    samples = {each: _sample(file, encoding, each, header) for each in delimiter or DELIMITERS}
    first_line = next((each.join(sample.rows[0]) for each, sample in samples.items() if sample.rows), "")
    start = 0
    if hint := re.fullmatch("sep=([!-~\t])", first_line):  # Excel's own way of saying it
        dialect, rows, ends = _sample(file, encoding, hint[1], header)
        start, rows, ends = ends[0], rows[1:], ends[1:]
    else:
        dialect, rows, ends = samples[delimiter or _likeliest(file, samples, header, names)]
    if not header or not rows:
        return replace(dialect, data_start=start)
    number = _header_row(file, rows, names)
    cells = [cell.strip() for cell in rows[number]]
    below = rows[number + 1 :]
    # An empty cell at the end is a stray delimiter, unless it is above a column of values.
    while not cells[-1] and 2 * sum(bool("".join(row[len(cells) - 1 :]).strip()) for row in below) <= len(below):
        cells.pop()
    return replace(dialect, header=tuple(cells), data_start=ends[number])


def _sample(file: InputFile, encoding: str, delimiter: str, header: bool) -> _Sample:
    def first_lines(quoted_by: str) -> list[tuple[int, str]]:
        found: list[tuple[int, str]] = []
        for block in lines.blocks(Piece.whole(file), encoding, quoted_by, SAMPLE_BYTES):
            texts = zip((block.ends + block.offset).tolist(), block.text().to_pylist(), strict=True)
            found += [(end, text) for end, text in texts if text.strip(f' \t"{delimiter}')]
            if len(found) > MOST_TITLE_ROWS:
                break
        return found[:SAMPLE_ROWS]

    dialect, found = Dialect(delimiter, quoted=True), first_lines(delimiter)
    if delimiter == "\t":
        # Hadoop's text has no quoting. A spreadsheet's has a suffix, a header, or quotes around everything.
        is_table = header or file.content_suffix in (".csv", ".tsv", ".tab")
        if not (is_table or all(text[0] == text[-1] == '"' and '"\t"' in text for _, text in found)):
            dialect, found = Dialect(delimiter, quoted=False), first_lines("")
    else:
        bare = "\n".join(re.sub('"[^"]*"', '"', text) for _, text in found)
        if f"{delimiter} " in bare and not re.search(f'{re.escape(delimiter)}[^ "\n]', bare):
            dialect = Dialect(delimiter, quoted=True, spaced=True)
            found = first_lines(dialect.quoted_by)

    def fields(text: str) -> list[str]:
        try:
            return dialect.fields(text)
        except csv.Error:
            return [text]

    rows = [(end, row) for end, text in found if "".join(row := fields(text)).strip()]
    return _Sample(dialect, [row for _, row in rows], [end for end, _ in rows])


def _likeliest(file: InputFile, samples: dict[str, _Sample], header: bool, names: Sequence[str]) -> str:
    usual = "," if file.content_suffix == ".csv" else "\t"
    scores = {each: sample.regularity() for each, sample in samples.items()}
    if names:
        named = [
            each
            for each, sample in samples.items()
            if any(_has_names(row, names) for row in sample.rows[:MOST_TITLE_ROWS])
        ]
        if len(named) == 1:
            return named[0]
    if usual == "\t" and scores["\t"] >= 0.5:
        return "\t"
    # A header has no stray delimiters, so with one even a small lead decides.
    close = [each for each, score in scores.items() if score >= max(0.4, max(scores.values()) - (0 if header else 0.1))]
    cells = (cell for row in samples[";"].rows for cell in row)
    if ";" in close and "," in close and not any(re.search(r"(?<!\d),|,(?!\d)", cell) for cell in cells):
        close.remove(",")  # decimal commas
    if len(close) > 1 and "\t" not in close:
        raise NeedsOption(
            f"{file.location} could be split at {close[0]!r} or at {close[1]!r}.",
            "--delimiter",
            "Choose with --delimiter.",
            "Save it with quotes around its cells, or in a job of your own give `Rows` a `delimiter`.",
        )
    return close[0] if close else usual


def _has_names(row: list[str], names: Sequence[str]) -> bool:
    return set(map(comparable_name, names)) <= set(map(comparable_name, row))


def _header_row(file: InputFile, rows: list[list[str]], names: Sequence[str]) -> int:
    top = list(range(min(len(rows), MOST_TITLE_ROWS)))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # A title fills fewer cells than the rows below it do.
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    # A header may leave a cell or two empty too, as pandas does above its index.
    full = [number for number in top if filled[number] >= usual or filled[number] > max(1, usual * 0.6)]
    if not names and full and full[0] and _is_header_with_empty_cells(file, rows[full[0] - 1 :]):
        return full[0] - 1
    for number in full + top:
        if _has_names(rows[number], names):
            return number
    found = rows[(full or top)[0]]
    missing = [name for name in names if not _has_names(found, [name])]
    raise FacereduceError(f"{file.location} has no column {missing[0]!r}. Its header is: {', '.join(found)[:300]}")


def _is_header_with_empty_cells(file: InputFile, rows: list[list[str]]) -> bool:
    """Or else the first of these rows is a title, and the second, which is full, is the header."""
    sparse, full, *below = ([cell.strip() for cell in row] for row in rows)
    if len(sparse) < len(full):  # a spreadsheet pads a header to the table's width, though it pads a title too
        return False
    numeric_columns = [
        at
        for at in range(len(full))
        if below and all(at < len(row) and _NUMBER_OR_DATE.fullmatch(row[at]) for row in below)
    ]
    is_data = any(_NUMBER_OR_DATE.fullmatch(full[at]) for at in numeric_columns or range(len(full)))
    has_several_names = sum(map(bool, sparse)) > 1
    if is_data and has_several_names:
        return True
    if not is_data and (numeric_columns or not has_several_names):
        return False
    raise FacereduceError(
        f"{file.location} could have either of two rows for its header: {','.join(sparse)[:100]!r} or "
        f"{','.join(full)[:100]!r}. Fill in the header's empty cells or delete the title, or ask for a column by name."
    )
