"""An output's note of whom it has forgotten, so that no rerun brings them back. It holds no embedding and no name."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError
from facereduce.jobs.results.names import whole_name
from facereduce.toolkit import Location

FILE_NAME = "forgotten.json"
FORMAT = 2


class Spot(NamedTuple):
    """The centre of a forgotten face. The digest finds it again under another id."""

    image_id: str
    digest: str | None
    x: float
    y: float


class Forgotten:
    def __init__(self, salt: str = "", names: Iterable[str] = (), spots: Iterable[Spot] = ()) -> None:
        self._salt, self._hashed_names = salt, set(names)
        self._spots: dict[str, set[Spot]] = {}  # by id, and again by digest
        self.add((), spots)

    @classmethod
    def at(cls, state: Location) -> "Forgotten":
        if not (state / FILE_NAME).stat():
            return cls()
        try:
            stored = json.loads((state / FILE_NAME).read())
            if stored["format"] > FORMAT:
                raise FacereduceError(f"{state / FILE_NAME} is from a later release. Upgrade facereduce.")
            return cls(stored["salt"], stored["names"], map(Spot._make, stored["spots"]))
        except (ValueError, KeyError, TypeError):
            raise FacereduceError(f"{state / FILE_NAME} is damaged. Delete it, and run `forget` again.") from None

    def __bool__(self) -> bool:
        return bool(self._hashed_names or self._spots)

    @property
    def spots(self) -> set[Spot]:
        return set().union(*self._spots.values())

    def add(self, names: Iterable[str], spots: Iterable[Spot]) -> None:
        for name in names:
            self._salt = self._salt or os.urandom(16).hex()
            self._hashed_names.add(self._hashed(name))
        for spot in spots:
            for key in filter(None, [spot.image_id, spot.digest]):
                self._spots.setdefault(key, set()).add(spot)

    def save(self, state: Location) -> None:
        stored = {"format": FORMAT, "salt": self._salt, "names": sorted(self._hashed_names), "spots": list(self.spots)}
        (state / FILE_NAME).write(json.dumps(stored).encode(), private=True)

    def has_name(self, name: str) -> bool:
        return bool(self._hashed_names) and self._hashed(name) in self._hashed_names

    def among_names(self, names: Any) -> np.ndarray:
        """For an Arrow array of them."""
        gone = [name for name in pc.unique(names).drop_null().to_pylist() if self.has_name(name)]
        return pc.is_in(names, pa.array(gone, pa.string())).to_numpy(zero_copy_only=False)

    def spots_in(self, image_id: str, digest: str | None) -> set[Spot]:
        """Not those of another photo that once had this id."""
        spots = self._spots.get(image_id, set()) | self._spots.get(digest or "", set())
        return {spot for spot in spots if not (spot.digest and digest) or spot.digest == digest}

    def _hashed(self, name: str) -> str:
        return hashlib.sha256(f"{self._salt}{whole_name(name)}".encode()).hexdigest()
