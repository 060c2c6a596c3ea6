"""Copies of photos in which faces cannot be recognised. Where it is in doubt, it blurs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import BadRecord, FacereduceError
from facereduce.jobs.export.earlier_copies import Consent, note_on_copy, spare_copies
from facereduce.jobs.faces.gallery import EmbedPortraits
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.faces.name import CAUTIOUS_FALSE_RATE, Galleries, Naming
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.jobs.results.corrections_file import FILE_NAME, Correction
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.models.core.errors import BadPhoto
from facereduce.models.core.min_face import MinFace
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.images.blur import redacted
from facereduce.models.images.decode import Photo
from facereduce.models.pipeline.catalogue import ModelChoice, Path
from facereduce.toolkit import Location, Output, Spared, Workers, WrittenFiles

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces, Search

LEAST_SCORE = 0.2  # of YuNet's, where `faces` takes 0.65
SMALLEST_FACE = MinFace(6)
SAME_FACE_SHARE = 0.7  # of a doubtful find that lies inside a face which stays clear
_BOX = pa.list_(pa.float64())
_FACE = {"box": _BOX, "score": pa.float64(), "is_clear": pa.bool_(), "person": pa.string()}
SCHEMA = pa.schema(
    {"image_id": pa.string(), "blurred": pa.list_(_BOX), "clear": pa.int32()}
    | {"digest": pa.string(), "faces": pa.list_(pa.struct({"box": _BOX}))}
)


class Blurred(NamedTuple):
    id: str
    source: str
    digest: str
    content: bytes
    name: str  # of the copy
    data: bytes
    all_boxes: np.ndarray  # [faces, 4]
    blurred: np.ndarray
    clear: np.ndarray
    people: list[str | None]  # the token of each clear face's person


class Blur(ScanFaces):
    writes_files = True
    output_settings = Output(public=True)
    input_columns, scan_columns = ("key", "value", "source"), ("faces",)
    face_schema = pa.schema({"faces": pa.list_(pa.struct(_FACE))})

    def __init__(
        self,
        *,
        except_gallery: Galleries | None = None,
        only_gallery: Galleries | None = None,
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
        self.naming = Naming(gallery, CAUTIOUS_FALSE_RATE if self.only else 0.001, threshold)
        with model_errors_are_fatal():
            self.for_gallery = ModelChoice(detector or "yunet", embedder, weights).models(embeds=bool(gallery))
        keen = YuNet(LEAST_SCORE) if self.for_gallery.detector.name == "yunet" else self.for_gallery.detector
        super().__init__(replace(self.for_gallery, detector=keen), device, workers_per_gpu)

    def begin_at(self, state: Location) -> None:
        self._state = state
        self.naming.corrections.recall(state)

    def see_input(self, photos: Callable[[], Iterator[tuple[str, str, str]]]) -> None:
        (corrections := self.naming.corrections).place(photos)
        if line := corrections.first_lost():
            raise self._unplaced(line)
        self.revision, self._consent = self.naming.revision(), self._current_consent()

    def prepare_scan(self, workers: Workers) -> None:
        super().prepare_scan(workers)
        if not self.naming.gallery:
            portraits = EmbedPortraits(self.for_gallery, self.device, self.workers_per_gpu)
            self.naming = self.naming.enrolled(portraits, workers)
            self.naming.report()
        if self.only:
            self.naming.require_everyone("blurred")

    def search(self) -> "Search":
        from facereduce.models.pipeline.pipeline import Search, Wanted

        wanted = Wanted.FLAWS if self.only else Wanted.NAMES
        return Search(SMALLEST_FACE, True, None, self.naming.gallery, wanted, everywhere=True, dark_and_tilted=True)

    def scan(self, batch: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        """A copy keeps the colours under a transparent part, so those are looked at too."""
        rows, errors = super().scan(batch)
        hidden = {}
        for digest, content in zip(batch["key"].to_pylist(), batch["value"], strict=True):
            with suppress(BadPhoto):  # which is among the errors
                hidden[digest] = Photo(content.as_py()).without_alpha()
        if not (hidden := {digest: data for digest, data in hidden.items() if data}):
            return rows, errors
        opaque, _ = super().scan(pa.table({"key": list(hidden), "value": list(hidden.values())}))
        more = {row["digest"]: row["faces"] for row in opaque.to_pylist()}
        faces = [row["faces"] + more.get(row["digest"], []) for row in rows.to_pylist()]
        return rows.drop_columns("faces").append_column("faces", pa.array(faces, self.face_schema[0].type)), errors

    def add_to(self, faces: FlatFaces, found: "Faces", rows: pa.Table) -> None:
        is_clear = np.full(len(faces.photo), self.only)
        if (gallery := self.naming.gallery) and (who := found.identities):
            # A face too poor to judge may be anyone's.
            is_a_strangers = faces.recognisable & ~gallery.reaches_threshold((who.people, who.cosines))
            is_clear = is_a_strangers if self.only else faces.columns["name"].is_valid()
            faces.columns["person"] = pa.array(map(Consent.token, faces.columns["name"].to_pylist()), pa.string())
        faces.columns["is_clear"] = pa.array(is_clear)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        rows = []
        for photo in self.blurred_photos(batch):
            try:
                self.write_file(
                    photo.name,
                    photo.data,
                    note_on_copy(photo.source, photo.digest, photo.clear, photo.people, self._consent),
                )
            except BadRecord as error:
                self.reject(photo.id, str(error))
                continue
            self.increment("faces_blurred", len(photo.blurred))
            found = {"digest": photo.digest, "faces": [{"box": box} for box in photo.all_boxes.tolist()]}
            rows.append({"image_id": photo.id, "blurred": photo.blurred.tolist(), "clear": len(photo.clear)} | found)
        return pa.Table.from_pylist(rows, SCHEMA)

    def blurred_photos(self, batch: pa.Table) -> Iterator[Blurred]:
        """Those that can be copied. Each of the others is rejected."""
        faces = FlatFaces.of(batch)
        is_clear, people = self._corrected(faces, batch)
        is_sure, boxes = faces.columns["score"].to_numpy() >= self.models.detector.likely_score, faces.boxes
        for row, photo in enumerate(batch.select(["key", "source", "digest"]).to_pylist()):
            stays, is_blurred = (faces.photo == row) & is_clear, (faces.photo == row) & ~is_clear
            clear, content = boxes[stays], batch["value"][row].as_py()
            blurred = boxes[is_blurred][is_sure[is_blurred] | ~_inside_any(boxes[is_blurred], clear)]
            try:
                if next(Photo(content).later_frames(), None):
                    raise BadPhoto("it has several pages or frames. Save each as a photo of its own")
                name, data = redacted(photo["key"], content, blurred, clear)
            except BadPhoto as error:
                self.reject(photo["key"], str(error))
                continue
            found = boxes[faces.photo == row], blurred, clear, people[stays].tolist()
            yield Blurred(photo["key"], photo["source"], photo["digest"], content, name, data, *found)

    def spare_files(self, files: WrittenFiles) -> dict[str, Spared]:
        return spare_copies(files, self._consent)

    def end_on_driver(self, rows: Iterator[pa.Table]) -> None:
        self.naming.corrections.remember(rows, self._state)

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.models, turned=False) | self.naming.settings()
        return fields | self.other_fields(
            "for_gallery", "models", "device", "workers_per_gpu", "naming", "_state", "_consent"
        )

    def describe_run(self) -> dict[str, Any]:
        return self.models.describe() | {"blurs": "only" if self.only else "all but" if self.naming.folder else "all"}

    def _corrected(self, faces: FlatFaces, batch: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """For each face, whether it stays clear, and the token of the person as whom it does."""
        corrections, consent = self.naming.corrections, self._consent
        is_clear, people = (faces.columns[name].to_numpy(zero_copy_only=False) for name in ("is_clear", "person"))
        ids, matches = batch["key"].to_pylist(), corrections.matches(faces, batch)
        met = {(ids[faces.photo[face]], line) for line, face in matches}
        if unmet := [line for id in ids for line in corrections.meant_for.get(id, ()) if (id, line) not in met]:
            raise self._unplaced(unmet[0])
        for face, line in {face: line for line, face in matches}.items():
            people[face] = Consent.token(line.name)
            is_clear[face] = is_clear[face] and not line.name if self.only else people[face] in consent.people
            if not is_clear[face]:  # nor may another find of that face keep it clear
                boxes = faces.boxes
                is_clear[(faces.photo == faces.photo[face]) & _inside_any(boxes, boxes[[face]])] = False
        return is_clear, people

    def _current_consent(self) -> Consent:
        naming, corrections = self.naming, self.naming.corrections
        # With no photos, a gallery's people are those whom its corrections name, unless their photos were taken out.
        named = (line.name for line in corrections.lines if line.name and not corrections.has_left_gallery(line))
        people = () if self.only else naming.people or named
        return Consent.of(people, f"{self.only} {naming.settings()}", corrections.names_by_digest())

    def _unplaced(self, line: Correction) -> FacereduceError:
        cause = self.naming.corrections.why_unmatched(line)
        return FacereduceError(
            f"{self.naming.folder}/{FILE_NAME}: {cause}. No copy is written until that line is mended or removed."
        )


def _inside_any(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N] for boxes [N, 4] and others [M, 4]."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    return (sides.clip(0).prod(axis=2) >= SAME_FACE_SHARE * areas[:, None]).any(axis=1)
