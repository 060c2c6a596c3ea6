"""Copies of photos in which faces cannot be recognised. Doubt means blur."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from facereduce import BadRecord, FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, Naming
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, ModelJob, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.results.face_rows import FlatFaces, nested
from facereduce.models.core.errors import BadPhoto
from facereduce.models.core.min_face import MinFace
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.images.blur import redacted
from facereduce.models.pipeline.catalogue import Path, Wanted
from facereduce.toolkit import Location, Workers

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces

LEAST_SCORE = 0.2  # of YuNet's, where `faces` takes 0.65
SMALLEST_FACE = MinFace(6)
ONLY_FALSE_RATE = 0.02  # of strangers who are blurred too, so that hardly any of the gallery's people is missed
SAME_FACE_SHARE = 0.7  # of a doubtful find that lies inside a face which stays clear
SCHEMA = pa.schema({"image_id": pa.string(), "blurred": pa.list_(pa.list_(pa.float64())), "clear": pa.int32()})


class Blur(ModelJob):
    writes_files = True
    uses_source = False

    def __init__(
        self,
        *,
        except_gallery: Path | None = None,
        only_gallery: Path | None = None,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        threshold: float | None = None,
        device: str = "auto",
        workers_per_gpu: int = WORKERS_PER_GPU,
    ) -> None:
        if except_gallery and only_gallery:
            raise FacereduceError("give --except or --only, not both.")
        gallery, self.only = except_gallery or only_gallery, bool(only_gallery)
        with model_errors_are_fatal():
            self.for_gallery = Wanted(detector or "yunet", embedder, weights).models(embeds=bool(gallery))
        keen = YuNet(LEAST_SCORE) if self.for_gallery.detector.name == "yunet" else self.for_gallery.detector
        super().__init__(replace(self.for_gallery, detector=keen), device, workers_per_gpu)
        rate = ONLY_FALSE_RATE if self.only else 0.001
        self.naming = Naming(Location.parse(gallery), rate, threshold) if gallery else None

    def prepare_on_driver(self, workers: Workers) -> None:
        super().prepare_on_driver(workers)
        if not self.naming:
            return
        portraits = EmbedPortraits(self.for_gallery, self.device, self.workers_per_gpu)
        self.naming = naming = self.naming.enrolled(portraits, workers)
        if self.only and (missing := naming.people - set(naming.gallery.names if naming.gallery else ())):
            raise FacereduceError(f"{naming.folder} has no usable photo of {min(missing)}, who would not be blurred.")
        if self.only and naming.gallery and naming.gallery.threshold is None:
            raise FacereduceError(
                "with no threshold nobody is recognised, so nobody would be blurred. Give --threshold."
            )

    def map_batch(self, batch: pa.Table) -> pa.Table:
        from facereduce.models.pipeline.pipeline import Search

        search = Search(SMALLEST_FACE, True, None, self.naming.gallery if self.naming else None, check_all=self.only)
        results, ids = self.find_faces(batch, search), batch["key"].to_pylist()
        faces = FlatFaces(results.found.photo, {"box": nested(results.found.boxes.astype(float).round(2))})
        is_clear, boxes, rows = self._may_stay_clear(results, faces, ids), faces.boxes, []
        for row, image_id in enumerate(ids):
            clear, blurred = (boxes[(faces.photo == row) & (is_clear == which)] for which in (True, False))
            is_sure = results.found.scores[(faces.photo == row) & ~is_clear] >= self.models.detector.likely_score
            blurred = blurred[is_sure | ~_inside_any(blurred, clear)]
            try:
                if row in results.errors:
                    raise BadPhoto(results.errors[row])
                name, data = redacted(image_id, batch["value"][row].as_py(), blurred, clear)
                self.write_file(name, data)
            except (BadPhoto, BadRecord) as error:
                self.reject(image_id, str(error))
            else:
                self.increment("faces_blurred", len(blurred))
                rows.append({"image_id": image_id, "blurred": blurred.tolist(), "clear": len(clear)})
        return pa.Table.from_pylist(rows, SCHEMA)

    def _may_stay_clear(self, results: "Faces", faces: FlatFaces, ids: list[str]) -> np.ndarray:
        if not self.naming or not (who := results.identities):
            return np.zeros(len(faces.photo), bool)
        gallery, closest, is_judged = self.naming.gallery, (who.people, who.cosines), who.flaws == ""
        if self.only:  # a face too poor to judge may be anyone's
            is_clear = is_judged & ~gallery.reaches_threshold(closest) if gallery else np.ones(len(is_judged), bool)
        else:
            names = gallery.name(closest, faces.photo, is_judged)[0] if gallery else [None] * len(is_judged)
            is_clear = np.array([name is not None for name in names])
        for line, face in self.naming.corrections.matches(faces, ids):
            is_in_gallery = self.naming.knows(line.name)
            is_clear[face] = is_clear[face] and not is_in_gallery if self.only else is_in_gallery
        return is_clear

    def photo_notes(self) -> dict[str, str]:
        return self.naming.corrections.notes() if self.naming else {}

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.models, turned=False) | (self.naming.fingerprint_fields() if self.naming else {})
        return fields | self.other_fields("for_gallery", "models", "device", "workers_per_gpu", "naming")

    def describe_run(self) -> dict[str, Any]:
        return self.models.describe() | {"blurs": "only" if self.only else "all but" if self.naming else "all"}


def _inside_any(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N] for boxes [N, 4] and others [M, 4]."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    return (sides.clip(0).prod(axis=2) >= SAME_FACE_SHARE * areas[:, None]).any(axis=1)
