"""Parquet, with its columns, types, metadata and codecs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.containers import open_parquet
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.photos.embedded import BASE64_STARTS, has_picture_inside
from facereduce.cluster.formats.photos.parquet import Layout, PhotoCell, batches_in_group, layout_of, photos_in_row
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.storage.remote import is_storage_failure

MOST_GROUP_BYTES = 64 << 20  # since a row group is held until it is written
EditRows = Callable[[pa.Table, list[list[PhotoCell]]], pa.Table]  # it also gets each row's photos


def rewrite_table(file: InputFile, target: BinaryIO, edit: EditRows, tally: Tally) -> None:
    """Damage is reported, and the rows before it are written."""
    with file.open() as stream:
        parquet = open_parquet(stream, buffer_size=1 << 20)
        layout = layout_of(parquet)
        with pq.ParquetWriter(target, parquet.schema_arrow, **_options_of(parquet)) as writer:
            writer.add_key_value_metadata(_own_metadata(parquet))
            try:
                for tables in _edited_groups(file, parquet, layout, edit):
                    if rows := sum(map(len, tables)):
                        writer.write_table(pa.concat_tables(tables), row_group_size=rows)
            except _Unreadable as error:
                tally.report_damage(0, str(error))


def is_table_without_photos(file: InputFile) -> bool:
    """Whether it is whole, and has no column that `Photos` reads."""
    try:
        with file.open() as stream:
            return not layout_of(open_parquet(stream)).images
    except (pa.ArrowInvalid, OSError) as error:
        if is_storage_failure(error):
            raise
        return False


def rows_that_stay(rows: pa.Table, stays: Sequence[bool]) -> pa.Table:
    """By slices, since Arrow cannot filter every type."""
    edges = np.flatnonzero(np.diff([False, *stays, False])).reshape(-1, 2).tolist()
    return pa.concat_tables([rows[start:stop] for start, stop in edges] or [rows[:0]])


class HiddenPictures(FacereduceError):
    """A table has pictures in a column that `Photos` does not read."""


class _Unreadable(Exception):
    pass


def _edited_groups(
    file: InputFile, parquet: pq.ParquetFile, layout: Layout, edit: EditRows
) -> Iterator[list[pa.Table]]:
    first = 0
    for group in range(parquet.num_row_groups):
        held: list[pa.Table] = []
        for rows in _tables_in_group(parquet, group):
            _refuse_other_pictures(file, rows, layout)
            cells = rows.select(layout.columns).to_pylist() if layout.images else [{}] * len(rows)
            held.append(edit(rows, [photos_in_row(row, layout, file, at) for at, row in enumerate(cells, first)]))
            first += len(rows)
            if sum(each.nbytes for each in held) >= MOST_GROUP_BYTES:
                yield held
                held = []
        yield held


def _tables_in_group(parquet: pq.ParquetFile, group: int) -> Iterator[pa.Table]:
    try:
        yield from (pa.Table.from_batches([batch], parquet.schema_arrow) for batch in batches_in_group(parquet, group))
    except (pa.ArrowInvalid, OSError) as error:
        if is_storage_failure(error):
            raise
        raise _Unreadable(str(error)) from None


def _refuse_other_pictures(file: InputFile, rows: pa.Table, layout: Layout) -> None:
    for name in (name for name in rows.column_names if name not in layout.images):
        if any(map(_has_pictures, rows[name].chunks)):
            raise HiddenPictures(
                f"{file.location} has pictures in its column {name} that cannot be looked at. That takes a column of "
                "bytes, or of `bytes` and `path`, with a picture among its first rows."
            )


def _has_pictures(values: pa.Array) -> bool:
    if pa.types.is_dictionary(kind := values.type):
        return _has_pictures(values.dictionary)
    if isinstance(kind, pa.BaseExtensionType):
        return _has_pictures(values.storage)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return any(pc.any(pc.starts_with(values, start)).as_py() for start in BASE64_STARTS)
    return "binary" in str(kind) and any(has_picture_inside(memoryview(each)) for each in values.buffers() if each)


def _options_of(parquet: pq.ParquetFile) -> dict[str, Any]:
    schema, metadata = parquet.schema, parquet.metadata
    chunks = [metadata.row_group(0).column(at) for at in range(len(schema))] if metadata.num_row_groups else []
    codecs = {each.path_in_schema: each.compression.replace("UNCOMPRESSED", "NONE") for each in chunks}
    return {
        "compression": codecs or "snappy",
        "use_dictionary": [each.path_in_schema for each in chunks if each.has_dictionary_page],
        "write_statistics": [each.path_in_schema for each in chunks if each.is_stats_set],
        "write_page_index": any(each.has_offset_index for each in chunks),
        "use_deprecated_int96_timestamps": any(column.physical_type == "INT96" for column in schema),
        "use_compliant_nested_type": False,  # so that a list's items keep their name
    }


def _own_metadata(parquet: pq.ParquetFile) -> dict[bytes, bytes]:
    """What the file has beside its schema's."""
    written = {b"ARROW:schema", *(parquet.schema_arrow.metadata or ())}
    return {key: value for key, value in (parquet.metadata.metadata or {}).items() if key not in written}
