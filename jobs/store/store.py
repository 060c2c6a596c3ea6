"""A library's folder, opened. Decisions are saved first, and whoever opens it next has the catalogue follow them."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from facereduce import FacereduceError
from facereduce.jobs.store import catalogue, decisions
from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.database import JSON_LIST, json_list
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


def refuse_lost_decisions(location: Location) -> None:
    entry = (location / decisions.FILE_NAME).stat()
    if (location / catalogue.FILE_NAME).stat() and not (entry and entry.size):
        raise FacereduceError(f"{location} has lost its {decisions.FILE_NAME}. Restore it, or delete the folder.")


class Store:
    def __init__(self, folder: Path, decisions: Decisions, catalogue: Catalogue) -> None:
        self.folder, self.decisions, self.catalogue = folder, decisions, catalogue

    @classmethod
    @contextmanager
    def open(cls, location: Location, may_be_new: bool = False, catches_up: bool = True) -> Iterator["Store"]:
        if not may_be_new and not is_library(location):
            raise FacereduceError(f"{location} is not a library. `facereduce library update LIB PHOTOS` makes one.")
        folder = Path(location.path)
        refuse_lost_decisions(location)
        with ExitStack() as opened:
            decided = opened.enter_context(closing(Decisions(folder / decisions.FILE_NAME)))
            with decided.plain_errors():
                follow_library(decided)
            store = cls(folder, decided, opened.enter_context(closing(Catalogue(folder / catalogue.FILE_NAME))))
            with store.catalogue.plain_errors():
                if catches_up and store.is_behind():
                    store.catch_up()
                if catches_up and decided.setting("to_scrub"):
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
        place_verdicts(self.catalogue, self.decisions, photos, had_verdicts=False)

    def _place_changes(self) -> None:
        photos: list[int] = []
        catalogue, revision, applied = self.catalogue, self.decisions.revision(), self.catalogue.setting("revision", 0)
        if catalogue.setting("built_with") != self._built_with():
            catalogue.empty()
            catalogue.set("built_with", self._built_with())
            catalogue.set("id", os.urandom(8).hex())
            applied = 0
        digests, people = self.decisions.changes_since(applied if applied <= revision else 0)
        if applied > revision:  # the decisions were restored from a backup
            decided = catalogue.column(
                "SELECT id FROM faces WHERE verdict IS NOT NULL UNION SELECT face FROM rejections"
            )
            photos, people = catalogue.photos_of(decided), people + catalogue.column("SELECT person FROM looks")
        catalogue.executemany("INSERT OR IGNORE INTO people_to_relearn VALUES (?)", zip(people))
        catalogue.set("revision", revision)
        touched = catalogue.column(f"SELECT id FROM photos WHERE digest IN {JSON_LIST}", json_list(digests))
        place_verdicts(catalogue, self.decisions, [*photos, *touched])

    def scrub(self, wait_seconds: float = 0) -> bool:
        """After `forget`: whatever else might hold what it has erased. SQLite has overwritten its free pages.

        What is in use is left to whoever opens the library next. Gives whether all is done.
        """
        left = set(self.decisions.setting("to_scrub", ()))
        if "files" in left:
            for backup in self.folder.glob(BACKUPS):
                backup.unlink(missing_ok=True)
            self.delete(CACHE)
            left.remove("files")
        if "scans" in left and not ((self.folder / SCANS).exists() and is_being_updated(self.folder)):
            self.delete(SCANS)
            left.remove("scans")
        if "log" in left and self.catalogue.empty_log(wait_seconds):
            left.remove("log")
        self.decisions.set("to_scrub", sorted(left))
        return not left

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder / name)

    def _built_with(self) -> list[object]:
        return [self.decisions.identity(), *self.settings.scanning]

    def is_behind(self) -> bool:
        is_its_own = self.catalogue.setting("built_with") == self._built_with()
        return not is_its_own or self.catalogue.setting("revision") != self.decisions.revision()
