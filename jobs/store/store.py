"""A library's folder, opened. Decisions are saved first, and whoever opens it next has the catalogue follow them."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from facereduce import FacereduceError
from facereduce.jobs.store import catalogue, decisions
from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.database import LISTED, listed
from facereduce.jobs.store.decisions import BACKUPS, Decisions
from facereduce.jobs.store.placing import place_verdicts
from facereduce.jobs.store.roots import follow_library
from facereduce.jobs.store.settings import Settings
from facereduce.jobs.store.suggestions import Suggestions
from facereduce.jobs.store.updating import is_being_updated
from facereduce.toolkit import Location

SCANS, CACHE = "scans", "cache"  # folders: the engine's work under way, and what is quickly made again


def is_library(location: Location) -> bool:
    return not location.root and os.path.isfile(f"{location.path}/{decisions.FILE_NAME}")


class Store:
    def __init__(self, folder: Path, decisions: Decisions, catalogue: Catalogue) -> None:
        self.folder, self.decisions, self.catalogue = folder, decisions, catalogue

    @classmethod
    @contextmanager
    def open(cls, location: Location, may_be_new: bool = False) -> Iterator["Store"]:
        if not may_be_new and not is_library(location):
            raise FacereduceError(f"{location} is not a library. `facereduce library update LIB PHOTOS` makes one.")
        folder = Path(location.path)
        with ExitStack() as opened:
            decided = opened.enter_context(closing(Decisions(folder / decisions.FILE_NAME)))
            with decided.plain_errors():
                follow_library(decided)
            store = cls(folder, decided, opened.enter_context(closing(Catalogue(folder / catalogue.FILE_NAME))))
            with store.catalogue.plain_errors():
                if store.is_behind():
                    store.catch_up()
                if decided.setting("must_scrub"):
                    store.scrub()
                yield store

    @property
    def settings(self) -> Settings:
        return Settings.of(self.decisions)

    def catch_up(self, with_new_faces: bool = False) -> None:
        with self.catalogue.changing():
            self._place_changes()
            suggestions = Suggestions(self.catalogue, self.decisions)
            suggestions.take_in_new_faces() if with_new_faces else suggestions.follow()

    def place_on_new(self, photos: Iterable[int]) -> None:
        """Any verdicts on photos that are new, or newly known as copies. Names follow at the end of the update."""
        self._place_changes()
        place_verdicts(self.catalogue, self.decisions, photos, had_some=False)

    def _place_changes(self) -> None:
        photos: list[int] = []
        catalogue, revision, applied = self.catalogue, self.decisions.revision(), self.catalogue.setting("revision", 0)
        if catalogue.setting("made_for") != self._purpose():
            catalogue.empty()
            catalogue.set("made_for", self._purpose())
            catalogue.set("born", os.urandom(8).hex())
            applied = 0
        digests, people = self.decisions.changes_since(applied if applied <= revision else 0)
        if applied > revision:  # the decisions were restored from a backup
            decided = catalogue.column(
                "SELECT id FROM faces WHERE verdict IS NOT NULL UNION SELECT face FROM rejections"
            )
            photos, people = catalogue.photos_of(decided), people + catalogue.column("SELECT person FROM looks")
        catalogue.executemany("INSERT OR IGNORE INTO unlearnt VALUES (?)", zip(people))
        catalogue.set("revision", revision)
        touched = catalogue.column(f"SELECT id FROM photos WHERE digest IN {LISTED}", listed(digests))
        place_verdicts(catalogue, self.decisions, [*photos, *touched])

    def scrub(self) -> None:
        """After `forget`: whatever else might hold what it has erased. SQLite has overwritten its free pages."""
        for backup in self.folder.glob(BACKUPS):
            backup.unlink()
        for name in [CACHE] if is_being_updated(self.folder) else [CACHE, SCANS]:  # an update deletes its own
            if (self.folder / name).exists():
                shutil.rmtree(self.folder / name)
        self.catalogue.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        self.decisions.set("must_scrub", False)

    def _purpose(self) -> list[object]:
        return [self.decisions.identity(), *self.settings.scanning]

    def is_behind(self) -> bool:
        is_its_own = self.catalogue.setting("made_for") == self._purpose()
        return not is_its_own or self.catalogue.setting("revision") != self.decisions.revision()
