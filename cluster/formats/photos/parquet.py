"""Photos in Parquet: Hugging Face's struct of `bytes` and `path`, or a column of bytes, as img2dataset writes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import BadRecord
from facereduce.cluster.core.version import ABOUT
from facereduce.cluster.formats.containers import open_parquet
from facereduce.cluster.formats.format import BATCH_BYTES, InputFile, Piece
from facereduce.cluster.formats.hadoop.sequencefile import MAX_BYTES
from facereduce.cluster.formats.photos.kinds import TOO_LARGE, is_photo
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import to_text
from facereduce.cluster.storage.remote import is_storage_failure

IMAGE_COLUMNS = ("image", "img", "photo", "jpg", "jpeg", "png", "webp")
ID_COLUMNS = ("key", "image_id", "id", "__key__", "path", "file_name", "filename")
SAMPLE_ROWS = 16
MOST_PIECES_OF_A_GROUP = 16  # each has to read the rows before it
PhotoCell = tuple[str, str, bytes | None]  # a column, a key and a photo


class Layout(NamedTuple):
    images: list[str]
    id: str | None

    @property
    def columns(self) -> list[str]:
        return [*self.images, *filter(None, [self.id])]


def table_photos(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
    with piece.file.open() as stream:
        parquet, layout = _opened(stream)
        if not layout.images:
            tally.skip(piece.file.id, "it is a table about photos, and holds none")
            return
        try:
            for number, row in _rows(parquet, piece, layout.columns):
                for column, key, data in photos_in_row(row, layout, piece.file, number):
                    if data is None:
                        tally.reject_unread(key, f"the row holds no bytes in its column {column}")
                    elif len(data) > MAX_BYTES:
                        tally.reject_unread(key, TOO_LARGE)
                    else:
                        yield key, data
        except (pa.ArrowInvalid, OSError) as error:
            if is_storage_failure(error):
                raise
            tally.report_damage(piece.start, str(error))


def photos_in_row(row: dict[str, Any], layout: Layout, file: InputFile, number: int) -> list[PhotoCell]:
    """Empty cells are ignored if the row has a photo. If it has none, it counts as a photo with no bytes."""
    cells = []
    for column in [each for each in layout.images if row[each] is not None] or layout.images[:1]:
        cell = row[column] if isinstance(row[column], dict) else {"bytes": row[column]}
        key = cell.get("path") or to_text(row[layout.id] if layout.id else None) or f"{file.id}/{number}"
        cells.append((column, key if len(layout.images) == 1 else f"{column}/{key}", cell["bytes"]))
    return cells


def table_cuts(file: InputFile, wanted: list[int]) -> list[int]:
    with file.open() as stream:
        parquet, layout = _opened(stream)
        most = MOST_PIECES_OF_A_GROUP * parquet.num_row_groups
        return wanted[:: len(wanted) // most + 1] if layout.images and most else []


def _rows(parquet: pq.ParquetFile, piece: Piece, columns: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """With their numbers. A piece owns the same share of the file's rows as of its bytes."""
    count = parquet.metadata.num_rows
    wanted, first = range(count * piece.start // piece.file.size, count * piece.end // piece.file.size), 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        if max(first, wanted.start) < min(first + group.num_rows, wanted.stop):
            at = first
            for batch in batches_in_group(parquet, number, columns):
                start, stop = max(at, wanted.start), min(at + len(batch), wanted.stop)
                if start < stop:
                    yield from enumerate(batch.slice(start - at, stop - start).to_pylist(), start)
                if (at := at + len(batch)) >= wanted.stop:
                    return
        first += group.num_rows


def batches_in_group(
    parquet: pq.ParquetFile, number: int, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    group = parquet.metadata.row_group(number)
    at_once = math.ceil(BATCH_BYTES * group.num_rows / max(BATCH_BYTES, group.total_byte_size))
    return parquet.iter_batches(min(max(at_once, 1), 256), [number], columns, use_threads=False)


def layout_of(parquet: pq.ParquetFile) -> Layout:
    images = [field.name for field in parquet.schema_arrow if _holds_images(parquet, field)]
    return Layout(images, next((name for name in ID_COLUMNS if name in parquet.schema_arrow.names), None))


def _opened(stream: Any) -> tuple[pq.ParquetFile, Layout]:
    """`BadRecord` if the file cannot be used. It has no image columns if it is known not to be meant to."""
    try:
        parquet = open_parquet(stream, buffer_size=1 << 20)
        schema, layout = parquet.schema_arrow, layout_of(parquet)
    except (pa.ArrowInvalid, OSError) as error:
        if is_storage_failure(error):
            raise
        raise BadRecord(f"it is not a whole Parquet file: {error}") from None
    is_index_of_tar = {"url", "key", "status"} <= set(schema.names)  # img2dataset writes one beside each
    if not layout.images and not is_index_of_tar and ABOUT not in (schema.metadata or {}):
        raise BadRecord(f"it has no column of photos. Its columns are: {', '.join(schema.names)}")
    return parquet, layout


def _holds_images(parquet: pq.ParquetFile, field: pa.Field) -> bool:
    is_struct = pa.types.is_struct(field.type) and "bytes" in field.type.names
    if (field.type.field("bytes").type if is_struct else field.type) not in (pa.binary(), pa.large_binary()):
        return False
    if field.name.lower() in IMAGE_COLUMNS and not is_struct:
        return True
    if not (sample := next(parquet.iter_batches(SAMPLE_ROWS, columns=[field.name], use_threads=False), None)):
        return field.name.lower() in IMAGE_COLUMNS
    if sample[0].null_count == len(sample):  # as for a second picture that few rows have
        return is_struct and field.name.lower().startswith(IMAGE_COLUMNS)
    # Hugging Face stores sound in the same struct, and sometimes only paths.
    cells = (cell["bytes"] if is_struct and cell else cell for cell in sample[0].to_pylist())
    return any(is_photo("", cell or b"") for cell in cells)
