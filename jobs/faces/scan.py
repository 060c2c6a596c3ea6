"""Running the models on photos, once for each content."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from facereduce.jobs.faces.model_job import ModelJob
from facereduce.jobs.results.face_rows import FlatFaces, nested
from facereduce.jobs.results.sidecars import ReadsSidecars
from facereduce.toolkit import Workers

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces, Search


class ScanFaces(ModelJob, ReadsSidecars):
    face_schema: pa.Schema  # has the type of `faces`

    def search(self) -> "Search":
        raise NotImplementedError

    def add_to(self, faces: FlatFaces, found: "Faces", rows: pa.Table) -> None:
        """Whatever else the job keeps of each face, while the models' results are at hand."""

    def prepare_scan(self, workers: Workers) -> None:
        self.choose_device(workers)

    def scan_batch(self, batch: pa.Table) -> pa.Table:
        rows, errors = self.scan(batch)
        for row, reason in sorted(errors.items()):
            self.reject(batch["key"][row].as_py(), reason)
        return rows

    def scan(self, batch: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        """A row for each photo that can be read, and why each other one cannot."""
        found = self.find_faces(batch, search := self.search())
        usable = np.setdiff1d(np.arange(len(batch)), list(found.errors))
        photo, boxes, scores, landmarks = found.found
        numbers = {"box": (boxes, 2), "score": (scores, 5), "landmarks": (landmarks, 2)}
        columns = {name: nested(values.astype(float).round(places)) for name, (values, places) in numbers.items()}
        faces = FlatFaces(np.searchsorted(usable, photo), columns)
        if who := found.identities:
            columns["recognisable"] = pa.array(who.flaws == "")
            if search.gallery:
                faces.name_from(search.gallery, (who.people, who.cosines))
                faces.blank(~who.is_embedded, "similarity")
        widths, heights = found.sizes[usable].astype(np.int32).T
        taken = pa.array([found.taken[number] for number in usable], pa.string())
        rows = pa.table({"digest": batch["key"].take(usable), "width": widths, "height": heights, "taken": taken})
        self.add_to(faces, found, rows)
        return rows.append_column("faces", faces.as_column(len(rows), self.face_schema)), found.errors
