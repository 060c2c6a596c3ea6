"""`facereduce models`: what there is, under which licence, and whether this machine has it."""

from facereduce import FacereduceError
from facereduce.jobs.faces.model_job import model_errors_are_fatal
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.detectors.mtcnn.weights import weights_folder
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.embedders.facenet import FaceNet
from facereduce.models.embedders.sface import SFace
from facereduce.models.pipeline.catalogue import facenet_weights
from facereduce.models.weights.files import ModelFile, PublishedFile, models_folder


def list_models(names: list[str], fetch: bool) -> None:
    with model_errors_are_fatal():
        models: list[YuNet | SFace | Mtcnn | FaceNet] = [YuNet(), SFace(), Mtcnn(), FaceNet(facenet_weights())]
        if unknown := set(names) - {model.name for model in models}:
            raise FacereduceError(f"there is no model {min(unknown)!r}, only {', '.join(m.name for m in models)}")
        rows = [("Model", "Role", "Size", "Here", "Licence")]
        for model in models:
            if not names or model.name in names:
                if fetch and model.file:
                    model.file.checked_path()
                role = "detector" if isinstance(model, YuNet | Mtcnn) else "embedder"
                rows.append((model.name, role, *_size_and_presence(model.file), model.licence))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"\nFiles are fetched into {models_folder()}, at first use or with --fetch. FACEREDUCE_MODELS changes that.")


def _size_and_presence(file: ModelFile | None) -> tuple[str, str]:
    if isinstance(file, PublishedFile):
        size, presence = file.size, "yes" if file.is_here() else "damaged" if file.path.exists() else "no"
    elif file:
        size, presence = file.path.stat().st_size, "yes (FACEREDUCE_WEIGHTS)"
    else:
        size, presence = sum(path.stat().st_size for path in weights_folder().glob("*.pt")), "yes (installed)"
    return f"{size / 1e6:.1f} MB", presence
