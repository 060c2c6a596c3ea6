"""`library update`: list, scan what is new, mark copies, name, group and crop. After a kill, the next goes on."""

import pathlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, GalleryFolder
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU
from facereduce.jobs.faces.name import open_gallery
from facereduce.jobs.library import galleries, listing
from facereduce.jobs.library.choices import Choices
from facereduce.jobs.library.folder import holds, make_folder, refuse_unsafe_place
from facereduce.jobs.library.ids import give_ids
from facereduce.jobs.library.status import count_photos, status_of
from facereduce.jobs.library.wording import plural
from facereduce.jobs.results.face_rows import FaceRows, about_embeddings
from facereduce.jobs.results.provenance import origin_of
from facereduce.jobs.store.as_gallery import LibraryPeople
from facereduce.jobs.store.catalogue import is_here
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.roots import exists, roots_in
from facereduce.jobs.store.settings import Settings
from facereduce.jobs.store.store import SCANS, Store, is_library
from facereduce.jobs.store.updating import sole_update
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import InputFile, Location, Options, list_inputs, open_workers, photo_digest

BATCH_FILES, BATCH_BYTES = 50_000, 64 << 30  # the most in one run of the engine


@dataclass
class Update(Choices):
    photos: Sequence[Path] = ()
    gallery: Sequence[Path] = ()
    scan: Sequence[Path] = ()
    drop: Sequence[Path] = ()
    device: str = "auto"
    workers_per_gpu: int = WORKERS_PER_GPU
    engine: dict[str, Any] = field(default_factory=dict)  # options of `run`

    def perform(self, location: Location) -> tuple[dict[str, Any], dict[str, Any]]:
        """Gives the status before and after."""
        self._check(location)
        known = list(map(open_gallery, self.gallery))
        scans = list_inputs(self.scan, FaceRows()) if self.scan else []
        settings = self.applied_to(_settings_at(location), _about(scans))
        is_new = not is_library(location)
        make_folder(location)
        if is_new:
            notice = (
                f"The library stores biometric data, an embedding of each face, in {location}. Only you can read it."
            )
            print(notice, file=sys.stderr)
        with sole_update(pathlib.Path(location.path)), Store.open(location, may_be_new=True) as store:
            before = status_of(store)
            self._apply(store, settings)
            self._choose_roots(store, scans)
            if scans:
                self._take_in(store, scans)
            listing.list_changes(store)
            self._bring_in_people(store, known)
            self._scan_new_files(store)
            if store.catalogue.is_unfinished():
                give_ids(store)
                self._mark_copies(store)
            for folder in (each for each in known if isinstance(each, GalleryFolder)):
                galleries.bring_in_corrections(store, folder)
            self._finish(store)
            self._cut_crops(store)
            return before, status_of(store) | {"state": "finished"}

    def _check(self, location: Location) -> None:
        refuse_unsafe_place(location)
        if not (is_library(location) or self.photos or self.scan or self.gallery):
            raise FacereduceError(f"{location} is not a library. To make one, give its PHOTOS after it.")
        for photos in map(Location.parse, self.photos):
            if holds(location, photos):
                raise FacereduceError(f"{photos} would lie in the library. Give the library a folder of its own.")
            if not exists(photos) and not (is_library(location) and _is_root(location, photos)):
                raise FacereduceError(f"{photos} does not exist.")

    def _apply(self, store: Store, settings: Settings) -> None:
        if (earlier := store.settings).models and earlier.scanning != settings.scanning:
            self._say("With other models or options, every photo is scanned again. The decisions stay.")
        if settings != earlier:
            store.catalogue.set("is_unfinished", True)
            settings.save(store.decisions)
            store.catch_up()

    def _choose_roots(self, store: Store, scans: list[InputFile]) -> None:
        inputs = map(Location.parse, origin_of(scans)["inputs"] if scans and not self.photos else ())
        for location in filter(exists, [*map(Location.parse, self.photos), *inputs]):
            listing.remember(store, location)
        for location in map(Location.parse, self.drop):
            listing.drop(store, location)
        if scans and not roots_in(store.decisions):
            raise FacereduceError("the results' photos are not at their paths on this machine. Give their PHOTOS too.")

    def _take_in(self, store: Store, scans: list[InputFile]) -> None:
        from facereduce.jobs.library.intake import take_in_faces

        self._say("Taking in the scan")
        take_in_faces(store, FaceRows().read_files(scans))

    def _bring_in_people(self, store: Store, known: list[LibraryPeople | GalleryFolder]) -> None:
        settings = store.settings
        is_model_new = store.decisions.setting("portraits_embedded_by", settings.model) != settings.model
        if not known and not is_model_new:
            return
        embedder = EmbedPortraits(self.models(settings.models), self.device, self.workers_per_gpu, settings.turned)
        store.decisions.set("portraits_embedded_by", "" if is_model_new else settings.model)
        with open_workers(Options(**self.engine)) as workers:
            for each in known:
                if isinstance(each, GalleryFolder):
                    galleries.bring_in_photos(store, each, embedder, workers)
                else:
                    galleries.bring_in_people(store, each)
            if is_model_new:
                galleries.embed_again(store, embedder, workers)
        store.decisions.set("portraits_embedded_by", settings.model)

    def _scan_new_files(self, store: Store) -> None:
        catalogue, settings = store.catalogue, store.settings
        if not (waiting := catalogue.value("SELECT count(*) FROM files WHERE state = 'waiting' AND is_here")):
            return
        from facereduce.jobs.library.intake import take_in_files
        from facereduce.jobs.library.running import run_despite_bad_input
        from facereduce.jobs.library.scan import SHORT_DIGEST, ScanNewFiles

        # A photo may have failed for a passing cause, such as a worker that ran out of memory.
        waiting += len(
            catalogue.rows("UPDATE files SET state = 'waiting' WHERE state = 'failed' AND is_here RETURNING 1")
        )
        options = {
            "min_face": settings.min_face,
            "turned": settings.turned,
            "device": self.device,
            "workers_per_gpu": self.workers_per_gpu,
        }
        while files := _next_batch(store):
            of_all = f" of the {waiting:,} that are left" if waiting > len(files) else ""
            self._say(f"Scanning {plural(len(files), 'file')}{of_all}")
            identity = [
                catalogue.setting("built_with"),
                catalogue.setting("id"),
                [file.stamp() for file in files.values()],
                catalogue.column(f"SELECT listed FROM files WHERE id IN {JSON_LIST}", json_list(files)),
            ]
            output = store.folder / SCANS / photo_digest(repr(identity).encode())
            output.parent.mkdir(0o700, exist_ok=True)
            known = catalogue.value("SELECT group_concat(substr(digest, 1, ?), '') FROM photos", SHORT_DIGEST)
            job = ScanNewFiles(self.models(settings.models), known or "", **options)
            result = run_despite_bad_input(
                job, list(files.values()), Location.parse(output), self.engine | {"print_summary": False}
            )
            take_in_files(store, files, result)
            store.delete(SCANS)
            waiting -= len(files)

    def _mark_copies(self, store: Store) -> None:
        from facereduce.jobs.library.copies import mark_copies

        self._say("Marking copies")
        mark_copies(store, self.engine | {"quiet": True})

    def _finish(self, store: Store) -> None:
        catalogue = store.catalogue
        ungrouped = "SELECT 1 FROM faces WHERE person IS NULL AND may_group AND group_number IS NULL LIMIT 1"
        if catalogue.is_unfinished() or store.is_behind() or catalogue.value(ungrouped):
            from facereduce.jobs.library.groups import group_new_faces

            catalogue.set("is_unfinished", True)
            self._say("Naming")
            store.catch_up(with_new_faces=True)
            self._say("Grouping")
            group_new_faces(store)
            with catalogue.changing():
                catalogue.set("is_unfinished", False)
                catalogue.set("counts", None)
                catalogue.set("counts", count_photos(store))
        store.delete(SCANS)

    def _cut_crops(self, store: Store) -> None:
        if photos := store.catalogue.column(f"SELECT id FROM photos WHERE NOT has_crops AND {is_here('photos.id')}"):
            from facereduce.jobs.library.crops import cut_crops

            self._say(f"Cutting the faces out of {plural(len(photos), 'photo')}, for review")
            cut_crops(store, photos)

    def _say(self, sentence: str) -> None:
        if not self.engine.get("quiet"):
            print(sentence, file=sys.stderr)


def _settings_at(location: Location) -> Settings:
    if not is_library(location):
        return Settings()
    with Store.open(location) as store:
        return store.settings


def _about(scans: list[InputFile]) -> dict[str, Any] | None:
    if not scans:
        return None
    if not (about := about_embeddings(scans))["dated"]:
        raise FacereduceError("results of 0.1.0 do not say which contents they are of. Give their PHOTOS instead.")
    return about


def _is_root(library: Location, photos: Location) -> bool:
    with Store.open(library) as store:
        return any(root.location == photos for root in roots_in(store.decisions).values())


def _next_batch(store: Store) -> dict[int, InputFile]:
    waiting = listing.files_where(store, "state = 'waiting' AND is_here ORDER BY files.id LIMIT ?", BATCH_FILES)
    starts = accumulate((file.size for file in waiting.values()), initial=0)
    return {id: file for (id, file), start in zip(waiting.items(), starts, strict=False) if start < BATCH_BYTES}
