"""The models that there are, which of them a run uses, and how an output records them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from facereduce.models.compute.protocols import Detector, Embedder
from facereduce.models.core.errors import ModelError
from facereduce.models.core.thresholds import Thresholds
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.embedders.arcface import ArcFaceFile
from facereduce.models.embedders.arcface.session import checked_session
from facereduce.models.embedders.facenet import VGGFACE2, FaceNet
from facereduce.models.embedders.sface import SFace
from facereduce.models.weights.files import ModelFile, UsersFile

DETECTORS: dict[str, Detector] = {"mtcnn": Mtcnn(), "yunet": YuNet()}
About = dict[str, Any]
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Models:
    detector: Detector
    embedder: Embedder | None = None

    @property
    def thresholds(self) -> Thresholds | None:
        return self.embedder.thresholds(self.detector.name) if self.embedder else None

    def fetch(self) -> None:
        for model in self.detector, self.embedder:
            if model and model.file:
                model.file.checked_path()

    def describe(self) -> About:
        embedder = self.embedder and _described(self.embedder.name, self.embedder.file)
        return {"detector": _described(self.detector.name, self.detector.file), "model": embedder}


@dataclass(frozen=True)
class ModelChoice:
    """The models that the user named."""

    detector: str | None = None
    embedder: Path | None = None
    weights: Path | None = None

    def __post_init__(self) -> None:
        if self.detector and self.detector not in DETECTORS:
            raise ModelError(f"--detector must be {' or '.join(DETECTORS)}, not {self.detector!r}")
        if (
            self.embedder
            and self.embedder not in ("facenet", "sface")
            and not str(self.embedder).lower().endswith(".onnx")
        ):
            raise ModelError(f"--embedder must be facenet, sface or an .onnx file, not {str(self.embedder)!r}")
        if self.weights and self.embedder not in (None, "facenet"):
            raise ModelError(f"--weights is for FaceNet, and cannot go with --embedder {self.embedder}")

    def models(self, embeds: bool, earlier: About | None = None) -> Models:
        """What is named wins. After it comes what made the `earlier` output, and then the defaults."""
        embedder = self._embedder(earlier and earlier["model"]) if embeds else None
        default = "mtcnn" if embedder is None or isinstance(embedder, FaceNet) else "yunet"
        return Models(DETECTORS[self.detector or (earlier["detector"]["name"] if earlier else default)], embedder)

    def _embedder(self, recorded: About | None) -> Embedder:
        if self.weights:
            return FaceNet(UsersFile.at(self.weights))
        if recorded and self.embedder in (None, recorded["name"]):
            return _embedder_that_made(recorded)
        if self.embedder == "facenet":
            return FaceNet(facenet_weights())
        if self.embedder in (None, "sface") or (file := UsersFile.at(str(self.embedder))).sha256 == SFace.file.sha256:
            return SFace()
        checked_session(file)
        return ArcFaceFile(file)


def facenet_weights() -> ModelFile:
    return UsersFile.at(path) if (path := os.environ.get("FACEREDUCE_WEIGHTS")) else VGGFACE2


def _embedder_that_made(recorded: About) -> Embedder:
    """Its file may have moved, or be on another machine."""
    if recorded["name"] == SFace.name:
        return SFace()
    is_facenet = recorded["name"] == FaceNet.name
    if is_facenet and recorded["sha256"] == VGGFACE2.sha256 and VGGFACE2.path.exists():
        return FaceNet()
    for file in _files_at(recorded.get("path"), is_facenet and os.environ.get("FACEREDUCE_WEIGHTS")):
        if file.sha256 == recorded["sha256"]:
            return FaceNet(file) if is_facenet else ArcFaceFile(file)
    if recorded["sha256"] == VGGFACE2.sha256:
        return FaceNet()
    raise ModelError(f"these results are of another model than any that is here. {how_to_name(recorded)}")


def how_to_name(recorded: About) -> str:
    if recorded["name"] == SFace.name:
        return "They were made with --embedder sface."
    option = "--weights" if recorded["name"] == FaceNet.name else "--embedder"
    return f"They were made with {recorded['file']} (SHA-256 {recorded['sha256'][:12]}). Pass that file with {option}."


def _files_at(*paths: Any) -> Iterator[UsersFile]:
    for path in filter(None, paths):
        with suppress(ModelError):
            yield UsersFile.at(path)


def _described(name: str, file: ModelFile | None) -> About:
    about: About = {"name": name} | ({"file": file.name, "sha256": file.sha256} if file else {})
    return about | ({"path": str(file.path)} if isinstance(file, UsersFile) else {})
