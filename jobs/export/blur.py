"""Copies of photos in which faces cannot be recognised. Where it is in doubt, it blurs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from facereduce import BadRecord, FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.faces.name import Naming
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.models.core.errors import BadPhoto
from facereduce.models.core.min_face import MinFace
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.images.blur import redacted
from facereduce.models.pipeline.catalogue import ModelChoice, Path
from facereduce.toolkit import Workers

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces, Search

LEAST_SCORE = 0.2  # of YuNet's, where `faces` takes 0.65
SMALLEST_FACE = MinFace(6)
ONLY_FALSE_RATE = 0.02  # of strangers who are blurred too, so that hardly any of the gallery's people is missed
SAME_FACE_SHARE = 0.7  # of a doubtful find that lies inside a face which stays clear
_FACE = {"box": pa.list_(pa.float64()), "score": pa.float64(), "is_clear": pa.bool_()}
SCHEMA = pa.schema({"image_id": pa.string(), "blurred": pa.list_(pa.list_(pa.float64())), "clear": pa.int32()})


class Blur(ScanFaces):
    writes_files = True
    input_columns, scan_columns = ("key", "value"), ("faces",)
    face_schema = pa.schema({"faces": pa.list_(pa.struct(_FACE))})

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
            self.for_gallery = ModelChoice(detector or "yunet", embedder, weights).models(embeds=bool(gallery))
        keen = YuNet(LEAST_SCORE) if self.for_gallery.detector.name == "yunet" else self.for_gallery.detector
        super().__init__(replace(self.for_gallery, detector=keen), device, workers_per_gpu)
        self.naming = Naming(gallery, ONLY_FALSE_RATE if self.only else 0.001, threshold)
        self.revision = self.naming.revision()

    def prepare_scan(self, workers: Workers) -> None:
        super().prepare_scan(workers)
        if not self.naming.gallery:
            portraits = EmbedPortraits(self.for_gallery, self.device, self.workers_per_gpu)
            self.naming = self.naming.enrolled(portraits, workers)
            self.naming.report()
        naming = self.naming
        if self.only and (missing := naming.people - set(naming.gallery.names if naming.gallery else ())):
            raise FacereduceError(f"{naming.folder} has no usable photo of {min(missing)}, who would not be blurred.")
        if self.only and naming.gallery and naming.gallery.threshold is None:
            raise FacereduceError(
                "with no threshold nobody is recognised, so nobody would be blurred. Give --threshold."
            )

    def search(self) -> "Search":
        from facereduce.models.pipeline.pipeline import Search

        return Search(SMALLEST_FACE, True, None, self.naming.gallery, check_all=self.only, everywhere=True)

    def add_to(self, faces: FlatFaces, found: "Faces", rows: pa.Table) -> None:
        is_clear = np.full(len(faces.photo), self.only)
        if (gallery := self.naming.gallery) and (who := found.identities):
            # A face too poor to judge may be anyone's.
            is_a_strangers = faces.recognisable & ~gallery.reaches_threshold((who.people, who.cosines))
            is_clear = is_a_strangers if self.only else faces.columns["name"].is_valid()
        faces.columns["is_clear"] = pa.array(is_clear)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        faces, ids, rows = FlatFaces.of(batch), batch["key"].to_pylist(), []
        is_clear, boxes = faces.columns["is_clear"].to_numpy(zero_copy_only=False), faces.boxes
        for line, face in self.naming.corrections.matches(faces, ids):
            is_in_gallery = line.name in self.naming.people
            is_clear[face] = is_clear[face] and not is_in_gallery if self.only else is_in_gallery
        is_sure = faces.columns["score"].to_numpy() >= self.models.detector.likely_score
        for row, image_id in enumerate(ids):
            clear, is_blurred = boxes[(faces.photo == row) & is_clear], (faces.photo == row) & ~is_clear
            blurred = boxes[is_blurred][is_sure[is_blurred] | ~_inside_any(boxes[is_blurred], clear)]
            try:
                self.write_file(*redacted(image_id, batch["value"][row].as_py(), blurred, clear))
            except (BadPhoto, BadRecord) as error:
                self.reject(image_id, str(error))
            else:
                self.increment("faces_blurred", len(blurred))
                rows.append({"image_id": image_id, "blurred": blurred.tolist(), "clear": len(clear)})
        return pa.Table.from_pylist(rows, SCHEMA)

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.models, turned=False) | self.naming.settings()
        return fields | self.other_fields("for_gallery", "models", "device", "workers_per_gpu", "naming")

    def describe_run(self) -> dict[str, Any]:
        return self.models.describe() | {"blurs": "only" if self.only else "all but" if self.naming.folder else "all"}


def _inside_any(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N] for boxes [N, 4] and others [M, 4]."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    return (sides.clip(0).prod(axis=2) >= SAME_FACE_SHARE * areas[:, None]).any(axis=1)
