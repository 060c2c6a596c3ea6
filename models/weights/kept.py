"""What takes time to make and can be made again, kept in the user's cache."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import TypeVar

import numpy as np

from facereduce.models.weights.files import cache_folder, digest

Made = TypeVar("Made")
_DIGEST_BYTES = hashlib.sha256().digest_size


def made_once(make: Callable[[], Made], recipe: str, sources: tuple[Path, ...]) -> Made:
    """It is made again if the recipe changes, or any of the source files that make it."""
    name = "made/" + hashlib.sha256(f"{recipe} {_digests(sources)}".encode()).hexdigest()[:32]
    if content := recall(name):
        return pickle.loads(content)
    keep(name, pickle.dumps(made := make()))
    return made


def read_once(read: Callable[[Path], Made]) -> Callable[[Path], Made]:
    """For a reader of a model's weights, which then spares later runs the import of `onnx`: half a second."""
    sources = Path(read.__code__.co_filename), Path(__file__).with_name("onnx_weights.py")

    @wraps(read)
    def read_or_recall(path: Path) -> Made:
        return made_once(lambda: read(path), f"{digest(path)} {np.__version__}", sources)

    return read_or_recall


@cache
def _digests(sources: tuple[Path, ...]) -> list[str]:
    return list(map(digest, sources))


def recall(name: str) -> bytes | None:
    """None unless it is there and whole, since damaged machine code or weights would give wrong results."""
    with suppress(OSError), (cache_folder() / name).open("rb") as file:
        checksum, content = file.read(_DIGEST_BYTES), file.read()
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


def keep(name: str, content: bytes) -> None:
    path = cache_folder() / name
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    with suppress(OSError):  # a home that is read-only or full costs time at each start, and nothing else
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
