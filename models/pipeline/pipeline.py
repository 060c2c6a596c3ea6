"""Encoded photos to faces: decode, detect and identify, in groups that are bounded by pixels."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch

from facereduce.models.compute.batch_decode import Decoded, Decoder
from facereduce.models.compute.devices import Backend, is_out_of_memory, open_backend
from facereduce.models.core.detections import Detections
from facereduce.models.core.errors import BadPhoto
from facereduce.models.core.min_face import MinFace
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.images.decode import Photo
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.pipeline.embed import Identifier, Identities, Wanted
from facereduce.models.pipeline.extra_views import find_faces, levelled, with_dark_and_tilted

EMBEDDABLE = 100  # pixels. A JPEG that was reduced is decoded again in more detail if a face has fewer.
CPU_PIXELS, CARD_PIXELS, LEAST_PIXELS = 4_000_000, 64_000_000, 50_000  # in a group
Choice = Callable[[Detections, np.ndarray], int]  # from one photo's faces and size to one of them, or `BadPhoto`


class Search(NamedTuple):
    min_face: MinFace = MinFace()
    turned: bool = False  # also look at each photo in its three other turns
    choose: Choice | None = None
    gallery: Gallery | None = None
    wanted: Wanted = Wanted.EMBEDDINGS
    everywhere: bool = False  # and not only where a smaller picture shows a hint of a face
    dark_and_tilted: bool = False  # those faces too, at the price of more false finds


class Faces(NamedTuple):
    """The faces of some files, by file and then largest first. Coordinates are of the full-size, upright photo."""

    sizes: np.ndarray  # [files, 2] width and height
    errors: dict[int, str]  # by file
    found: Detections
    identities: Identities | None  # if there is an embedder and a face
    taken: list[str | None]  # by file


class _Group(NamedTuple):
    numbers: np.ndarray  # of its files
    photos: list[Photo]
    min_faces: np.ndarray
    decoded: Callable[[], Decoded]


class FacePipeline:
    def __init__(self, models: Models, backend: Backend, threads: int = 0) -> None:
        self.models, self.stopwatch = models, Stopwatch()
        self.detect = models.detector.load(backend, self.stopwatch)
        self.identifier = (
            Identifier(models.embedder, models.detector, self.detect, backend, self.stopwatch)
            if models.embedder
            else None
        )
        self.group_pixels = CPU_PIXELS if backend.device.type == "cpu" else CARD_PIXELS
        self._decoder = Decoder(backend, threads)
        self._photos_ahead = threads  # that are decoded while the models work on a group: one for each thread
        self._lock = Lock()  # the networks reuse their buffers

    def __call__(self, files: Sequence[bytes], search: Search) -> Faces:
        with self._lock, torch.inference_mode():
            return self._faces_of(files, search)

    def _faces_of(self, files: Sequence[bytes], search: Search) -> Faces:
        photos, errors = _opened(files)
        waiting = deque(sorted(photos.items(), key=lambda item: item[1].size))  # so that a group has few shapes
        parts: list[tuple[Detections, Identities | None]] = []
        started: deque[_Group] = deque()
        while waiting or started:
            while waiting and not self._has_enough_ahead(started):
                started.append(self._start(waiting, search))
            try:
                parts += list(self._faces_in(started[0], search, errors))
                started.popleft()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._halve_batches()):
                    raise
                self._decoder.abandon()
                waiting.extend((number, photos[number]) for group in started for number in group.numbers.tolist())
                started.clear()

        sizes = np.zeros((len(files), 2), np.int64)
        sizes[list(photos)] = np.reshape([photo.size for photo in photos.values()], (-1, 2))
        found = Detections.joined([found for found, _ in parts])
        order, identities = found.in_order(), [each for _, each in parts if each]
        joined = Identities.joined(identities, order) if identities else None
        taken = [photos[number].taken if number in photos else None for number in range(len(files))]
        return Faces(sizes, errors, found.take(order), joined, taken)

    def _has_enough_ahead(self, started: deque[_Group]) -> bool:
        return bool(started) and sum(len(group.photos) for group in list(started)[1:]) >= self._photos_ahead

    def _halve_batches(self) -> bool:
        """False if they were as small as they get."""
        if self.group_pixels <= LEAST_PIXELS:
            return False
        self.group_pixels //= 2
        self._photos_ahead //= 2
        if self.identifier:
            self.identifier.crops_at_once = max(1, self.identifier.crops_at_once // 2)
        return True

    def _start(self, waiting: deque[tuple[int, Photo]], search: Search) -> _Group:
        taken: dict[int, Photo] = {}
        pixels = 0
        while waiting and (not taken or pixels + waiting[0][1].pixels <= self.group_pixels):
            number, photo = waiting.popleft()
            taken[number], pixels = photo, pixels + photo.pixels
        photos = list(taken.values())
        min_faces = np.array([search.min_face.pixels(photo.shorter_side) for photo in photos], float)
        decoded = self._decoder.start(photos, min_faces / self.models.detector.detectable)
        return _Group(np.array(list(taken)), photos, min_faces, decoded)

    def _faces_in(
        self, group: _Group, search: Search, errors: dict[int, str]
    ) -> Iterator[tuple[Detections, Identities | None]]:
        """Adds the group's bad photos to `errors`."""
        with self.stopwatch("decode"):
            decoded = group.decoded()
        min_faces = group.min_faces / decoded.reductions
        if search.dark_and_tilted:
            frames, was_dark = levelled(decoded.frames)
            decoded = decoded._replace(frames=frames)
        found = find_faces(
            self.models.detector, self.detect, decoded.frames, min_faces, search.turned, search.everywhere
        )
        if search.dark_and_tilted:
            found = with_dark_and_tilted(found, self.detect, decoded.frames, min_faces, was_dark)
        found, bad = found.scaled(decoded.reductions), decoded.errors
        if search.choose:
            found, refusals = _one_of_each(found, group.photos, search.choose)
            bad = refusals | bad
        errors.update((int(group.numbers[photo]), error) for photo, error in bad.items())
        if not self.identifier:
            yield found.renumbered(group.numbers), None
            return
        for photos, faces, (frames, reductions, _) in self._in_enough_detail(found, group.photos, decoded):
            identities = self.identifier(frames, reductions, faces, search.gallery, search.wanted)
            yield faces.renumbered(group.numbers[photos]), identities

    def _in_enough_detail(
        self, found: Detections, photos: list[Photo], decoded: Decoded
    ) -> Iterator[tuple[np.ndarray, Detections, Decoded]]:
        """Some of the photos, their faces, and frames to cut those from: the same, or ones decoded again."""
        narrowest = np.full(len(photos), np.inf)
        np.minimum.at(narrowest, found.photo, found.sizes[:, 0])
        is_coarse = (decoded.reductions > 1) & (narrowest / decoded.reductions < EMBEDDABLE)
        if not is_coarse[found.photo].all():
            yield np.arange(len(photos)), found.take(~is_coarse[found.photo]), decoded
        if len(coarse := np.flatnonzero(is_coarse)):
            with self.stopwatch("decode"):
                finer = self._decoder.start([photos[number] for number in coarse], narrowest[coarse] / EMBEDDABLE)()
            yield coarse, found.take(is_coarse[found.photo]).renumbered(is_coarse.cumsum() - 1), finer


def _opened(files: Sequence[bytes]) -> tuple[dict[int, Photo], dict[int, str]]:
    photos, errors = {}, {}
    for number, data in enumerate(files):
        try:
            photos[number] = Photo(data)
        except BadPhoto as error:
            errors[number] = str(error)
    return photos, errors


def _one_of_each(found: Detections, photos: list[Photo], choose: Choice) -> tuple[Detections, dict[int, str]]:
    kept, refusals = [], {}
    for number, photo in enumerate(photos):
        own = np.flatnonzero(found.photo == number)
        try:
            kept.append(own[choose(found.take(own), np.array(photo.size))])
        except BadPhoto as error:
            refusals[number] = str(error)
    return found.take(np.array(kept, np.int64)), refusals


@cache
def load_pipeline(models: Models, device: str, threads: int = 4) -> FacePipeline:
    """One for each process. `threads` decode for a card."""
    backend = open_backend(device)
    return FacePipeline(models, backend, 0 if backend.compiled else threads)
