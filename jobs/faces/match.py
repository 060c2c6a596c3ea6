"""Names faces again from kept embeddings, reading no photo but the gallery's."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits
from facereduce.jobs.faces.model_job import fingerprint_of, model_errors_are_fatal, models_of
from facereduce.jobs.faces.name import Galleries, NamesFaces, Naming
from facereduce.jobs.results.face_rows import FaceRows, about_embeddings, digests_of, row_schema
from facereduce.jobs.results.provenance import origin_of, outputs_of
from facereduce.models.people.learning import can_learn
from facereduce.models.pipeline.catalogue import ModelChoice, Path
from facereduce.toolkit import InputFile, Location, Output, Sources, StoredOutput, Workers, list_inputs, photo_digest


class Match(NamesFaces):
    input_format = FaceRows()

    def __init__(
        self,
        results: Sources,
        gallery: Galleries,
        *,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        device: str = "auto",
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
        learn: bool = False,
    ) -> None:
        self.recorded = about_embeddings(files := list_inputs(results, self.input_format))
        self.origin = origin_of(files)
        self.naming = Naming(gallery, false_name_rate, threshold)
        with model_errors_are_fatal():
            models = models_of(self.recorded, ModelChoice(detector, embedder, weights))
        self.portraits = EmbedPortraits(models, device, turned=self.recorded["turned"])
        if learn and not can_learn(models.thresholds):
            raise FacereduceError("--learn is for SFace. With another model, it would name more strangers.")
        self._files, self._learns = files, learn
        # Rows of format 1 go on without the columns that they lack.
        schema = row_schema(keep_embeddings, self.recorded["recognisable"], self.recorded["dated"])
        self.output_settings = Output(private=keep_embeddings, schema=schema)
        self._inputs_state = next((each.state for each in map(StoredOutput.at, outputs_of(files)) if each), None)

    def begin_at(self, state: Location) -> None:
        super().begin_at(state)
        self.naming.corrections.recall(self._inputs_state)
        self.place_corrections(lambda: _photos_in(self._files))
        self.revision = f"{self.revision} {self.recorded['dated']}"
        if self._learns:  # then any face may change any name
            self.revision += photo_digest(" ".join(file.stamp() for file in self._files).encode())

    def prepare_on_driver(self, workers: Workers) -> None:
        cache_in = self._state if self.output_settings.private else self._inputs_state
        self.enrol(self.portraits, workers, cache_in, FaceRows().read_files(self._files) if self._learns else None)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return self.counted(self.named_rows(batch))

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.portraits.models, self.portraits.turned)
        known = "recorded", "naming", "portraits", "origin", "forgotten", "_state", "_inputs_state", "_files"
        return fields | {"keep-embeddings": self.output_settings.private} | self.other_fields("_learns", *known)

    def describe_run(self) -> dict[str, Any]:
        # The detector that found these faces, whichever found the gallery's.
        about = self.portraits.models.describe() | {key: self.recorded[key] for key in ("detector", "turned", "dated")}
        about["embeddings"] = self.output_settings.private
        about["recognisable"] = about["embeddings"] and self.recorded["recognisable"]
        return about | self.naming.describe() | {"origin": self.origin, "learns": self._learns}


def _photos_in(files: list[InputFile]) -> Iterator[tuple[str, str, str | None]]:
    for rows in FaceRows().read_files(files):
        yield from zip(rows["image_id"].to_pylist(), rows["source"].to_pylist(), digests_of(rows), strict=True)
