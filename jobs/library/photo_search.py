"""Finding a library's photos by their people, date and folder. Of copies, only the best is found."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from facereduce import FacereduceError
from facereduce.jobs.duplicates.keeping import is_in_a_bin
from facereduce.jobs.library.status import count_photos
from facereduce.jobs.results.names import fold
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.rows import PLACES, Place, bases_of, places_where
from facereduce.jobs.store.store import Store
from facereduce.toolkit import printable

UNDATED = "undated"  # which sorts after every date
_DATE = f"coalesce(taken, '{UNDATED}')"  # as in the index
_PICTURES_OF_OWNER = "SELECT picture FROM faces JOIN photos ON photos.id = photo WHERE owner = ?"


class PhotoSearch:
    def __init__(
        self,
        store: Store,
        owners: Sequence[int] = (),
        date: str | None = None,
        folder: str | None = None,
        among: Iterable[str] | None = None,
    ) -> None:
        """An owner is a person, or minus a group's number. `among` are digests. Both count for a photo's copies too."""
        self._store, self._has_folder = store, bool(folder)
        pictures: list[tuple[str, object]] = [(_PICTURES_OF_OWNER, owner) for owner in owners]
        if among is not None:
            pictures.append((f"SELECT picture FROM photos WHERE digest IN {JSON_LIST}", json_list(among)))
        self._pictures = " INTERSECT ".join(query for query, _ in pictures), [value for _, value in pictures]
        self._of_places, self._parameters = "is_here AND photo IS NOT NULL", []
        if date:
            if not re.fullmatch(r"\d{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01]))?)?", date):
                raise FacereduceError(f"a date is a year, a month or a day, such as 2023-06, and not {date}")
            self._of_places += " AND taken LIKE ?"
            self._parameters.append(f"{date}%")
        if folder:
            self._define_is_in_folder(fold(folder))
            self._of_places += " AND is_in_folder(root, files.path, key)"

    def all(self) -> list[Place]:
        """Oldest first."""
        best = self._best_copies(*self._pictures).values()
        return sorted(best, key=lambda place: (place.taken or UNDATED, place.path))

    def count(self) -> int:
        condition, parameters = self._condition(*self._pictures)
        if not parameters and not self._has_folder:
            return (counts := count_photos(self._store)).photos - counts.copies
        return self._store.catalogue.value(
            f"SELECT count(DISTINCT picture) FROM {PLACES} WHERE {condition}", *parameters
        )

    def after(self, key: tuple[Any, ...], at_once: int) -> Iterator[Place]:
        """In the order of `key_in_search`, from the start if `key` is empty. It reads only as far as it is asked."""
        condition, parameters = self._condition(*self._pictures)
        key, order = key or ("", 0, 0), f"{_DATE}, file, places.id"
        condition += f" AND {_DATE} >= ? AND ({order}) > (?, ?, ?) ORDER BY {order}"
        for places in places_where(self._store, condition, *parameters, key[0], *key, at_once=at_once):
            best = self._best_copies(
                "SELECT value FROM json_each(?)", [json_list(each.picture or 0 for each in places)]
            )
            yield from (each for each in places if best[each.picture].id == each.id)

    def _condition(self, pictures: str, parameters: list[object]) -> tuple[str, list[object]]:
        of_pictures = f" AND photo IN (SELECT id FROM photos WHERE picture IN ({pictures}))" if pictures else ""
        return self._of_places + of_pictures, [*self._parameters, *parameters]

    def _best_copies(self, pictures: str, parameters: list[object]) -> dict[int | None, Place]:
        condition, parameters = self._condition(pictures, parameters)
        best: dict[int | None, Place] = {}
        for places in places_where(self._store, condition, *parameters):
            for place in places:
                best[place.picture] = min(place, best.get(place.picture, place), key=rank_among_copies)
        return best

    def _define_is_in_folder(self, part: str) -> None:
        bases = bases_of(self._store)

        @lru_cache(1024)
        def has_part(folder: str) -> bool:
            return part in fold(f"{folder}/")

        def is_in_folder(root: int, file: bytes, key: str) -> bool:
            name = printable(os.fsdecode(file))
            path = f"{bases.get(root)}/{name}" + ("" if key == name else f"/{key}")
            return has_part(path.rpartition("/")[0])

        self._store.catalogue.define("is_in_folder", 3, is_in_folder)


def key_in_search(place: Place) -> tuple[str, int, int]:
    """Oldest first, and then as the files were listed."""
    return place.taken or UNDATED, place.file, place.id


def rank_among_copies(place: Place) -> tuple[Any, ...]:
    """Without reading them, as `dedup-images` does. Backups and names such as `a copy.jpg` make a path longer."""
    return (
        is_in_a_bin(place.path),
        -(place.width or 0),
        not place.taken,
        not place.is_loose,
        len(place.path),
        place.path,
    )
