"""The main job: one row for each photo, with its faces and, given a gallery, their names.

With kept embeddings, the map names the faces, so another gallery costs no scan. Without, the scan has to name them.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from facereduce import FacereduceError, Photos
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.faces.gallery import EmbedPortraits
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.faces.name import Galleries, NamesFaces, Naming
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.jobs.results.face_rows import FlatFaces, nested, row_schema, upgraded
from facereduce.jobs.results.sidecars import SidecarFacts
from facereduce.models.core.min_face import MinFace
from facereduce.models.pipeline.catalogue import ModelChoice, Path
from facereduce.toolkit import Format, Output, Rejection, StoredOutput, Workers

if TYPE_CHECKING:
    from facereduce.models.pipeline import pipeline


class Faces(NamesFaces, ScanFaces):
    scan_columns = "width", "height", "taken", "faces"

    def __init__(
        self,
        gallery: Galleries | None = None,
        *,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        device: str = "auto",
        min_face: str | float = 20,
        turned: bool = False,
        look_everywhere: bool = False,
        keep_embeddings: bool = False,
        false_name_rate: float = 0.001,
        threshold: float | None = None,
        workers_per_gpu: int = WORKERS_PER_GPU,
        photos: Format | None = None,
    ) -> None:
        with model_errors_are_fatal():
            self.min_face, self.turned, self.look_everywhere = MinFace.parse(min_face), turned, look_everywhere
            self.choice = ModelChoice(detector, embedder, weights)
            super().__init__(self.choice.models(embeds=bool(gallery or keep_embeddings)), device, workers_per_gpu)
        self.naming = Naming(gallery, false_name_rate, threshold)
        self.revision, self.input_format = self.naming.revision(), photos or self.input_format
        self.keep_embeddings = self.rows_hold_scans = keep_embeddings  # corrections would hide the gallery's names
        self.face_schema = row_schema(keep_embeddings)
        self.output_settings = Output(private=keep_embeddings, schema=self.face_schema)
        self._earlier: dict[str, Any] | None = None

    def continue_from(self, about: dict[str, Any]) -> None:
        if about.get("gallery") and not self.naming.folder:
            raise FacereduceError(
                f"the output was named from {about['gallery']['folder']}, and would lose every name. Give a --gallery, "
                "or --overwrite."
            )
        if self.look_everywhere and about.get("by_hints"):
            raise FacereduceError("the output was made without --look-everywhere. Use another output, or --overwrite.")
        self._earlier = about
        with model_errors_are_fatal():
            self.models = self.choice.models(embeds=bool(self.models.embedder), earlier=upgraded(about))

    def see_input(self, photos: Callable[[], Iterator[tuple[str, str, str]]]) -> None:
        earlier = (
            self._earlier and self._state and self.naming.corrections.lines and StoredOutput.at(self._state.parent)
        )
        self.place_corrections(photos, earlier.published_rows() if earlier else ())

    def prepare_on_driver(self, workers: Workers) -> None:
        if self.keep_embeddings:
            self.enrol(self._portraits(), workers, cache_in=self._state)

    def prepare_scan(self, workers: Workers) -> None:
        super().prepare_scan(workers)
        if not self.keep_embeddings and not self.naming.gallery:
            self.enrol(self._portraits(), workers, cache_in=None)

    def search(self) -> "pipeline.Search":
        from facereduce.models.pipeline.pipeline import Search, Wanted

        search = Search(self.min_face, self.turned, everywhere=self.look_everywhere)
        return search if self.keep_embeddings else search._replace(gallery=self.naming.gallery, wanted=Wanted.NAMES)

    def add_to(self, faces: FlatFaces, found: "pipeline.Faces", rows: pa.Table) -> None:
        if self.keep_embeddings and found.identities:
            with self.device_errors_are_transient():
                faces.columns["embedding"] = nested(found.identities.embeddings.cpu().numpy())
        faces.forget(self.forgotten, rows)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        return self.counted(self.rows_for(batch))

    def rows_for(self, scanned: pa.Table) -> pa.Table:
        rows = scanned.rename_columns({"key": "image_id"})
        if "sidecars" in rows.column_names and rows["sidecars"].null_count < len(rows):
            dates = zip(rows["sidecars"].to_pylist(), rows["taken"].to_pylist(), strict=True)
            taken = pa.array([SidecarFacts.of(note).taken(own) for note, own in dates], pa.string())
            rows = rows.drop_columns("taken").append_column("taken", taken)
        return self.named_rows(rows.append_column("error", pa.nulls(len(rows), pa.string())))

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        rows = [{"image_id": each.key, "source": each.source, "error": each.reason, "faces": []} for each in rejections]
        return pa.Table.from_pylist(rows, self.face_schema)

    def fingerprint_fields(self) -> dict[str, Any]:
        fields = fingerprint_of(self.models, self.turned) | {"min_face": self.min_face}
        fields |= {"keep-embeddings": self.keep_embeddings} | ({} if self.keep_embeddings else self.naming.settings())
        if type(self.input_format) not in (Photos, WithoutCopies):
            fields["input_format"] = self.input_format
        known = "min_face", "turned", "choice", "models", "device", "workers_per_gpu", "naming", "input_format"
        known_too = "keep_embeddings", "rows_hold_scans", "face_schema", "forgotten", "_earlier", "_state"
        return fields | self.other_fields("look_everywhere", *known, *known_too)

    def describe_run(self) -> dict[str, Any]:
        about = self.models.describe() | {"min_face": vars(self.min_face), "turned": self.turned}
        wants_tiny_faces = not self.min_face.share and self.min_face.least < self.models.detector.detectable
        about["by_hints"] = self.models.detector.name == "yunet" and not (self.look_everywhere or wants_tiny_faces)
        rows = {"embeddings": self.keep_embeddings, "recognisable": self.keep_embeddings, "dated": True}
        return self.naming.describe(self._earlier) | about | rows

    def _portraits(self) -> EmbedPortraits:
        return EmbedPortraits(self.models, self.device, self.workers_per_gpu, self.turned)
