"""JPEGs through the decoders that some cards have in hardware."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from facereduce.models.compute.devices import nvidia_capability

WITH_DECODERS = (8, 0), (9, 0), (10, 0)  # compute capabilities: A100, H100 and H200, B200


class CardJpegs:
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    @classmethod
    def of(cls, device: torch.device) -> "CardJpegs | None":
        return cls(device) if nvidia_capability(device) in WITH_DECODERS else None

    def pictures(self, files: Sequence[bytes]) -> list[Tensor]:
        """Each is int32 [height, width]. One file that is refused raises `RuntimeError` for all."""
        from torchvision.io import ImageReadMode, decode_jpeg

        encoded = [torch.from_numpy(np.frombuffer(data, np.uint8).copy()) for data in files]
        # torchvision writes at once into the memory that it takes. On the models' stream, that could be memory which
        # was given back but which their queued work has yet to read.
        with torch.cuda.stream(self._stream):
            decoded = decode_jpeg(encoded, ImageReadMode.RGB, self._device)
        self._stream.synchronize()
        for planes in decoded:
            planes.record_stream(torch.cuda.current_stream(self._device))
        return [torch.stack([red, green, blue, blue], dim=2).view(torch.int32)[..., 0] for red, green, blue in decoded]
