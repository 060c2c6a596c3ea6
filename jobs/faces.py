"""The main job: one row for each photo, with its faces and, given a gallery, their names."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.engine import Engine
from facereduce.cluster.formats.base import Format
from facereduce.cluster.storage import Location
from facereduce.cluster.tally import Rejection
from facereduce.jobs.enrol import EmbedPortraits, Naming
from facereduce.jobs.face_rows import FlatFaces, WritesFaceRows, nested
from facereduce.jobs.model_job import ModelJob, model_errors_are_fatal
from facereduce.models.crops import DIMENSIONS
from facereduce.models.errors import BadPhoto
from facereduce.models.min_face import MinFace
from facereduce.models.weights import find_weights

Path = str | os.PathLike[str]


class Faces(WritesFaceRows, ModelJob):
    one_row_per_record = True

    def __init__(
        self,
        gallery: Path | None = None,
        *,
        weights: Path | None = None,
        device: str = "auto",
        min_face: str | float = 20,
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
        workers_per_gpu: int = 4,
        photos: Format | None = None,
    ) -> None:
        super().__init__(None, device, workers_per_gpu)
        self.naming = Naming(Location.parse(gallery), false_name_rate, threshold) if gallery else None
        with model_errors_are_fatal():
            self.min_face = MinFace.parse(min_face)
            self.weights = find_weights(weights) if gallery or keep_embeddings else None
        self.keep_embeddings = self.private_output = keep_embeddings
        self.input_format = photos or self.input_format

    def prepare_on_driver(self, engine: Engine) -> None:
        super().prepare_on_driver(engine)
        if self.naming and self.weights:
            self.naming = self.naming.enrolled(EmbedPortraits(self.weights, self.device, self.workers_per_gpu), engine)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        keys, sources, usable, results = batch["key"].to_pylist(), batch["source"].to_pylist(), [], []
        for row, result in enumerate(self.find_faces(batch, self.min_face)):
            if isinstance(result, BadPhoto):
                self.reject(keys[row], str(result), sources[row])
            else:
                usable.append(row)
                results.append(result)
        if not results:
            return self.empty_schema().empty_table()

        boxes, scores, landmarks = (
            np.concatenate(each).astype(float) for each in zip(*(r.found for r in results), strict=True)
        )
        photo = np.repeat(np.arange(len(results)), [len(result.found.boxes) for result in results])
        columns = {"box": boxes.round(2), "score": scores.round(5), "landmarks": landmarks.round(2)}
        if self.weights:
            columns["embedding"] = np.concatenate([np.reshape(r.embeddings, (-1, DIMENSIONS)) for r in results])  # type: ignore[arg-type]
        faces = FlatFaces(photo, {name: nested(values) for name, values in columns.items()})
        if self.naming and self.naming.gallery:
            faces.name_from(self.naming.gallery, columns["embedding"])
        widths, heights = zip(*(result.size for result in results), strict=True)
        ids = batch.select(["key", "source"]).take(usable)
        rest = [list(widths), list(heights), [None] * len(results), faces.as_column(len(results), self.keep_embeddings)]
        return pa.table([*ids.columns, *rest], schema=self.empty_schema())

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        rows = [{"image_id": each.key, "source": each.source, "error": each.reason, "faces": []} for each in rejections]
        return pa.Table.from_pylist(rows, self.empty_schema())

    def fingerprint_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"weights": self.weights and self.weights.sha256, "min-face": self.min_face}
        fields |= {"keep-embeddings": self.keep_embeddings, "skip-copies": getattr(self.input_format, "copies", None)}
        return fields | (self.naming.fingerprint_fields() if self.naming else {"gallery": None})

    def describe_run(self) -> dict[str, Any]:
        about = {"min_face": vars(self.min_face), "embeddings": self.keep_embeddings}
        return self.describe_model() | about | (self.naming.describe() if self.naming else {})
