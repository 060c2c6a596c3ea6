"""Photos to SequenceFile shards of (Text id, BytesWritable bytes)."""

import pyarrow as pa

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats.base import Format
from facereduce.cluster.formats.codecs import CODECS
from facereduce.cluster.formats.photos import Photos
from facereduce.cluster.formats.writers import SequenceFile
from facereduce.cluster.job import Job


class Pack(Job):
    def __init__(
        self,
        codec: str | None = None,
        in_blocks: bool = True,
        shard_bytes: int = 128 << 20,
        photos: Format | None = None,
    ) -> None:
        if codec not in (None, *CODECS):
            raise FacereduceError(f"--codec must be one of {', '.join(CODECS)}, not {codec!r}")
        self.input_format = photos or Photos()
        self.part_format = SequenceFile(codec, in_blocks)
        self.split_bytes = (min(shard_bytes, 16 << 20), shard_bytes)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch.select(["key", "value"])

    def empty_schema(self) -> pa.Schema:
        return pa.schema({"key": pa.string(), "value": pa.binary()})
