"""Groups of photos to frames. For a card, threads do it while the card works on the groups before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from facereduce.models.compute.card_jpeg import CardJpegs
from facereduce.models.compute.devices import Backend, is_out_of_memory
from facereduce.models.compute.frames import Frames
from facereduce.models.compute.frames.device import DeviceFrames
from facereduce.models.compute.frames.host import HostFrames
from facereduce.models.compute.frames.pictures import keep_images_in_one_block, uploaded, upright
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import upright_image

RUN_PIXELS = 2_000_000  # for a thread at once, since handing it each small photo costs nearly as much as decoding that
LEAST_FOR_CARD = 300_000  # pixels


class Decoded(NamedTuple):
    frames: Frames  # a photo that failed is there too, as one black pixel
    reductions: np.ndarray  # [photos] how much smaller than the photo its frame is
    errors: dict[int, str]


class _Order(NamedTuple):
    photo: Photo
    most_reduction: float
    for_card: bytes  # or empty


class _Picture(NamedTuple):
    pixels: Any  # a Pillow image for `HostFrames`, or a tensor for `DeviceFrames`
    reduction: int = 1
    error: str | None = None


class Decoder:
    def __init__(self, backend: Backend, threads: int) -> None:
        self._backend, self._card = backend, CardJpegs.of(backend.device)
        # Pinned memory opens the thread's current card, which is the first unless it is told.
        choose_card = partial(torch.cuda.set_device, backend.device) if backend.device.type == "cuda" else None
        self._new_pool = partial(ThreadPoolExecutor, threads, initializer=choose_card)
        self._pool = self._new_pool() if threads else None
        if not backend.compiled:
            keep_images_in_one_block(spare_blocks=max(1, threads))

    def start(self, photos: Sequence[Photo], most_reductions: np.ndarray) -> Callable[[], Decoded]:
        """Call the result, once, to wait for it."""
        orders, work = map(_Order, photos, most_reductions.tolist(), map(self._file_for_card, photos)), []
        for is_for_card, alike in groupby(orders, lambda order: bool(order.for_card)):
            if is_for_card:  # all at once, since it has several decoders
                work.append(partial(self._decode_on_card, list(alike)))
            else:
                work += [partial(self._decode_run, run) for run in _runs(alike)]
        return partial(self._joined, [self._pool.submit(each).result if self._pool else each for each in work])

    def abandon(self) -> None:
        """Afterwards no thread is at work on what was started."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = self._new_pool()

    def _file_for_card(self, photo: Photo) -> bytes:
        return photo.plain_jpeg() if self._card and photo.pixels >= LEAST_FOR_CARD else b""

    def _joined(self, runs: list[Callable[[], list[_Picture]]]) -> Decoded:
        pixels, reductions, errors = zip(*(picture for run in runs for picture in run()), strict=True)
        runs.clear()  # or they would keep the pictures on the card, beside the frames
        failed = {number: error for number, error in enumerate(errors) if error}
        return Decoded(as_frames(pixels, self._backend), np.array(reductions), failed)

    def _decode_run(self, orders: list[_Order]) -> list[_Picture]:
        images, reductions, orientations, errors = zip(*map(_decode, orders), strict=True)
        if self._backend.compiled:
            pixels: Iterable[Any] = map(upright_image, images, orientations)
        else:
            pixels = map(upright, uploaded(images, self._backend.device), orientations)
        return list(map(_Picture, pixels, reductions, errors))

    def _decode_on_card(self, orders: list[_Order]) -> list[_Picture]:
        assert self._card
        try:
            pictures = self._card.pictures([order.for_card for order in orders])
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            if len(orders) == 1:
                return self._decode_run(orders)
            return [picture for order in orders for picture in self._decode_on_card([order])]
        return [_Picture(upright(each, order.photo.orientation)) for each, order in zip(pictures, orders, strict=True)]


def as_frames(pictures: Sequence[Any], backend: Backend) -> Frames:
    if backend.triton:
        from facereduce.models.compute.frames.in_triton import TritonFrames

        return TritonFrames.of_pictures(pictures)
    return HostFrames(pictures) if backend.compiled else DeviceFrames.of_pictures(pictures)


def _decode(order: _Order) -> tuple[Image.Image, int, int, str | None]:
    try:
        return *order.photo.decode_unturned(order.most_reduction), None
    except BadPhoto as error:
        return Image.new("RGB", (1, 1)), 1, 1, str(error)


def _runs(orders: Iterable[_Order]) -> Iterator[list[_Order]]:
    run, pixels = [], 0
    for order in orders:
        run.append(order)
        if (pixels := pixels + order.photo.pixels) >= RUN_PIXELS:
            yield run
            run, pixels = [], 0
    if run:
        yield run
