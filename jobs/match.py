"""Names faces again from kept embeddings, reading no photo but the gallery's."""

from typing import Any

import pyarrow as pa

from facereduce.cluster.engine import Engine
from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.inputs import Sources, list_inputs
from facereduce.cluster.storage import Location
from facereduce.jobs.enrol import EmbedPortraits, Naming
from facereduce.jobs.face_rows import (
    FaceRows,
    FlatFaces,
    WritesFaceRows,
    embedding_model,
    matrix,
)
from facereduce.jobs.faces import Path
from facereduce.jobs.model_job import model_errors_are_fatal
from facereduce.models.crops import DIMENSIONS
from facereduce.models.weights import find_weights


class Match(WritesFaceRows):
    input_format = FaceRows()

    def __init__(
        self,
        results: Sources,
        gallery: Path,
        *,
        weights: Path | None = None,
        device: str = "auto",
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
    ) -> None:
        self.model = embedding_model(list_inputs(results, self.input_format))
        self.naming = Naming(Location.parse(gallery), false_name_rate, threshold)
        with model_errors_are_fatal():
            found = find_weights(weights)
        if found.sha256 != self.model["sha256"]:
            raise FacereduceError(
                f"these embeddings are of another model, {self.model['file']} (SHA-256 {self.model['sha256'][:12]}), "
                f"than {found.path}. Pass that file with --weights."
            )
        self.embedder = EmbedPortraits(found, device)
        self.keep_embeddings = self.private_output = keep_embeddings

    def prepare_on_driver(self, engine: Engine) -> None:
        self.naming = self.naming.enrolled(self.embedder, engine)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        assert self.naming.gallery
        faces = FlatFaces.of(batch)
        if len(faces.photo):
            faces.name_from(self.naming.gallery, matrix(faces.columns["embedding"], DIMENSIONS))
        return pa.table(
            [*batch.columns[:-1], faces.as_column(len(batch), self.keep_embeddings)], schema=self.empty_schema()
        )

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.naming.fingerprint_fields() | {
            "weights": self.model["sha256"],
            "keep-embeddings": self.keep_embeddings,
        }

    def describe_run(self) -> dict[str, Any]:
        return {"model": self.model, "embeddings": self.keep_embeddings} | self.naming.describe()
