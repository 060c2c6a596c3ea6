"""Groups of photos to frames. For a card, threads do it while the card works on the groups before.

The card's own JPEG decoders are faster, but where a file is damaged they leave the pixels of an earlier photo.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from facereduce.models.compute.frames.pictures import StagedImage, uploaded, upright
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.array_image import ArrayImage
from facereduce.models.images.decode import Blank, Photo
from facereduce.models.images.orientation import upright_image

RUN_PIXELS = 2_000_000  # for a thread at once, since handing it each small photo costs nearly as much as decoding that


class Decoded(NamedTuple):
    frames: Frames  # a photo that failed is there too, as one black pixel
    reductions: np.ndarray  # [photos] how much smaller than the photo its frame is
    errors: dict[int, str]


class _Picture(NamedTuple):
    pixels: Any  # a Pillow image for `HostFrames`, or a tensor for `DeviceFrames`
    reduction: int
    error: str | None


class Decoder:
    def __init__(self, backend: Backend, threads: int) -> None:
        self._backend = backend
        # Pinned memory opens the thread's current card, which is the first unless it is told.
        choose_card = partial(torch.cuda.set_device, backend.device) if backend.device.type == "cuda" else None
        self._new_pool = partial(ThreadPoolExecutor, threads, initializer=choose_card)
        self._pool = self._new_pool() if threads else None

    def start(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> Callable[[], Decoded]:
        """Call the result, once, to wait for it."""
        work = [partial(self._decode_run, photos[run], most_reductions[run]) for run in _runs(photos)]
        return partial(self._joined, [self._pool.submit(each).result if self._pool else each for each in work])

    def abandon(self) -> None:
        """Afterwards no thread is at work on what was started."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = self._new_pool()

    def _joined(self, runs: list[Callable[[], list[_Picture]]]) -> Decoded:
        pixels, reductions, errors = zip(*(picture for run in runs for picture in run()), strict=True)
        runs.clear()  # or they would keep the pictures on the card, beside the frames
        frames = as_frames(pixels, self._backend)
        return Decoded(frames, np.array(reductions), {number: error for number, error in enumerate(errors) if error})

    def _decode_run(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> list[_Picture]:
        is_staged = len(photos) == 1 and not self._backend.compiled  # which spares a large photo a copy
        decode = partial(_decode, partial(StagedImage, self._backend.device) if is_staged else ArrayImage.blank)
        images, reductions, orientations, errors = zip(*map(decode, photos, most_reductions.tolist()), strict=True)
        if self._backend.compiled:
            pixels: Iterable[Any] = map(upright_image, images, orientations)
        else:
            pixels = map(upright, uploaded(images, self._backend.device), orientations)
        return list(map(_Picture, pixels, reductions, errors))


def as_frames(pictures: Sequence[Any], backend: Backend) -> Frames:
    if backend.triton:
        from facereduce.models.compute.frames.in_triton import TritonFrames

        return TritonFrames.of_pictures(pictures)
    return HostFrames(pictures) if backend.compiled else DeviceFrames.of_pictures(pictures)


def _decode(blank: Blank, photo: Photo, most_reduction: float) -> tuple[Image.Image, int, int, str | None]:
    try:
        return *photo.decode_unturned(most_reduction, blank), None
    except BadPhoto as error:
        return Image.new("RGB", (1, 1)), 1, 1, str(error)


def _runs(photos: Sequence[Photo]) -> Iterator[slice]:
    start = pixels = 0
    for number, photo in enumerate(photos):
        if pixels and pixels + photo.pixels > RUN_PIXELS:
            yield slice(start, number)
            start, pixels = number, 0
        pixels += photo.pixels
    yield slice(start, None)
