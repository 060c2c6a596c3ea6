"""Names faces again from kept embeddings, reading no photo but the gallery's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.jobs.faces.gallery import EmbedPortraits, Naming
from facereduce.jobs.faces.model_job import fingerprint_of, model_errors_are_fatal, models_of
from facereduce.jobs.results.face_rows import FaceRows, WritesFaceRows, about_embeddings
from facereduce.jobs.results.provenance import origin_of
from facereduce.models.pipeline.catalogue import Path, Wanted
from facereduce.toolkit import Location, Sources, Workers, list_inputs


class Match(WritesFaceRows):
    input_format = FaceRows()

    def __init__(
        self,
        results: Sources,
        gallery: Path,
        *,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        device: str = "auto",
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
    ) -> None:
        self.recorded = about_embeddings(files := list_inputs(results, self.input_format))
        self.origin = origin_of(files)
        self.naming = Naming(Location.parse(gallery), false_name_rate, threshold)
        with model_errors_are_fatal():
            models = models_of(self.recorded, Wanted(detector, embedder, weights))
        self.portraits = EmbedPortraits(models, device, turned=self.recorded["turned"])
        self.keep_embeddings = self.private_output = keep_embeddings
        self.keeps_recognisable, self.is_dated = self.recorded["recognisable"], self.recorded["dated"]
        if self.is_dated or self.naming.corrections.lines:  # naming is quick, so a change in either has it all redone
            self.revision = f"{self.is_dated} {self.naming.corrections.digest()}"

    def prepare_on_driver(self, workers: Workers) -> None:
        self.naming = self.naming.enrolled(self.portraits, workers)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        faces, schema, gallery = self.faces_of(batch), self.empty_schema(), self.naming.gallery
        if gallery and faces.has_embedding.any():
            faces.name_from(gallery, gallery.nearest_to(faces.embeddings))
        else:
            faces.columns |= {
                name: pa.nulls(len(faces.photo), faces.columns[name].type) for name in ("name", "similarity")
            }
        self.naming.corrections.apply(faces, batch["image_id"].to_pylist())
        still_known = pa.array(np.arange(len(faces.photo)), mask=~faces.has_embedding)  # or the input has forgotten it
        faces.columns |= {name: faces.columns[name].take(still_known) for name in ("name", "similarity")}
        faces.forget(self.forgotten, batch)
        column = faces.as_column(len(batch), schema)
        return pa.table([column if name == "faces" else batch[name] for name in schema.names], schema=schema)

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        self.naming.corrections.report_unmatched(rows)

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.portraits.models, self.portraits.turned)
        fields |= self.naming.fingerprint_fields() | {"keep-embeddings": self.keep_embeddings}
        return fields | self.other_fields("recorded", "naming", "portraits", "origin", "revision", *self.ROW_FIELDS)

    def describe_run(self) -> dict[str, Any]:
        # The detector that found these faces, whichever found the gallery's.
        about = self.portraits.models.describe() | {key: self.recorded[key] for key in ("detector", "turned")}
        return about | self.describe_rows() | self.naming.describe(self.forgotten) | {"origin": self.origin}
