"""What takes time to make and can be made again, kept in the user's cache."""

import hashlib
import os
from contextlib import suppress

from facereduce.models.weights.files import cache_folder

_DIGEST_BYTES = hashlib.sha256().digest_size


def recall(name: str) -> bytes | None:
    """None unless it is there and whole, since damaged machine code or weights would give wrong results."""
    with suppress(OSError), (cache_folder() / name).open("rb") as file:
        digest, content = file.read(_DIGEST_BYTES), file.read()
        if hashlib.sha256(content).digest() == digest:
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
