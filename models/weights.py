"""Finding, fetching and checking FaceNet's weights. It needs no torch, so a driver can do it quickly."""

import hashlib
import os
import shutil
import sys
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from facereduce.models.errors import ModelError

URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt"
SHA256 = "281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b"


@dataclass(frozen=True)
class Weights:
    path: Path
    sha256: str

    def checked_path(self) -> Path:
        """The file as this machine has it, which on a cluster may not be what the driver saw."""
        if self.sha256 == SHA256 and not self.path.exists():
            return _default_weights().path
        if _digest(self.path) != self.sha256:
            raise ModelError(f"{self.path} is not the same file on every node. Give all nodes the same weights.")
        return self.path


def cache_folder(owner: str = "facereduce") -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / owner


def find_weights(given: str | os.PathLike[str] | None = None) -> Weights:
    """The given file, or `FACEREDUCE_WEIGHTS`, or the VGGFace2 model, fetched once into torch's cache."""
    if given := given or os.environ.get("FACEREDUCE_WEIGHTS"):
        path = Path(given).expanduser().absolute()
        return Weights(path, _digest(path))
    return _default_weights()


def _default_weights() -> Weights:
    path = Path(os.environ.get("TORCH_HOME") or cache_folder("torch")) / "checkpoints" / Path(URL).name
    if not path.exists() or _digest(path) != SHA256:
        _download(path)
    return Weights(path, SHA256)


def _download(path: Path) -> None:
    print(f"Fetching FaceNet's weights (112 MB) into {path}", file=sys.stderr)
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urlopen(URL, timeout=30) as response, partial.open("wb") as file:
            shutil.copyfileobj(response, file)
        if _digest(partial) != SHA256:
            raise OSError("the download does not have the expected checksum")
        partial.replace(path)
    except (OSError, HTTPException) as error:
        raise ModelError(
            f"could not fetch FaceNet's weights: {error}. "
            f"Download {URL} another way and pass it with --weights FILE or FACEREDUCE_WEIGHTS."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ModelError(
            f"cannot read the weights {path}: {error.strerror}. --weights must name a file that every node has."
        ) from None
