"""Cutting the input short, to try a job on its first records."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import pyarrow as pa

from facereduce.cluster.formats.format import Format, InputFile, Piece
from facereduce.cluster.formats.tally import Tally


def first_files(files: list[InputFile], input_format: Format, limit: int) -> list[InputFile] | None:
    """Those that hold the first records, the last perhaps with a limit of its own. None if that is all the input."""
    left = limit
    for place, file in enumerate(files):
        if left <= 0:
            return files[:place]
        readable, unreadable = _count_past(left, file, input_format)
        if readable > left:
            return [*files[:place], file._replace(limit=left)]
        left -= readable + unreadable
    return None


def _count_past(enough: int, file: InputFile, input_format: Format) -> tuple[int, int]:
    if not file.is_readable():
        return 0, 1
    tally, readable = Tally(), 0
    for batch in input_format.batches([Piece.whole(file)], tally):
        if (readable := readable + len(batch)) > enough:
            break
    return readable, tally.counters["records_in"]


def batches_of(input_format: Format, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
    """As a task reads them: within the files' limits, and with an error for each file that cannot be opened."""
    for left, own in groupby(readable(pieces, tally), lambda piece: piece.file.limit):
        if left is None:
            yield from input_format.batches(own, tally)
            continue
        piece = next(own)
        tally.source = str(piece.file.location)
        # A reader runs ahead, and what it finds wrong may lie past the limit. So it gets a tally that nobody reads.
        for batch in input_format.batches([piece], Tally()):
            yield batch.slice(0, left)
            if (left := left - len(batch)) <= 0:
                break


def readable(pieces: Iterable[Piece], tally: Tally) -> Iterator[Piece]:
    for piece in pieces:
        if not (problem := piece.file.problem):
            try:
                piece = piece.fetched()
            except PermissionError:
                problem, tally.try_again = "permission to read the file is denied", True
        if problem:
            tally.reject_unread(piece.file.id, problem, str(piece.file.location))
        else:
            yield piece
