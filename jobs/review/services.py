"""What lasts from one request to the next."""

from typing import Any

from facereduce.jobs.review.probes import Probes
from facereduce.jobs.review.reviewed_library import ReviewedLibrary
from facereduce.jobs.review.updater import Updater
from facereduce.jobs.store.history import last_action
from facereduce.jobs.store.store import Store
from facereduce.models.pipeline.catalogue import Path


class Services:
    def __init__(self, folder: Path) -> None:
        self.library = ReviewedLibrary(folder)
        self.updater, self.probes = Updater(self.library.location), Probes()

    def close(self) -> None:
        self.updater.stop()
        self.library.follower.close()

    def pulse(self, store: Store) -> dict[str, Any]:
        """What an open page needs to know. Its `stamp` changes whenever the page might."""
        is_updating, is_behind, error = self.updater.is_any_running(), store.is_behind(), self.library.follower.error
        versions = store.catalogue.setting("version"), store.decisions.revision(), last_action(store.decisions)
        return {
            "stamp": f"{hash((*versions, is_updating, *self.updater.lines)):x}",
            "is_updating": is_updating,
            "needs_update": not is_updating and store.catalogue.is_unfinished(),
            "is_learning": is_behind and not error,
            "error": is_behind and error,
        }
