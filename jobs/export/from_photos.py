"""What the exports share that need the photos themselves."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from facereduce import BadRecord
from facereduce.jobs.results.face_rows import FaceJob, FaceRows, row_schema
from facereduce.jobs.results.fetch import Original, fetch
from facereduce.models.core.errors import BadPhoto
from facereduce.toolkit import Sources, list_inputs

Row = dict[str, Any]
SCHEMA = pa.schema({"image_id": pa.string(), "face": pa.int32(), "name": pa.string(), "box": pa.list_(pa.float64())})


class ExportsNamedFaces(FaceJob):
    """Its rows say which faces it has exported."""

    input_format = FaceRows()
    writes_files = True

    def __init__(self, results: Sources) -> None:
        self.results = list_inputs(results, self.input_format)
        self.written = max((file.modified for file in self.results), default=None)

    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        """`named` holds the photo's named faces by their places."""
        raise NotImplementedError

    def named_in(self, row: Row) -> dict[int, Row]:
        return {place: face for place, face in enumerate(row["faces"]) if face["name"]}

    def take_back(self, row: Row, named: dict[int, Row]) -> None:
        """Runs for every photo that was read, also one that has no named face or is not there."""

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return pa.Table.from_pylist(list(self._exported(self.rows_of(batch))), SCHEMA)

    def rows_of(self, batch: pa.Table) -> list[Row]:
        column = self.faces_of(batch).as_column(len(batch), row_schema(embeddings=False))
        return batch.set_column(batch.schema.get_field_index("faces"), "faces", column).to_pylist()

    def _exported(self, rows: list[Row]) -> Iterator[Row]:
        named = list(map(self.named_in, rows))
        wanted = [number for number, faces in enumerate(named) if faces]
        for row, faces in zip(rows, named, strict=True):
            if not row["error"]:
                self.take_back(row, faces)
        for at, photo in fetch([Original.of(rows[number], self.written) for number in wanted]):
            row, faces = rows[wanted[at]], named[wanted[at]]
            try:
                if isinstance(photo, BadPhoto):
                    raise photo
                self.export(row, faces, photo)
            except (BadPhoto, BadRecord) as error:
                self.reject(row["image_id"], str(error), row["source"])
                self.try_again_later()  # once the disk is mounted, or the sidecar mended
            else:
                yield from (face | {"image_id": row["image_id"], "face": place} for place, face in faces.items())

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.other_fields("written", "forgotten", "results")
