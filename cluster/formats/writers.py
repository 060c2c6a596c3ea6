"""Tables to files. A writer takes a stream, the schema and the tables, which all have that schema."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.version import ABOUT, FORMAT_VERSION
from facereduce.cluster.formats.hadoop import sequencefile, writables
from facereduce.cluster.formats.hadoop.codecs import CODECS
from facereduce.cluster.formats.hadoop.writables import TEXT
from facereduce.cluster.formats.strings import contents_of
from facereduce.cluster.formats.text.rows import Rows, text_columns
from facereduce.cluster.formats.values import is_tagged, pairs_of, rows_of, to_json, to_text
from facereduce.cluster.storage.location import Location

Writer = Callable[[BinaryIO, pa.Schema, Iterable[pa.Table]], None]
# What a spreadsheet would run. Signed numbers and telephone numbers cannot call anything, and stay as typed.
_FORMULA = r"^(\s*(=|[-+@].*[^-+\d\s.,()/eE%])|[\t\r])"


@dataclass(frozen=True)
class Parquet:
    row_group_bytes: int = 4 << 20
    suffix = ".parquet"

    def __call__(self, stream: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": False}
        with pq.ParquetWriter(stream, schema, write_statistics=schema.names[:1], **options) as writer:
            for table in tables:
                writer.write_table(table, self.row_group_bytes * len(table) // max(1, table.nbytes) + 1)


@dataclass(frozen=True)
class SequenceFile:
    """Columns without a Writable, and rows of more than two columns, are written as JSON in `Text`."""

    codec: str | None = None
    in_blocks: bool = True
    suffix = ".seq"

    def __post_init__(self) -> None:
        if self.codec not in (None, *CODECS):
            raise FacereduceError(f"--codec must be one of {', '.join(CODECS)}, not {self.codec!r}")

    def __call__(self, stream: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        def writable(field: pa.Field) -> writables.Writable:
            return TEXT if is_tagged(field) else writables.by_arrow_type(field.type) or TEXT

        def stored(item: Any, kind: writables.Writable) -> Any:
            return to_text(item).encode() if kind is TEXT else item

        value_field = schema[1] if len(schema) > 1 else pa.field("", pa.null())
        kinds = writable(schema[0]), writable(value_field) if len(schema) <= 2 else TEXT
        codec = CODECS[self.codec] if self.codec else None
        about = (schema.metadata or {}).get(ABOUT, json.dumps({"format": FORMAT_VERSION}).encode())
        writer = sequencefile.Writer(stream, *kinds, codec, self.in_blocks, {ABOUT.decode(): about.decode()})
        for table in tables:
            for key, value in pairs_of(table):
                writer.append(stored(key, kinds[0]), stored(value, kinds[1]))
        writer.flush()


def write_json_lines(stream: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    for table in tables:
        lines = table[0].to_pylist() if schema.names == [Rows.JSON_LINE] else map(to_json, rows_of(table))
        stream.write("".join(line + "\n" for line in lines).encode(errors="backslashreplace"))


def write_text(stream: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Hadoop's text form: tabs between the cells, no header and no escaping."""
    for table in tables:
        if _is_raw_rows(schema):
            _write_lines(stream, pc.binary_join(table[0], "\t"))
            continue
        *cells, last = _cells(table)
        # The key stands alone where there is no value. In wider rows an empty cell keeps its place.
        handling = "skip" if len(cells) == 1 else "replace"
        cells = [cell.fill_null("") for cell in cells]
        _write_lines(stream, pc.binary_join_element_wise(*cells, last, "\t", null_handling=handling))


def write_delimited(delimiter: str, stream: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    def escaped(cells: pa.Array) -> pa.Array:
        cells = cells.fill_null("")
        formula = pc.match_substring_regex(cells, f"(?s){_FORMULA}")
        cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        # A spreadsheet may split at semicolons, whatever the suffix says.
        return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{delimiter}]|;\\s*[-+=@]'), quoted, cells)

    def write(rows: pa.Array) -> None:
        _write_lines(stream, pc.if_else(pc.equal(rows, ""), '""', rows))  # a blank line would be no row

    if not _is_raw_rows(schema):
        write(pa.array([delimiter.join(escaped(pa.array(schema.names)).to_pylist())]))
    for table in tables:
        if _is_raw_rows(schema):
            rows = table[0].combine_chunks()
            offsets = pc.subtract(rows.offsets, rows.offsets[0])
            write(pc.binary_join(pa.ListArray.from_arrays(offsets, escaped(rows.flatten())), delimiter))
        else:
            write(pc.binary_join_element_wise(*map(escaped, _cells(table)), delimiter))


def _is_raw_rows(schema: pa.Schema) -> bool:
    """This one column stands for rows that have no header."""
    return schema.names == [Rows.FIELDS] and schema.types == [pa.list_(pa.string())]


def _cells(table: pa.Table) -> list[pa.Array]:
    schema = pa.schema(f.with_type(pa.string()) if pa.types.is_integer(f.type) else f for f in table.schema)
    return text_columns(table.cast(schema))


def _write_lines(stream: BinaryIO, rows: pa.Array | pa.ChunkedArray) -> None:
    rows = pc.binary_join_element_wise(rows, "", "\n")
    for chunk in rows.chunks if isinstance(rows, pa.ChunkedArray) else [rows]:
        stream.write(contents_of(chunk))


BY_SUFFIX: dict[str, Writer] = {
    ".parquet": Parquet(),
    ".seq": SequenceFile(),
    ".jsonl": write_json_lines,
    ".txt": write_text,
    ".csv": partial(write_delimited, ","),
    ".tsv": partial(write_delimited, "\t"),
}
TEXT_SUFFIXES = ".jsonl", ".txt", ".csv", ".tsv"


def asks_for_one_file(output: Location) -> bool:
    return output.suffix in BY_SUFFIX
