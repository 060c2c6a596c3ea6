from importlib.util import find_spec
from pathlib import Path


def weights_folder() -> Path:
    # Found without importing the package, which would cost every worker a second for torchvision.
    package = find_spec("facenet_pytorch")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("facenet-pytorch is not installed")
    return Path(package.origin).parent / "data"
