"""A SequenceFile of photos, with its classes, codec, metadata, keys and base64."""

import base64
from collections.abc import Callable
from typing import BinaryIO

from facereduce.cluster.formats import containers
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.hadoop.sequencefile import Writer
from facereduce.cluster.formats.photos.shards import key_as_text, shard_unwrapper
from facereduce.cluster.formats.tally import Tally

EditPhoto = Callable[[str, bytes], bytes | None]  # from a key and a photo to the photo to write, if any


def rewrite_shard(file: InputFile, target: BinaryIO, edit: EditPhoto, tally: Tally) -> None:
    """Damage is reported, and what is whole is written."""
    with containers.open_sequence_file(Piece.whole(file), tally) as reader:
        if not reader:
            return
        header, unwrap = reader.header, shard_unwrapper(file)
        writer = Writer(
            target, header.key, header.value, header.codec, header.in_blocks, header.metadata, header.marker
        )
        for key, value in reader.records(0, file.size, tally.report_damage):
            if (edited := edit(key_as_text(key, header), photo := unwrap(value))) is photo:
                writer.append(key, value)
            elif edited is not None:
                writer.append(key, edited if photo == value else base64.b64encode(edited))
        writer.flush()
