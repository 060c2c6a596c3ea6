"""Deciding which photos stay: by who is in them, by their number of faces, and as copies."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.datasets.decisions import Decides, Decision, as_rows
from facereduce.jobs.duplicates.skip import KnownCopies, duplicates_at
from facereduce.jobs.export.earlier_copies import Consent
from facereduce.jobs.faces.gallery import EmbedPortraits
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, fingerprint_of, model_errors_are_fatal
from facereduce.jobs.faces.name import CAUTIOUS_FALSE_RATE, Galleries, Naming
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.jobs.results.face_rows import FlatFaces, nested
from facereduce.models.core.errors import BadPhoto
from facereduce.models.core.min_face import MinFace
from facereduce.models.images.decode import Photo
from facereduce.models.pipeline.catalogue import ModelChoice, Path
from facereduce.toolkit import COPY_OF, Location, Output, Workers, copies_among, photo_digest

if TYPE_CHECKING:
    from facereduce.models.pipeline.pipeline import Faces, Search

NOBODY_WANTED = "it shows nobody in --with"
_FACE = {"box": pa.list_(pa.float64()), "recognisable": pa.bool_()}
_JUDGED = {"may_be_barred": pa.bool_(), "is_wanted": pa.bool_()}
_EMBEDDING = {"embedding": pa.list_(pa.float32())}


class _Seen(NamedTuple):
    id: str
    source: str
    digest: str
    has_more_frames: bool
    faces: int
    barred_faces: int
    unclear_main_faces: int
    wanted_faces: int


class DecideWhatStays(Decides, ScanFaces):
    """With kept embeddings the map compares them with the galleries, so other galleries cost no scan."""

    scan_columns = "faces", "has_more_frames"

    def __init__(
        self,
        *,
        without: Galleries | None = None,
        with_: Galleries | None = None,
        min_faces: int = 0,
        max_faces: int | None = None,
        skip_copies: str | None = None,
        keep_embeddings: bool = False,
        detector: str | None = None,
        embedder: Path | None = None,
        weights: Path | None = None,
        min_face: str | float = 20,
        turned: bool = False,
        look_everywhere: bool = False,
        threshold: float | None = None,
        device: str = "auto",
        workers_per_gpu: int = WORKERS_PER_GPU,
    ) -> None:
        if max_faces is not None and max_faces < min_faces:
            raise FacereduceError("--max-faces is below --min-faces, so no photo would stay.")
        if without and with_ and threshold is not None:
            raise FacereduceError("--threshold would count for --with and for --without. Run `filter` once for each.")
        embeds = bool(without or with_ or keep_embeddings)
        with model_errors_are_fatal():
            self.min_face, self.turned, self.look_everywhere = MinFace.parse(min_face), turned, look_everywhere
            choice = ModelChoice(detector or (None if embeds else "yunet"), embedder, weights)
            super().__init__(choice.models(embeds=embeds), device, workers_per_gpu)
        self.barred, self.wanted = Naming(without, CAUTIOUS_FALSE_RATE, threshold), Naming(with_, threshold=threshold)
        for folder in self.barred.empty_folders():
            raise FacereduceError(f"{folder} holds no photo, so that person would not be dropped.")
        self.min_faces, self.max_faces, self.keep_embeddings = min_faces, max_faces, keep_embeddings
        self.detects = embeds or bool(min_faces) or max_faces is not None
        self.copies = KnownCopies(duplicates_at(skip_copies)) if skip_copies else None
        self.face_schema = pa.schema(
            {"faces": pa.list_(pa.struct(_FACE | (_EMBEDDING if keep_embeddings else _JUDGED)))}
        )
        self.output_settings = Output(private=keep_embeddings)

    # On the driver

    def begin_at(self, state: Location) -> None:
        self._state = state

    def see_input(self, photos: Callable[[], Iterator[tuple[str, str, str]]]) -> None:
        for corrections in self.barred.corrections, self.wanted.corrections:
            corrections.place(photos)
            corrections.report(list(filter(None, [corrections.first_lost()])))
        corrected = self.barred.corrections.names_by_digest().items()
        self._barred_digests = {digest for digest, names in corrected if any(names)}
        self._twins = (
            copies_among(((id, source, id, digest) for id, source, digest in photos()), self.copies)
            if self.copies
            else {}
        )
        self.copies = None  # which the workers do not need
        galleries = self.barred.revision(), self.wanted.revision()
        self.revision = photo_digest(
            ascii([galleries, self.min_faces, self.max_faces, sorted(self._twins.items())]).encode()
        )

    def prepare_on_driver(self, workers: Workers) -> None:
        if self.keep_embeddings:
            self._enrol(workers)

    def prepare_scan(self, workers: Workers) -> None:
        if self.detects:
            super().prepare_scan(workers)
            self._enrol(workers)

    def _enrol(self, workers: Workers) -> None:
        portraits = EmbedPortraits(self.models, self.device, self.workers_per_gpu, self.turned)
        if not self.barred.gallery:
            self.barred = self.barred.enrolled(portraits, workers, self._state if self.keep_embeddings else None)
            self.barred.report()
            self.barred.require_everyone("dropped")
        if not self.wanted.gallery:
            self.wanted = self.wanted.enrolled(portraits, workers)
            self.wanted.report()

    def fingerprint_fields(self) -> dict[str, Any]:
        """Only what the scan depends on. The rest is in the `revision`."""
        galleries = None if self.keep_embeddings else (self.barred.settings(), self.wanted.settings())
        looking = {"min_face": vars(self.min_face), "look_everywhere": self.look_everywhere, "detects": self.detects}
        return fingerprint_of(self.models, self.turned) | looking | {"galleries": galleries}

    def barred_tokens(self) -> list[str]:
        """For each person who is to be dropped, a text that is not their name."""
        names = self.barred.people | {line.name for line in self.barred.corrections.lines if line.name}
        return sorted({Consent.token(name) or "" for name in names})

    def describe_run(self) -> dict[str, Any]:
        return self.models.describe() | {
            "without": self.barred_tokens(),
            "keeps_embeddings": self.keep_embeddings,
        }

    # The scan

    def setup(self) -> None:
        if self.detects:
            super().setup()

    def search(self) -> "Search":
        from facereduce.models.pipeline.pipeline import Search

        return Search(self.min_face, self.turned, everywhere=self.look_everywhere)

    def scan(self, batch: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        rows, errors = super().scan(batch) if self.detects else self._decoded_only(batch)
        readable = (content.as_py() for row, content in enumerate(batch["value"]) if row not in errors)
        return rows.append_column("has_more_frames", pa.array(map(_has_more_frames, readable), pa.bool_())), errors

    def _decoded_only(self, batch: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        errors = {}
        for row, content in enumerate(batch["value"]):
            try:
                Photo(content.as_py()).decode(8)
            except BadPhoto as error:
                errors[row] = str(error)
        digests = batch["key"].filter([row not in errors for row in range(len(batch))])
        return pa.table({"digest": digests, "faces": pa.array([[]] * len(digests), self.face_schema[0].type)}), errors

    def add_to(self, faces: FlatFaces, found: "Faces", rows: pa.Table) -> None:
        if found.identities:
            with self.device_errors_are_transient():
                faces.columns["embedding"] = nested(found.identities.embeddings.cpu().numpy())
        if not self.keep_embeddings:
            self._judge(faces)

    def _judge(self, faces: FlatFaces) -> None:
        may_be_barred = is_wanted = np.zeros(len(faces.photo), bool)
        if (gallery := self.barred.gallery) and len(faces.photo):
            may_be_barred = gallery.reaches_threshold(gallery.nearest_to(faces.embeddings))  # however poor the face
        if (gallery := self.wanted.gallery) and len(faces.photo):
            names, _ = gallery.name(gallery.nearest_to(faces.embeddings), faces.photo, faces.recognisable)
            is_wanted = np.array([name is not None for name in names])
        faces.columns |= {"may_be_barred": pa.array(may_be_barred), "is_wanted": pa.array(is_wanted)}

    # The map

    def map_batch(self, batch: pa.Table) -> pa.Table:
        faces = FlatFaces.of(batch)
        if self.keep_embeddings:
            self._judge(faces)
        is_wanted = faces.columns["is_wanted"].to_numpy(zero_copy_only=False)
        for line, face in self.wanted.corrections.matches(faces, batch):
            is_wanted[face] = bool(line.name) and (line.name in self.wanted.people or not self.wanted.people)

        def count(chosen: np.ndarray | None = None) -> list[int]:
            return np.bincount(faces.photo, chosen, len(batch)).astype(int).tolist()

        # The largest face comes first.
        is_unclear = (faces.places == 0) & ~faces.recognisable if self.barred.gallery else np.zeros(len(faces.photo))
        may_be_barred = faces.columns["may_be_barred"].to_numpy(zero_copy_only=False)
        columns = (batch[name].to_pylist() for name in ("key", "source", "digest", "has_more_frames"))
        seen = map(_Seen, *columns, count(), count(may_be_barred), count(is_unclear), count(is_wanted))
        return as_rows(list(map(self._decide, seen)))

    def _decide(self, photo: _Seen) -> Decision:
        decision = Decision(photo.id, photo.source, self.stored_key(photo.id), photo.digest)
        return decision._replace(barred=self._why_barred(photo), unwanted=self._why_unwanted(photo))

    def _why_barred(self, photo: _Seen) -> str | None:
        """No reason holds a name, so that the run's records need not."""
        if photo.barred_faces or photo.digest in self._barred_digests:
            return "it may show someone in --without"
        if photo.unclear_main_faces:
            return "its largest face is too poor to tell from those in --without"
        if self.barred.gallery and photo.has_more_frames:
            return "it has more pages or frames, which may show someone in --without"
        if self.wanted.folder and photo.faces and not photo.wanted_faces:  # only a picture with no face rides along
            return NOBODY_WANTED
        if self.max_faces is not None and photo.faces > self.max_faces:
            return f"it has more faces than --max-faces: {photo.faces}"
        return None

    def _why_unwanted(self, photo: _Seen) -> str | None:
        if self.wanted.folder and not photo.wanted_faces:
            return NOBODY_WANTED
        if photo.faces < self.min_faces:
            return f"it has fewer faces than --min-faces: {photo.faces}"
        return COPY_OF + self._twins[photo.id] if photo.id in self._twins else None


def _has_more_frames(content: bytes) -> bool:
    """Frames that cannot be read count."""
    with suppress(BadPhoto):
        return next(Photo(content).later_frames(), None) is not None
    return True
