"""What takes time to make and can be made again, kept in the user's cache: machine code, and prepared weights."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import TypeVar

import numpy as np

from facereduce.models.weights.files import cache_folder, digest

Made = TypeVar("Made")
KEPT_SECONDS = 30 * 24 * 3600  # Older entries go when a new one is written, as after an upgrade.
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NO_CACHE = OSError, RuntimeError  # a home that is read-only, full or absent costs time at each start, and nothing else


def made_once(make: Callable[[], Made], recipe: str) -> Made:
    """The recipe must name all that the result depends on, the code that makes it too: see `digest_of_code`."""
    name = hashlib.sha256(recipe.encode()).hexdigest()[:32]
    if content := _recall(name):
        return pickle.loads(content)
    _keep(name, pickle.dumps(made := make()))
    return made


def digest_of_code(*sources: Path) -> str:
    """Call it at import time. Later, the files may be those of another release."""
    return " ".join(map(digest, sources))


def read_once(read: Callable[[Path], Made]) -> Callable[[Path], Made]:
    """For a reader of a model's weights, which then spares later runs the import of `onnx`: half a second."""
    code = digest_of_code(Path(read.__code__.co_filename), Path(__file__).with_name("onnx_weights.py"))

    @wraps(read)
    def read_or_recall(path: Path) -> Made:
        return made_once(lambda: read(path), f"{digest(path)} {code} {np.__version__}")

    return read_or_recall


def _recall(name: str) -> bytes | None:
    """An entry is unpickled, so it must be whole, and this user's own."""
    with suppress(*_NO_CACHE), (cache_folder() / "made" / name).open("rb") as file:
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            return content if checksum == _checksum(name, content) else None
    return None


def _keep(name: str, content: bytes) -> None:
    with suppress(*_NO_CACHE):
        (folder := cache_folder() / "made").mkdir(mode=0o700, parents=True, exist_ok=True)
        (partial := folder / f"{name}.{os.urandom(4).hex()}").touch(mode=0o600, exist_ok=False)
        try:
            partial.write_bytes(_checksum(name, content) + content)
            partial.replace(folder / name)
        finally:
            partial.unlink(missing_ok=True)
        for path in folder.iterdir():
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()


def _checksum(name: str, content: bytes) -> bytes:
    (checksum := hashlib.sha256(name.encode())).update(content)
    return checksum.digest()
