"""The folders that a library remembers: those of its photos, and its exports."""

import os
from typing import Any, NamedTuple

from facereduce.jobs.store.decisions import Decisions
from facereduce.toolkit import Location


class Root(NamedTuple):
    id: int
    location: Location
    is_file: bool  # such as a zip

    @property
    def base(self) -> Location:
        """What its files' paths start from."""
        return self.location.parent if self.is_file else self.location


def roots_in(decisions: Decisions) -> dict[int, Root]:
    rows = decisions.rows("SELECT id, store, path, is_file FROM roots ORDER BY id")
    return {id: Root(id, Location(store, os.fsdecode(path)), is_file) for id, store, path, is_file in rows}


def save_root(decisions: Decisions, location: Location, id: int | None = None) -> None:
    decisions.run("REPLACE INTO roots VALUES (?, ?, ?, ?)", id, *_stored(location), bool(location.stat()))


def exports_in(decisions: Decisions) -> list[Location]:
    return [Location(store, os.fsdecode(path)) for store, path in decisions.rows("SELECT store, path FROM exports")]


def save_export(decisions: Decisions, location: Location) -> None:
    with decisions.transaction():
        decisions.run("INSERT INTO exports VALUES (?, ?)", *_stored(location))


def drop_export(decisions: Decisions, location: Location) -> None:
    decisions.run("DELETE FROM exports WHERE store = ? AND path = ?", *_stored(location))


def as_list(given: Any) -> list[Any]:
    """For an argument that may be one path or name, several, or None."""
    return [given] if isinstance(given, str | os.PathLike | Location) else list(given or ())


def exists(location: Location) -> bool:
    return bool(location.stat() or location.is_folder())


def follow_library(decisions: Decisions) -> None:
    """If the library has moved, those that have gone from their paths may have moved with it."""
    home, former = str(decisions.path.parent), decisions.setting("home")
    if home == former or not os.access(decisions.path, os.W_OK):
        return

    def moved(location: Location) -> Location | None:
        there = Location("", os.path.normpath(os.path.join(home, os.path.relpath(location.path, former or home))))
        return there if not location.root and exists(there) and there != location else None

    with decisions.transaction():
        for root in roots_in(decisions).values():
            if (there := moved(root.location)) and not exists(root.location):
                save_root(decisions, there, root.id)
        for export in exports_in(decisions):
            if there := moved(export):
                save_export(decisions, there)
        decisions.set("home", home)


def _stored(location: Location) -> tuple[str, bytes]:
    return location.root, os.fsencode(location.path)
