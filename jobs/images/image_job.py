"""A job that runs a model on photos. The next batch is decoded while the model works on this one."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from facereduce import FacereduceError, Photos
from facereduce.jobs.results.face_rows import nested
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo
from facereduce.toolkit import ExtendedJob, Format, Workers

if TYPE_CHECKING:
    import torch

THREADS_FOR_A_CARD = 4


class ImageJob(ExtendedJob):
    """Define `setup`, to load a model onto `device`, and `map_images`."""

    input_format: Format = Photos()
    batch_size: int | None = 64
    split_bytes = 4 << 20, 32 << 20  # smaller splits would leave batches part empty
    side = 224  # pixels of the square that each photo is scaled and cut to
    gpus_if_any: float = 1  # for each worker, where there are cards
    _is_local = False

    def map_images(self, pixels: "torch.Tensor") -> Mapping[str, Any]:
        """From upright RGB [N, 3, side, side], in 0 to 1 and on `device`, to columns of N values each."""
        raise NotImplementedError

    @property
    def device(self) -> "torch.device":
        """The card that this worker was given, or else the CPU."""
        import torch

        has_card = self.gpu_index is not None or (self._is_local and self.gpus_if_any and torch.cuda.is_available())
        return torch.device(f"cuda:{self.gpu_index or 0}" if has_card else "cpu")

    def prepare_on_driver(self, workers: Workers) -> None:
        self._is_local = workers.options.local
        if not self.num_gpus and workers.gpus():
            self.num_gpus = self.gpus_if_any

    def read_ahead(self, batch: pa.Table) -> None:
        for id, data in zip(batch["key"].to_pylist(), batch["value"], strict=True):
            if id not in self._started:
                self._started[id] = self._threads.submit(_as_square, data.as_py(), self.side)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        import torch

        self.read_ahead(batch)
        squares = {}
        for id in batch["key"].to_pylist():
            try:
                squares[id] = self._started.pop(id).result()
            except BadPhoto as error:
                self.reject(id, str(error))
        if not squares:
            return pa.table({})
        with torch.inference_mode():
            pixels = torch.from_numpy(np.stack(list(squares.values()))).to(self.device)  # [N, side, side, 3]
            columns = self.map_images(pixels.permute(0, 3, 1, 2).contiguous() / 255)
        if not isinstance(columns, Mapping) or any(len(each) != len(squares) for each in columns.values()):
            raise FacereduceError(
                f"map_images must return a dict of columns, each with a value for all {len(squares)} photos."
            )
        return pa.table({"image_id": list(squares)} | {name: _as_column(each) for name, each in columns.items()})

    @cached_property
    def _started(self) -> dict[str, Future[np.ndarray]]:
        return {}

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1 if self.device.type == "cpu" else THREADS_FOR_A_CARD)


def _as_square(data: bytes, side: int) -> np.ndarray:
    """[side, side, 3] from the photo's middle."""
    image, _ = (photo := Photo(data)).decode(photo.shorter_side / side)
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))


def _as_column(values: Any) -> Any:
    """A list may have a tensor of its own size for each photo, as a detector gives."""
    if isinstance(values := _off_the_card(values), np.ndarray):
        return nested(values)
    return [each.tolist() if isinstance(each, np.ndarray) else each for each in map(_off_the_card, values)]


def _off_the_card(value: Any) -> Any:
    if hasattr(value, "is_floating_point"):  # a tensor, whose floats may be of a kind that NumPy lacks
        return (value.float() if value.is_floating_point() else value).cpu().numpy()
    return value
