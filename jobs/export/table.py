"""One row for each face."""

from typing import Any

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError, run
from facereduce.jobs.results.face_rows import FaceJob, FaceRows
from facereduce.toolkit import Location, Output, Sources, StoredOutput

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


def export_faces(results: Sources, output: str, **options: Any) -> None:
    """People work in such a table, so not even `overwrite` replaces one that was edited."""
    if (earlier := StoredOutput.at(Location.parse(output))) and (edited := earlier.edited_file()):
        raise FacereduceError(f"{edited} has been edited, and is left as it is. Move it away, or use another name.")
    run(ExportFaces(), results, output, **options)
