"""Operator calls and host syncs for one group of photos on a card's path, from frames to embeddings.

They are counted on the CPU, where copies to the host do not show. Needs FACEREDUCE_WEIGHTS.
"""

from typing import Any

import torch
from measure import SHARED, row, table
from torch.utils._python_dispatch import TorchDispatchMode

from facereduce.models.compute.devices import Backend
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.models.pipeline.pipeline import CARD_PIXELS, FacePipeline, Search


class OperatorCount(TorchDispatchMode):
    """A sync is an operator whose result, or its shape, the host needs."""

    calls = syncs = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        by_mask = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.calls += not operator.is_view
        self.syncs += by_mask or name in ("nonzero", "item", "_local_scalar_dense", "equal")
        return operator(*args, **(kwargs or {}))


if __name__ == "__main__":
    table("Group", "Operator calls", "Syncs")
    for embedder in "sface", "facenet":
        pipeline = FacePipeline(ModelChoice(embedder=embedder).models(embeds=True), Backend(torch.device("cpu"), False))
        pipeline.group_pixels, pipeline.identifier.crops_at_once = CARD_PIXELS, 512
        for kind, folder, count in ("portrait", "lfw", 1), ("portraits", "lfw", 128), ("scenes", "wider", 16):
            paths = sorted((SHARED / "data" / folder / "photos").rglob("*.jpg"))[:count]
            with OperatorCount() as counted:
                pipeline([path.read_bytes() for path in paths], Search())
            row(f"{embedder}, {count} {kind}", counted.calls, counted.syncs)
