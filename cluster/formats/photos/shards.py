"""Photos in SequenceFiles: as `BytesWritable`, or in `Text`, raw or in base64."""

import base64
import binascii
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from facereduce.cluster.core.errors import BadRecord
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.hadoop.sequencefile import Header
from facereduce.cluster.formats.hadoop.writables import BYTES, TEXT
from facereduce.cluster.formats.photos.kinds import is_photo
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import to_text


def shard_photos(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
    with containers.open_sequence_file(piece, tally) as reader:
        if reader:
            unwrap = bytes if reader.header.value is BYTES else shard_unwrapper(piece.file)
            for key, value in reader.records(piece.start, piece.end, tally.report_damage):
                yield key_as_text(key, reader.header), unwrap(value)


def key_as_text(key: Any, header: Header) -> str:
    is_text = header.key is TEXT  # which Hadoop shows with replacement characters
    return to_text(key.decode(errors="replace" if is_text else "backslashreplace") if type(key) is bytes else key)


def shard_unwrapper(file: InputFile) -> Callable[[Any], bytes]:
    """From a value to its photo, judged by the first records. `BadRecord` if the file holds no photos."""
    with containers.open_sequence_file(Piece.whole(file), Tally()) as reader:
        if not reader or reader.header.value is BYTES or not (values := containers.first_values(reader, file)):
            return bytes
        kind = reader.header.value
    if isinstance(values[0], bytes) and any(is_photo("", value) for value in values):
        return bytes
    if kind is TEXT and any(is_photo("", _from_base64(value)) for value in values):
        return _from_base64
    raise BadRecord(f"it holds no photos that can be read: its values are of class {kind.java_class}")


def _from_base64(text: bytes) -> bytes:
    with suppress(binascii.Error):
        return base64.b64decode(text)
    return text  # which is then listed as no image
