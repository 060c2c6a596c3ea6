"""Gathers unnamed faces into people. Maps shrink the embeddings, and one reducer clusters them."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError
from facereduce.jobs.results.face_rows import FaceJob, FaceRows, about_embeddings, matrix
from facereduce.models.core.errors import ModelError
from facereduce.models.core.thresholds import FEWEST_FACES, Thresholds, derived_for_grouping
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.toolkit import Output, Sources, Workers, list_inputs

LEAST_WIDTH = 36  # tiny faces resemble each other more than anyone, so they are left alone
SCHEMA = pa.schema(
    {
        "image_id": pa.string(),
        "face": pa.int32(),
        "group": pa.int64(),  # from 1, largest first
        "group_size": pa.int64(),
        "quality": pa.float64(),  # how well the face would serve in a gallery
        "source": pa.string(),
        "box": pa.list_(pa.float64()),
    }
)


class Group(FaceJob):
    input_format = FaceRows()
    num_partitions = 1
    output_settings = Output(private=True, schema=SCHEMA)  # its shuffle holds embeddings

    def __init__(self, results: Sources, threshold: float | None = None) -> None:
        self.recorded, self.threshold = about_embeddings(list_inputs(results, self.input_format)), threshold
        self.measured: Thresholds | None = None

    def prepare_on_driver(self, workers: Workers) -> None:
        if self.threshold is not None:
            return
        with suppress(ModelError):  # grouping can do without the model's file
            self.measured = ModelChoice().models(embeds=True, earlier=self.recorded).thresholds
        if not self.measured:
            print(
                f"No threshold is known for {self.recorded['model']['file']}. A cautious one is derived from these "
                f"faces, and fewer than {FEWEST_FACES} are not grouped. `facereduce evaluate LABELLED_DIR`, with the "
                "same model, measures one to pass as --threshold.",
                file=sys.stderr,
            )

    def map_batch(self, batch: pa.Table) -> pa.Table:
        faces = self.faces_of(batch)
        if not len(faces.photo):
            return pa.table({})
        if "embedding" not in faces.columns:
            raise FacereduceError("these results hold no embeddings. Run `faces` with --keep-embeddings.")
        if not faces.has_embedding.any():
            return pa.table({})
        vectors, scores = faces.embeddings, faces.columns["score"].to_numpy()
        scales = 127 / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-9)
        int8_vectors = np.round(vectors * scales).astype(np.int8)
        columns = {
            "everyone": np.zeros(len(scores), np.int8),
            "image_id": batch["image_id"].take(faces.photo),
            "source": batch["source"].take(faces.photo),
            "face": faces.places.astype(np.int32),
            "box": faces.columns["box"].cast(SCHEMA.field("box").type),
            "quality": scores * np.minimum(1, faces.widths / 100) ** 0.5,
            "usable": (faces.widths >= LEAST_WIDTH) & faces.recognisable,
            "int8_vectors": pa.FixedSizeListArray.from_arrays(int8_vectors.ravel(), vectors.shape[1]),
        }
        return pa.table(columns).filter(pc.and_(faces.columns["name"].is_null(), faces.columns["embedding"].is_valid()))

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        from facereduce.models.people.clustering import cluster, numbered_by_size

        # By id, so that the groups do not depend on how the results were split.
        order = pc.sort_indices(batch, [(name, "ascending") for name in ("image_id", "source", "face")]).to_numpy()
        faces = batch.drop_columns(["int8_vectors"]).take(order)
        usable = faces["usable"].to_numpy()
        row_of = np.full(len(faces), -1)  # in `vectors`, for each row of the batch
        row_of[order[usable]] = np.arange(usable.sum())
        vectors = np.empty((usable.sum(), batch["int8_vectors"].type.list_size), np.float16)
        for rows, units in _unit_vectors(batch, row_of):
            vectors[rows] = units

        ids = faces["image_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        labels = np.arange(len(faces))
        labels[usable] = np.flatnonzero(usable)[found := cluster(vectors, ids[usable], self._threshold_for(vectors))]

        # A root's vector is now its group's mean, and the face nearest to that stands for the group best.
        typical = np.ones(len(vectors))
        for rows, units in _unit_vectors(batch, row_of):
            typical[rows] = np.sum(units * vectors[found[rows]], axis=1)
        quality = faces["quality"].to_numpy().copy()
        quality[usable] *= typical

        numbers, sizes = numbered_by_size(labels)
        self.increment("groups", int(numbers[sizes > 1].max(initial=0)))
        self.increment("faces_in_groups", int(np.sum(sizes > 1)))
        columns = [faces["image_id"], faces["face"], numbers, sizes, quality.round(3)]
        return pa.table([*columns, faces["source"], faces["box"]], schema=SCHEMA)

    def _threshold_for(self, vectors: np.ndarray) -> float:
        if self.threshold is not None:
            return self.threshold
        if self.measured:
            return self.measured.for_grouping(len(vectors))
        return np.inf if (derived := derived_for_grouping(vectors)) is None else derived

    def fingerprint_fields(self) -> dict[str, Any]:
        model = {key: self.recorded["model"][key] for key in ("file", "sha256")}
        return {"model": model} | self.other_fields("recorded", "measured", "forgotten")

    def describe_run(self) -> dict[str, Any]:
        return {"detector": self.recorded["detector"], "model": self.recorded["model"], "threshold": self.threshold}


def _unit_vectors(batch: pa.Table, row_of: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    at = 0
    for chunk in batch["int8_vectors"].chunks:
        rows, at = row_of[at : at + len(chunk)], at + len(chunk)
        if (rows >= 0).any():
            vectors = matrix(chunk)[rows >= 0].astype(np.float32)
            yield rows[rows >= 0], vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
