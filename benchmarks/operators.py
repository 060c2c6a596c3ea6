"""Operator calls and host syncs in one batch of the GPU detector, counted on the CPU as a stand-in for a card."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from measure import SHARED, row, table
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from facereduce.models.detector import Detector
from facereduce.models.torch_backend import TorchBackend


class Count(TorchDispatchMode):
    """A sync is an operator whose result, or its shape, the host needs."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        by_mask = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.counts["calls"] += not operator.is_view
        self.counts["syncs"] += by_mask or name in ("nonzero", "item", "_local_scalar_dense", "equal")
        return operator(*args, **(kwargs or {}))


if __name__ == "__main__":
    from facenet_pytorch import MTCNN

    detector, stock = Detector(TorchBackend(torch.device("cpu"))), MTCNN()
    table("Batch", "Operator calls", "Syncs", "Stock's calls")
    for name, folder, count in (
        ("portrait", "lfw", 1),
        ("portraits", "lfw", 128),
        ("scene", "wider", 1),
        ("scenes", "wider", 16),
    ):
        paths = sorted((SHARED / "data" / folder / "photos").rglob("*.jpg"))[:count]
        photos = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
        with Count() as ours:
            detector.detect(photos, [20] * count)
        with Count() as theirs:
            for photo in photos:
                stock.detect(photo)
        row(f"{count} {name}", ours.counts["calls"], ours.counts["syncs"], theirs.counts["calls"])
