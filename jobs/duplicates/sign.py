"""A digest of each photo's bytes and, to find near copies, its thumbnail."""

import numpy as np
import pyarrow as pa

from facereduce import Photos
from facereduce.jobs.results.sidecars import ReadsSidecars
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images import thumbnail_match
from facereduce.models.images.orientation import split_orientation
from facereduce.toolkit import Rejection, photo_digest

TEXTS = dict.fromkeys(["image_id", "source", "error"], pa.string())
NUMBERS = dict.fromkeys(["width", "height", "bytes"], pa.int64())
SIGNED = pa.schema(
    TEXTS | NUMBERS | {"digest": pa.string(), "sidecars": pa.string(), "thumbnail": pa.list_(pa.uint8())}
)


class SignPhotos(ReadsSidecars):
    input_format = Photos()
    scan_columns = *NUMBERS, "thumbnail"
    rows_hold_scans = True

    def __init__(self, near: bool) -> None:
        self.near = near

    def scan_batch(self, batch: pa.Table) -> pa.Table:
        rows = []
        for digest, data in zip(batch["key"].to_pylist(), batch["value"].to_pylist(), strict=True):
            row = {"digest": digest, "bytes": len(split_orientation(data)[0])}
            try:
                if self.near:
                    thumbnail, (row["width"], row["height"]) = thumbnail_match.thumbnail(data)
                    row["thumbnail"] = np.frombuffer(thumbnail, np.uint8) if thumbnail else None
                rows.append(row)
            except BadPhoto as error:
                self.reject(digest, str(error))
        return pa.Table.from_pylist(rows, SIGNED).select(["digest", *self.scan_columns])

    def map_batch(self, batch: pa.Table) -> pa.Table:
        rows = batch.rename_columns({"key": "image_id"}).append_column("error", pa.nulls(len(batch), pa.string()))
        return pa.table(rows.select(SIGNED.names).columns, schema=SIGNED)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        """A photo that cannot be read is nobody's copy."""
        rows = [
            {"image_id": key, "source": path, "error": reason, "digest": photo_digest(f"{path}\0{key}".encode())}
            for key, path, reason, _ in rejections
        ]
        return pa.Table.from_pylist(rows, SIGNED)
