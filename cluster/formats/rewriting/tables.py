"""Parquet, with its columns, types, metadata and codecs."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.containers import open_parquet
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.photos.kinds import is_photo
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


def is_table_without_bytes(file: InputFile) -> bool:
    """Whether it is whole, and has no column that could hold a picture."""
    try:
        with file.open() as stream:
            return not any(_binary_leaves(pa.array([], field.type)) for field in open_parquet(stream).schema_arrow)
    except (pa.ArrowInvalid, OSError) as error:
        if is_storage_failure(error):
            raise
        return False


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
    for name in set(rows.column_names) - set(layout.images):
        heads = (pc.binary_slice(leaf.drop_null(), 0, 16) for leaf in _binary_leaves(rows[name].combine_chunks()))
        if any(is_photo("", head) for some in heads for head in some.to_pylist()):
            raise FacereduceError(
                f"{file.location} has pictures in its column {name} that cannot be looked at, as in a list. Give "
                "each picture a column of its own, or leave that column out."
            )


def _binary_leaves(values: pa.Array) -> list[pa.Array]:
    kind = values.type
    if pa.types.is_struct(kind):
        return [leaf for child in values.flatten() for leaf in _binary_leaves(child)]
    if hasattr(values, "values"):  # a list or a map
        return _binary_leaves(values.values)
    return [values] if kind in (pa.binary(), pa.large_binary()) else []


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
