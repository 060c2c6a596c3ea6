"""Photos to SequenceFile shards of (Text id, BytesWritable bytes)."""

from typing import Any

import pyarrow as pa

from facereduce import Photos
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.toolkit import ExtendedJob, Format, SequenceFile


class Pack(ExtendedJob):
    uses_source = False

    def __init__(
        self,
        codec: str | None = None,
        in_blocks: bool = True,
        shard_bytes: int = 128 << 20,
        photos: Format | None = None,
    ) -> None:
        self.input_format = photos or Photos()
        self.part_format = SequenceFile(codec, in_blocks)
        self.split_bytes = (min(shard_bytes, 16 << 20), shard_bytes)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch.select(["key", "value"])

    def fingerprint_fields(self) -> dict[str, Any]:
        """Which copies are skipped is no part of it: the engine does the difference."""
        skips_copies = type(self.input_format) is WithoutCopies
        return super().fingerprint_fields() | ({"input_format": Photos()} if skips_copies else {})

    def empty_schema(self) -> pa.Schema:
        return pa.schema({"key": pa.string(), "value": pa.binary()})
