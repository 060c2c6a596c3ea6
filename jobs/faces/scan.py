"""The main job: one row for each photo, with its faces and, given a gallery, their names."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce import Photos
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.faces.gallery import EmbedPortraits, Naming
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, ModelJob, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.results.face_rows import FlatFaces, WritesFaceRows, nested, upgraded
from facereduce.models.core.min_face import MinFace
from facereduce.models.pipeline.catalogue import Path, Wanted
from facereduce.toolkit import Format, Location, Rejection, Workers, photo_digest


class Faces(WritesFaceRows, ModelJob):
    one_row_per_record = True

    def __init__(
        self,
        gallery: Path | None = None,
        *,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        device: str = "auto",
        min_face: str | float = 20,
        turned: bool = False,
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
        workers_per_gpu: int = WORKERS_PER_GPU,
        photos: Format | None = None,
    ) -> None:
        with model_errors_are_fatal():
            self.min_face, self.turned = MinFace.parse(min_face), turned
            self.wanted = Wanted(detector, embedder, weights)
            super().__init__(self.wanted.models(embeds=bool(gallery or keep_embeddings)), device, workers_per_gpu)
        self.naming = Naming(Location.parse(gallery), false_name_rate, threshold) if gallery else None
        self.keep_embeddings = self.private_output = keep_embeddings
        self.input_format = photos or self.input_format

    def continue_from(self, about: dict[str, Any]) -> None:
        about = upgraded(about)
        with model_errors_are_fatal():
            self.models = self.wanted.models(embeds=bool(self.models.embedder), earlier=about)
        self.keeps_recognisable, self.is_dated = about["recognisable"], about["dated"]

    def prepare_on_driver(self, workers: Workers) -> None:
        super().prepare_on_driver(workers)
        if self.naming:
            portraits = EmbedPortraits(self.models, self.device, self.workers_per_gpu, self.turned)
            self.naming = self.naming.enrolled(portraits, workers)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        rows, errors = self.rows_for(batch)
        for row, reason in sorted(errors.items()):
            self.reject(batch["key"][row].as_py(), reason, batch["source"][row].as_py())
        return rows

    def rows_for(self, batch: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        """For the photos that can be read, and why each other one cannot."""
        from facereduce.models.pipeline.pipeline import Search

        gallery = self.naming.gallery if self.naming else None
        results = self.find_faces(batch, Search(self.min_face, self.turned, None, gallery, self.keep_embeddings))
        usable = np.setdiff1d(np.arange(len(batch)), list(results.errors))
        photo, boxes, scores, landmarks = results.found
        numbers = {"box": (boxes, 2), "score": (scores, 5), "landmarks": (landmarks, 2)}
        columns = {name: nested(values.astype(float).round(places)) for name, (values, places) in numbers.items()}
        faces = FlatFaces(np.searchsorted(usable, photo), columns)
        if who := results.identities:
            columns["recognisable"] = pa.array(who.flaws == "")
            if self.keep_embeddings:
                with self.device_errors_are_transient():
                    columns["embedding"] = nested(who.embeddings.cpu().numpy())
            if gallery:
                faces.name_from(gallery, (who.people, who.cosines))
        photos = batch.select(["key", "source"]).take(usable)
        digests = [photo_digest(batch["value"][number].as_buffer()) for number in usable]
        photos = photos.append_column("digest", pa.array(digests, pa.string()))
        if self.naming:
            self.naming.corrections.apply(faces, photos["key"].to_pylist())
        faces.forget(self.forgotten, photos)
        schema, (widths, heights) = self.empty_schema(), results.sizes[usable].T
        row = {"image_id": photos["key"], "source": photos["source"], "width": widths, "height": heights}
        row |= {"error": [None] * len(usable), "faces": faces.as_column(len(usable), schema)}
        row |= {"taken": [results.taken[number] for number in usable], "digest": photos["digest"]}
        return pa.table([row[name] for name in schema.names], schema=schema), results.errors

    def photo_notes(self) -> dict[str, str]:
        return self.naming.corrections.notes() if self.naming else {}

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        if self.naming:
            self.naming.corrections.report_unmatched(rows)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        rows = [{"image_id": each.key, "source": each.source, "error": each.reason, "faces": []} for each in rejections]
        return pa.Table.from_pylist(rows, self.empty_schema())

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.models, self.turned) | {"min-face": self.min_face}
        fields |= {"keep-embeddings": self.keep_embeddings}
        fields |= self.naming.fingerprint_fields() if self.naming else {"gallery": None}
        if type(self.input_format) not in (Photos, WithoutCopies):
            fields["input_format"] = self.input_format
        known = "min_face", "turned", "wanted", "models", "device", "workers_per_gpu", "naming", "input_format"
        return fields | self.other_fields(*known, *self.ROW_FIELDS)

    def describe_run(self) -> dict[str, Any]:
        about = self.models.describe() | {"min_face": vars(self.min_face), "turned": self.turned} | self.describe_rows()
        return about | (self.naming.describe(self.forgotten) if self.naming else {})
