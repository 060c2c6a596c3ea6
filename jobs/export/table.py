"""One row for each face."""

import numpy as np
import pyarrow as pa

from facereduce.jobs.results.face_rows import FaceJob, FaceRows
from facereduce.toolkit import Output

SCHEMA = pa.schema(
    {"image_id": pa.string(), "face": pa.int32(), "name": pa.string()}
    | dict.fromkeys(["similarity", "x1", "y1", "x2", "y2", "score"], pa.float64())
    | {"width": pa.int32(), "height": pa.int32(), "taken": pa.string(), "source": pa.string()}
)


class ExportFaces(FaceJob):
    input_format = FaceRows()
    output_settings = Output(schema=SCHEMA)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        faces = self.faces_of(batch)
        columns = {name: batch[name].take(faces.photo) for name in batch.column_names if name in SCHEMA.names}
        columns |= faces.columns | dict(zip(("x1", "y1", "x2", "y2"), faces.boxes.T, strict=True))
        columns["face"] = faces.places.astype(np.int32)
        return pa.table([columns.get(name, pa.nulls(len(faces.photo))) for name in SCHEMA.names], schema=SCHEMA)
