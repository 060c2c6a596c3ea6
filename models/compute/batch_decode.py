"""Groups of photos to frames. For a card, threads do it while the card works on the groups before."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from facereduce.models.compute.devices import Backend
from facereduce.models.compute.frames import Frames
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.compute.frames.pictures import keep_images_in_one_block, uploaded, upright
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo

RUN_PIXELS = 2_000_000  # for a thread at once, since handing it each small photo costs nearly as much as decoding that


class Decoded(NamedTuple):
    frames: Frames  # a photo that failed is there too, as one black pixel
    reductions: np.ndarray  # [photos] how much smaller than the photo its frame is
    errors: dict[int, str]


class _Picture(NamedTuple):
    pixels: Any  # a Pillow image, or a tensor on the device
    reduction: int = 1
    orientation: int = 1  # that is still to be applied
    error: str | None = None


class Decoder:
    def __init__(self, backend: Backend, threads: int) -> None:
        self._backend, self.threads = backend, threads
        # Pinned memory opens the thread's current card, which is the first unless it is told.
        choose_card = partial(torch.cuda.set_device, backend.device) if backend.device.type == "cuda" else None
        self._pool = ThreadPoolExecutor(threads, initializer=choose_card) if threads else None
        if not backend.compiled:
            keep_images_in_one_block(spare_blocks=max(1, threads))

    def start(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> Callable[[], Decoded]:
        """Call the result to wait for it."""
        work = [partial(self._decode_run, photos[run], most_reductions[run]) for run in _runs(photos)]
        return partial(self._joined, [self._pool.submit(each).result if self._pool else each for each in work])

    def _joined(self, runs: list[Callable[[], list[_Picture]]]) -> Decoded:
        pixels, reductions, _, errors = zip(*(picture for run in runs for picture in run()), strict=True)
        frames: Frames = HostFrames(pixels) if self._backend.compiled else DeviceFrames.of_pictures(pixels)
        return Decoded(frames, np.array(reductions), {number: error for number, error in enumerate(errors) if error})

    def _decode_run(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> list[_Picture]:
        pictures = list(map(self._decode, photos, most_reductions.tolist()))
        if self._backend.compiled:
            return pictures
        on_device = uploaded([each.pixels for each in pictures], self._backend.device)
        return [
            each._replace(pixels=upright(pixels, each.orientation), orientation=1)
            for each, pixels in zip(pictures, on_device, strict=True)
        ]

    def _decode(self, photo: Photo, most_reduction: float) -> _Picture:
        try:
            if self._backend.compiled:
                return _Picture(*photo.decode(most_reduction))
            return _Picture(*photo.decode_unturned(most_reduction))  # a card turns it far faster
        except BadPhoto as error:
            return _Picture(Image.new("RGB", (1, 1)), error=str(error))


def _runs(photos: Sequence[Photo]) -> Iterator[slice]:
    start = pixels = 0
    for stop, photo in enumerate(photos, 1):
        if (pixels := pixels + photo.pixels) >= RUN_PIXELS or stop == len(photos):
            yield slice(start, stop)
            start, pixels = stop, 0
