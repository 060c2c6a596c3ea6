"""Finding and checking model files. It needs no torch, so a driver can do it quickly."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from facereduce.models.core.errors import ModelError


def cache_folder(owner: str = "facereduce") -> Path:
    named = Path(os.environ.get("XDG_CACHE_HOME", ""))  # which counts only if it is absolute, by its specification
    return (named if named.is_absolute() else Path.home() / ".cache") / owner


def models_folder() -> Path:
    return Path(os.environ.get("FACEREDUCE_MODELS") or cache_folder() / "models").expanduser().absolute()


@dataclass(frozen=True)
class UsersFile:
    path: Path
    sha256: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "UsersFile":
        path = Path(path).expanduser().absolute()
        return cls(path, digest(path))

    @property
    def name(self) -> str:
        return self.path.name

    def checked_path(self) -> Path:
        """The file as this machine has it, which on a cluster may not be what the driver saw."""
        if digest(self.path) != self.sha256:
            raise ModelError(f"{self.path} is not the same file on every node. Give all nodes the same one.")
        return self.path


@dataclass(frozen=True)
class PublishedFile:
    """Each machine looks for it in its own folder of models, and fetches it if it must."""

    name: str
    size: int
    sha256: str
    urls: tuple[str, ...]  # its maker's copies
    in_torch_cache: bool = False  # another library may have fetched it already

    @property
    def path(self) -> Path:
        own = models_folder() / self.name
        if own.exists() or not self.in_torch_cache:
            return own
        torchs = Path(os.environ.get("TORCH_HOME") or cache_folder("torch")) / "checkpoints" / self.name
        return torchs if torchs.exists() else own

    def is_here(self) -> bool:
        return self.path.exists() and digest(self.path) == self.sha256

    def checked_path(self) -> Path:
        if not self.is_here():
            from facereduce.models.weights.download import fetch

            fetch(self, models_folder() / self.name)
        return self.path


ModelFile = UsersFile | PublishedFile


def digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}. Every node needs this file.") from None
