"""Where else a face is, by the embeddings that a run kept."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from facereduce import FacereduceError
from facereduce.jobs.faces.model_job import model_errors_are_fatal, models_of
from facereduce.jobs.results.face_rows import FaceRows, FlatFaces, about_embeddings
from facereduce.models.core.errors import BadPhoto
from facereduce.models.pipeline.catalogue import ModelChoice, Models
from facereduce.models.pipeline.main_face import clearly_main
from facereduce.toolkit import Location, Piece, Sources, Tally, list_inputs

PIECE_BYTES = 64 << 20
WITHOUT_A_THRESHOLD = 20  # photos


class Found(NamedTuple):
    image_id: str
    face: int
    similarity: float


def find(results: Sources, photo: str, top: int | None = None, **models: Any) -> list[Found]:
    """Photos, each by its likest face, best first: the `top`, or else those that would be given the person's name."""
    files = list_inputs(results, FaceRows())
    with model_errors_are_fatal():
        used = models_of(about_embeddings(files), ModelChoice(**models))
        probe, remarks = main_face((location := Location.parse(photo)).read(), str(location), used)
    sys.stderr.writelines(f"{remark}\n" for remark in remarks)
    least, top = default_cut(used) if top is None else (-np.inf, top)
    pieces = [
        Piece(file, at, min(file.size, at + PIECE_BYTES)) for file in files for at in range(0, file.size, PIECE_BYTES)
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = [
            each for some in pool.map(lambda piece: list(_likest(piece, probe, least, top)), pieces) for each in some
        ]
    return sorted(found, key=lambda each: (-each.similarity, each.image_id))[: top or None]


def default_cut(models: Models) -> tuple[float, int | None]:
    """The least cosine, and the most photos."""
    if models.thresholds and not models.thresholds.runner_up_weight:
        return models.thresholds.strangers.reached_by(0.001, 1, 1.0), None
    return -np.inf, WITHOUT_A_THRESHOLD


def main_face(data: bytes, photo: str, models: Models) -> tuple[np.ndarray, list[str]]:
    """Its embedding, and remarks for the user. `photo` is what those call it."""
    from facereduce.models.pipeline.pipeline import Search, load_pipeline

    faces = load_pipeline(models, "cpu")([data], Search())
    try:
        if faces.errors:
            raise BadPhoto(faces.errors[0])
        main = clearly_main(faces.found, faces.sizes[0])
    except BadPhoto as error:
        advice = " Crop it to the one you mean." if len(faces.found.photo) else ""
        raise FacereduceError(f"{photo}: {error}.{advice}") from None
    assert faces.identities
    remarks = []
    if flaw := faces.identities.flaws[main]:
        remarks.append(f"The face in {photo} {flaw}, so poor faces of anyone may rank high.")
    if (count := len(faces.found.photo)) > 1:
        remarks.append(f"{photo} has {count} faces. The largest and most central one is looked for.")
    return faces.identities.embeddings[main].numpy(), remarks


def _likest(piece: Piece, probe: np.ndarray, least: float, top: int | None) -> Iterator[Found]:
    tally = Tally()
    for rows in FaceRows().batches([piece], tally):
        faces = FlatFaces.of(rows)
        cosines = faces.cosines_with(probe)
        order = np.flatnonzero(cosines > least)
        order = order[np.argsort(-cosines[order], kind="stable")]
        best = order[np.sort(np.unique(faces.photo[order], return_index=True)[1])][: top or None]
        ids, places = rows["image_id"].take(faces.photo[best]).to_pylist(), faces.places[best].tolist()
        yield from map(Found, ids, places, cosines[best].astype(float).round(4).tolist())
    if tally.damage:
        raise FacereduceError("\n".join(tally.damage))
