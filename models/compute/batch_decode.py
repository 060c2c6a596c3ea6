"""Groups of photos to frames. For a card, threads do it while the card works on the group before."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from facereduce.models.compute.devices import Backend
from facereduce.models.compute.frames import Frames
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo


class Decoded(NamedTuple):
    frames: Frames  # a photo that failed is there too, as one black pixel
    reductions: np.ndarray  # [photos] how much smaller than the photo its frame is
    errors: dict[int, str]


class Decoder:
    def __init__(self, backend: Backend, threads: int) -> None:
        self._backend, self._threads = backend, threads
        # Pinned memory opens the thread's current card, which is the first unless it is told.
        choose_card = partial(torch.cuda.set_device, backend.device) if backend.device.type == "cuda" else None
        self._ahead = ThreadPoolExecutor(1, initializer=choose_card) if threads else None
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def start(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> Callable[[], Decoded]:
        """Call the result to wait for it."""
        work = partial(self.decode, photos, most_reductions)
        return self._ahead.submit(work).result if self._ahead else work

    def decode(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> Decoded:
        images, reductions, errors = zip(*self._map(_decode, photos, most_reductions.tolist()), strict=True)
        frames: Frames = (
            HostFrames(images)
            if self._backend.compiled
            else DeviceFrames.of_images(images, self._backend.device, self._map)
        )
        return Decoded(frames, np.array(reductions), {number: error for number, error in enumerate(errors) if error})

    def _map(self, function: Callable[..., Any], *columns: Sequence[Any]) -> Iterator[Any]:
        """In runs of photos, since handing a thread each small one costs nearly as much as decoding it."""
        if not self._pool:
            return map(function, *columns)
        step = len(columns[0]) // (4 * self._threads) + 1

        def run(start: int) -> list[Any]:
            return list(map(function, *(column[start : start + step] for column in columns)))

        return chain.from_iterable(self._pool.map(run, range(0, len(columns[0]), step)))


def _decode(photo: Photo, most_reduction: float) -> tuple[Image.Image, int, str | None]:
    try:
        return *photo.decode(most_reduction), None
    except BadPhoto as error:
        return Image.new("RGB", (1, 1)), 1, str(error)
