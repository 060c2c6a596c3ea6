"""Photos to SequenceFile shards of (Text id, BytesWritable bytes)."""

from typing import Any

import pyarrow as pa

from facereduce import Photos
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.toolkit import ExtendedJob, Format, Output, SequenceFile


class Pack(ExtendedJob):
    input_columns = "key", "value"

    def __init__(
        self,
        codec: str | None = None,
        in_blocks: bool = True,
        shard_bytes: int = 128 << 20,
        photos: Format | None = None,
    ) -> None:
        self.input_format = photos or Photos()
        schema = pa.schema({"key": pa.string(), "value": pa.binary()})
        self.output_settings = Output(SequenceFile(codec, in_blocks), schema=schema)
        self.split_bytes = (min(shard_bytes, 16 << 20), shard_bytes)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return batch.select(["key", "value"])

    def fingerprint_fields(self) -> dict[str, Any]:
        """Which copies are skipped is no part of it: the engine does the difference."""
        skips_copies = type(self.input_format) is WithoutCopies
        fields = {"codec": self.output_settings.part_format, "split_bytes": self.split_bytes} | self.other_fields()
        return fields | ({"input_format": Photos()} if skips_copies else {})
