"""`library update`: list, scan what is new, mark copies, name and group. After a kill, the next one goes on."""

import pathlib
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, GalleryFolder, check_rate
from facereduce.jobs.faces.model_job import WORKERS_PER_GPU, model_errors_are_fatal
from facereduce.jobs.library import galleries, listing
from facereduce.jobs.library.folder import holds, make_folder, refuse_unsafe_place
from facereduce.jobs.library.status import count_photos, status_of
from facereduce.jobs.results.face_rows import FaceRows, about_embeddings
from facereduce.jobs.results.provenance import origin_of
from facereduce.jobs.store.as_gallery import LibraryPeople
from facereduce.jobs.store.database import LISTED, listed
from facereduce.jobs.store.roots import exists, roots_in
from facereduce.jobs.store.rows import places_where
from facereduce.jobs.store.settings import Settings
from facereduce.jobs.store.store import SCANS, Store, is_library
from facereduce.jobs.store.updating import sole_update
from facereduce.models.core.min_face import MinFace
from facereduce.models.pipeline.catalogue import ModelChoice, Models, Path, how_to_name
from facereduce.toolkit import (
    Claimant,
    InputFile,
    Location,
    Options,
    distinct_ids,
    list_inputs,
    open_workers,
    photo_digest,
)

ORDER_FILES, ORDER_BYTES = 50_000, 64 << 30  # the most in one run of the engine


@dataclass
class Update:
    """What one is asked to do. The options from `detector` to `false_name_rate` are remembered."""

    photos: Sequence[Path] = ()
    gallery: Sequence[Path] = ()
    scan: Sequence[Path] = ()
    drop: Sequence[Path] = ()
    detector: str | None = None
    embedder: Path | None = None
    weights: Path | None = None
    min_face: str | float | None = None
    turned: bool | None = None
    false_name_rate: float | None = None
    device: str = "auto"
    workers_per_gpu: int = WORKERS_PER_GPU
    engine: dict[str, Any] = field(default_factory=dict)  # options of `run`

    def perform(self, location: Location) -> tuple[dict[str, Any], dict[str, Any]]:
        """Gives the status before and after."""
        self._check(location)
        known = [LibraryPeople.at(each) or GalleryFolder(Location.parse(each)) for each in self.gallery]
        scans = list_inputs(self.scan, FaceRows()) if self.scan else []
        settings = self._settings(location, _about(scans))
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
            if store.catalogue.setting("is_unfinished"):
                _give_ids(store)
            for folder in (each for each in known if isinstance(each, GalleryFolder)):
                galleries.bring_in_corrections(store, folder)
            self._finish(store)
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

    def _settings(self, location: Location, scanned: dict[str, Any] | None) -> Settings:
        """Before anything changes, so that a mistaken option costs nothing."""
        settings = Settings()
        if is_library(location):
            with Store.open(location) as store:
                settings = store.settings
        given = {
            "min_face": self.min_face and str(self.min_face),
            "turned": self.turned,
            "false_name_rate": self.false_name_rate,
        }
        settings = replace(settings, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
        check_rate(settings.false_name_rate)
        with model_errors_are_fatal():
            MinFace.parse(settings.min_face)
            if self.detector or self.embedder or self.weights or not settings.models:
                models = self._models(settings.models or scanned)
                models.fetch()
                settings = replace(
                    settings,
                    models=models.describe(),
                    measured=asdict(models.thresholds) if models.thresholds else None,
                )
        if scanned and scanned["model"]["sha256"] != settings.model:
            raise FacereduceError(f"the results are of another model than the library. {how_to_name(scanned['model'])}")
        return settings

    def _models(self, earlier: dict[str, Any] | None) -> Models:
        choice = ModelChoice(self.detector, self.embedder, self.weights)
        with model_errors_are_fatal():
            models = choice.models(embeds=True, earlier=earlier)
            is_another = earlier and models.embedder and models.embedder.name != earlier["model"]["name"]
            return choice.models(embeds=True) if is_another else models  # which has its own default detector

    def _apply(self, store: Store, settings: Settings) -> None:
        if (earlier := store.settings).models and earlier.scanning != settings.scanning:
            self._say("With other models or options, every photo is scanned again. The decisions stay.")
        if (earlier.scanning, earlier.models, earlier.false_name_rate) != (
            settings.scanning,
            settings.models,
            settings.false_name_rate,
        ):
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
        if not known and not store.decisions.value("SELECT 1 FROM portraits WHERE model != ?", settings.model):
            return
        embedder = EmbedPortraits(self._models(settings.models), self.device, self.workers_per_gpu, settings.turned)
        with open_workers(Options(**self.engine)) as workers:
            for each in known:
                if isinstance(each, GalleryFolder):
                    galleries.bring_in_photos(store, each, embedder, workers)
                else:
                    galleries.bring_in_people(store, each)
            galleries.embed_again(store, embedder, workers)

    def _scan_new_files(self, store: Store) -> None:
        catalogue, settings = store.catalogue, store.settings
        if not (waiting := catalogue.value("SELECT count(*) FROM files WHERE state = 'waiting' AND is_here")):
            return
        from facereduce.jobs.library.intake import take_in_files
        from facereduce.jobs.library.running import run_despite_bad_input
        from facereduce.jobs.library.scan import ScanNewFiles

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
        while files := _next_order(store):
            self._say(f"Scanning {len(files):,} files" + f" of the {waiting:,} that are left" * (waiting > len(files)))
            identity = [
                catalogue.setting("made_for"),
                catalogue.setting("born"),
                [file.stamp() for file in files.values()],
                catalogue.column(f"SELECT listed FROM files WHERE id IN {LISTED}", listed(files)),
            ]
            output = store.folder / SCANS / photo_digest(repr(identity).encode())
            output.parent.mkdir(0o700, exist_ok=True)
            job = ScanNewFiles(
                self._models(settings.models),
                (digest for (digest,) in catalogue.execute("SELECT digest FROM photos")),
                **options,
            )
            result = run_despite_bad_input(
                job, list(files.values()), Location.parse(output), self.engine | {"sums_up": False}
            )
            take_in_files(store, files, result)
            shutil.rmtree(output.parent)
            waiting -= len(files)

    def _finish(self, store: Store) -> None:
        catalogue = store.catalogue
        has_ungrouped = catalogue.value(
            "SELECT 1 FROM faces WHERE person IS NULL AND may_group AND group_number IS NULL LIMIT 1"
        )
        if catalogue.setting("is_unfinished") or not catalogue.setting("counts") or store.is_behind() or has_ungrouped:
            from facereduce.jobs.library.copies import mark_copies
            from facereduce.jobs.library.groups import group_new_faces

            catalogue.set("is_unfinished", True)
            for step, perform in [
                ("Marking copies", lambda: mark_copies(store, self.engine | {"quiet": True})),
                ("Naming", lambda: store.catch_up(with_new_faces=True)),
                ("Grouping", lambda: group_new_faces(store)),
            ]:
                self._say(step)
                perform()
            with catalogue.changing():
                catalogue.set("is_unfinished", False)
                catalogue.set("counts", None)
                catalogue.set("counts", count_photos(store))
        if (store.folder / SCANS).exists():
            shutil.rmtree(store.folder / SCANS)

    def _say(self, sentence: str) -> None:
        if not self.engine.get("quiet"):
            print(sentence, file=sys.stderr)


def _about(scans: list[InputFile]) -> dict[str, Any] | None:
    if not scans:
        return None
    if not (about := about_embeddings(scans))["dated"]:
        raise FacereduceError("results of 0.1.0 do not say which contents they are of. Give their PHOTOS instead.")
    return about


def _is_root(library: Location, photos: Location) -> bool:
    with Store.open(library) as store:
        return any(root.location == photos for root in roots_in(store.decisions).values())


def _next_order(store: Store) -> dict[int, InputFile]:
    order, size = {}, 0
    for id, file in listing.files_where(
        store, "state = 'waiting' AND is_here ORDER BY files.id LIMIT ?", ORDER_FILES
    ).items():
        if size < ORDER_BYTES:
            order[id], size = file, size + file.size
    return order


def _give_ids(store: Store) -> None:
    """As `faces` would: each photo's path below its root or in its archive, and more of it where those clash."""
    catalogue = store.catalogue
    with catalogue.changing():
        catalogue.run("UPDATE places SET image_id = key WHERE image_id != key")
        clashing = "key IN (SELECT key FROM places GROUP BY key HAVING count(*) > 1) AND is_here ORDER BY places.id"
        places = [place for some in places_where(store, clashing) for place in some]
        claimants = [
            Claimant(each.key, each.source.removesuffix(f"/{each.key}") if each.is_loose else each.source)
            for each in places
        ]

        def are_keys(texts: list[str]) -> list[bool]:
            keys = set(catalogue.column(f"SELECT key FROM places_here WHERE key IN {LISTED}", listed(texts)))
            return [text in keys for text in texts]

        ids = zip(distinct_ids(claimants, are_keys), (place.id for place in places), strict=True)
        catalogue.executemany("UPDATE places SET image_id = ? WHERE id = ?", ids)
