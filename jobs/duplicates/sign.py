"""A digest of each photo's bytes and, to find near copies, its thumbnail."""

import numpy as np
import pyarrow as pa

from facereduce import Photos
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images import thumbnail_match
from facereduce.toolkit import ExtendedJob, Rejection, photo_digest

TEXTS = dict.fromkeys(["image_id", "source", "error"], pa.string())
NUMBERS = dict.fromkeys(["width", "height", "bytes"], pa.int64())
SIGNED = pa.schema(TEXTS | NUMBERS | {"digest": pa.string(), "thumbnail": pa.list_(pa.uint8())})


class SignPhotos(ExtendedJob):
    input_format = Photos()
    one_row_per_record = True

    def __init__(self, near: bool) -> None:
        self.near = near

    def map_batch(self, batch: pa.Table) -> pa.Table:
        rows = []
        for image_id, data, source in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            row = {"image_id": image_id, "source": source, "bytes": len(data), "digest": photo_digest(data)}
            try:
                if self.near:
                    thumbnail, (row["width"], row["height"]) = thumbnail_match.thumbnail(data)
                    row["thumbnail"] = np.frombuffer(thumbnail, np.uint8) if thumbnail else None
                rows.append(row)
            except BadPhoto as error:
                self.reject(image_id, str(error), source)
        return pa.Table.from_pylist(rows, SIGNED)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        """A photo that cannot be read is nobody's copy."""
        rows = [
            {"image_id": key, "source": source, "error": reason, "digest": photo_digest(f"{source}\0{key}".encode())}
            for key, source, reason, _ in rejections
        ]
        return pa.Table.from_pylist(rows, SIGNED)
