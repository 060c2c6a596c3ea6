"""An output's note of whom it has forgotten, so that no rerun brings them back. It holds no embedding and no name."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.toolkit import Location

FILE_NAME = "forgotten.json"
FORMAT = 3


class Forgotten:
    def __init__(self, salt: str = "", names: Iterable[str] = (), spots: Iterable[Spot] = ()) -> None:
        self._salt, self._hashed_names = salt, set(names)
        self.spots = Spots(spots)
        self.is_also_gone: Callable[[str], bool] | None = None  # for names of which only another hash is known

    @classmethod
    def at(cls, state: Location) -> "Forgotten":
        if not (state / FILE_NAME).stat():
            return cls()
        try:
            stored = json.loads((state / FILE_NAME).read())
            if stored["format"] > FORMAT:
                raise FacereduceError(f"{state / FILE_NAME} is from a later release. Upgrade facereduce.")
            return cls(stored["salt"], stored["names"], map(Spot.stored, stored["spots"]))
        except (ValueError, KeyError, TypeError):
            raise FacereduceError(f"{state / FILE_NAME} is damaged. Delete it, and run `forget` again.") from None

    def __bool__(self) -> bool:
        return bool(self._hashed_names or self.spots.all)

    def add(self, names: Iterable[str], spots: Iterable[Spot]) -> None:
        for name in names:
            self._salt = self._salt or os.urandom(16).hex()
            self._hashed_names.add(self._hashed(name))
        self.spots.add(spots)

    def save(self, state: Location) -> None:
        stored = {"format": FORMAT, "salt": self._salt, "names": sorted(self._hashed_names)}
        stored["spots"] = list(self.spots.all)
        (state / FILE_NAME).write(json.dumps(stored).encode(), private=True)

    def allow(self, name: str) -> None:
        self._hashed_names.discard(self._hashed(name))

    def stored_names(self) -> tuple[str, list[str]]:
        """The first two arguments of a new one."""
        return self._salt, sorted(self._hashed_names)

    def has_name(self, name: str) -> bool:
        is_noted = bool(self._hashed_names) and self._hashed(name) in self._hashed_names
        return is_noted or bool(self.is_also_gone and self.is_also_gone(name))

    def among_names(self, names: Any) -> np.ndarray:
        """For an Arrow array of them."""
        gone = [name for name in pc.unique(names).drop_null().to_pylist() if self.has_name(name)]
        return pc.is_in(names, pa.array(gone, pa.string())).to_numpy(zero_copy_only=False)

    def _hashed(self, name: str) -> str:
        return hashlib.sha256(f"{self._salt}{whole_name(name)}".encode()).hexdigest()
