"""Files that hold many records and are known by their first bytes: SequenceFiles, Parquet, tar and zip."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import Damaged
from facereduce.cluster.formats.format import BATCH_BYTES, InputFile, Piece, batched
from facereduce.cluster.formats.hadoop import sequencefile
from facereduce.cluster.formats.hadoop.writables import TEXT
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines
from facereduce.cluster.storage.remote import is_storage_failure

MOST_TAR_PIECES = 16  # each has to walk the headers before it
LEAST_REMOTE_TAR_PIECE = 256 << 20  # and on a store, to fetch most of what lies between them
MOST_ZIP_PIECES = 256  # each has to read the list of all its files
SAMPLE_RECORDS = 8
_TAR_SUFFIXES = ".tar", ".tgz", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"


class Kind(Enum):
    SEQUENCE = auto()
    PARQUET = auto()
    TAR = auto()
    ZIP = auto()
    OTHER = auto()


def kind_of(file: InputFile, head: bytes) -> Kind:
    """The suffix counts too, so that a shard with a ruined start is reported and not passed over."""
    name = (file.real or file.name).lower()
    if sequencefile.is_sequence_file(head) or name.endswith(".seq"):
        return Kind.SEQUENCE
    if head.startswith(b"PAR1\x15") or name.endswith(".parquet"):
        return Kind.PARQUET
    if head.startswith((b"ustar\0", b"ustar  \0"), 257) or name.endswith(_TAR_SUFFIXES):
        return Kind.TAR
    if name.endswith(".zip") or (head.startswith(b"PK\3\4") and not file.location.suffix):  # a .docx is a zip too
        return Kind.ZIP
    return Kind.OTHER


def sniff(file: InputFile) -> Kind:
    return kind_of(file, file.head())


def container_cuts(piece: Piece, wanted: list[int]) -> list[int] | None:
    """None if the file is no container."""
    head = piece.file.head()
    kind = kind_of(piece.file, head)
    if lines.compression_of(head):
        return []
    if kind is Kind.TAR:
        most = (
            min(MOST_TAR_PIECES, piece.file.size // LEAST_REMOTE_TAR_PIECE) if piece.file.base.root else MOST_TAR_PIECES
        )
        return wanted[:: len(wanted) // most + 1] if most else []
    if kind is Kind.ZIP:
        return wanted[:: len(wanted) // MOST_ZIP_PIECES + 1]
    return None if kind is Kind.OTHER else wanted


@contextmanager
def open_sequence_file(piece: Piece, tally: Tally) -> Iterator[sequencefile.Reader | None]:
    """None if its header is damaged, which the first piece reports."""
    with piece.file.open() as stream:
        try:
            reader = sequencefile.Reader(stream, piece.file.size)
        except Damaged as damage:
            reader = None
            if piece.start == 0:
                tally.report_damage(0, str(damage))
        yield reader


def first_values(reader: sequencefile.Reader, file: InputFile) -> list[Any]:
    """By which every piece of the file can judge what it holds, and come to the same answer."""
    return [value for _, value in islice(reader.records(0, file.size, lambda *_: None), SAMPLE_RECORDS)]


def sequence_tables(piece: Piece, tally: Tally, encoding: str = "utf-8") -> Iterator[pa.Table]:
    """`key` and `value`, typed as the file's Writables. `Text` that holds photos is bytes."""
    with open_sequence_file(piece, tally) as reader:
        if not reader:
            return
        header = reader.header
        is_text = header.value is TEXT
        if is_text and encoding == "utf-8":
            is_text = not any(map(_is_raw_photo, first_values(reader, piece.file)))

        def decoded() -> Iterator[tuple[Any, Any]]:
            for key, value in reader.records(piece.start, piece.end, tally.report_damage):
                key = key.decode(errors="replace") if header.key is TEXT else key  # as Hadoop shows it
                try:
                    yield key, value.decode(encoding) if is_text else value
                except UnicodeError as error:
                    raise lines.not_decodable(piece.file, encoding, f"in record {key!r}, {error}") from None

        value_type = pa.binary() if header.value is TEXT and not is_text else header.value.arrow_type
        yield from batched(decoded(), pa.schema({"key": header.key.arrow_type, "value": value_type}))


def _is_raw_photo(value: bytes) -> bool:
    """Text may begin with GIF89a too."""
    return is_photo("", value) and "\ufffd" in value[:4096].decode(errors="replace")[:-1]


def open_parquet(source: BinaryIO, buffer_size: int = 0) -> pq.ParquetFile:
    """Read it without threads. One of Arrow's might free the Python file while Python exits, which aborts it."""
    return pq.ParquetFile(source, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)


def parquet_tables(piece: Piece, tally: Tally, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """The row groups that start in the piece."""
    offset = 0
    with piece.file.open() as stream:
        try:
            parquet = open_parquet(stream, buffer_size=1 << 20)
            for number in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                if group.num_rows and piece.start <= (offset := group.column(0).data_page_offset) < piece.end:
                    rows = min(65_536, BATCH_BYTES * group.num_rows // max(1, group.total_byte_size) + 1)
                    for batch in parquet.iter_batches(rows, [number], columns, use_threads=False):
                        yield pa.Table.from_batches([batch])
        except (pa.ArrowInvalid, OSError) as error:
            if is_storage_failure(error):
                raise
            if offset or piece.start == 0:
                tally.report_damage(offset, str(error))
