"""Small JPEGs of chosen faces and photos."""

import io
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

from PIL import Image

from facereduce.jobs.results.fetch import Original, by_source, fetch
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo

LEAST_THREADS = 4  # since they also wait for a disk or a store
Cut = tuple[Original, list[bytes] | BadPhoto]  # a photo, and its JPEGs or why there are none


class Picture(NamedTuple):
    side: int  # the most pixels along a side
    box: Sequence[float] | None = None  # the whole photo if there is none
    margin: float = 0.2  # of the box, on each side
    quality: int = 75


def gallery_crop(box: Sequence[float]) -> Picture:
    """With room enough around the face for a detector to find it again."""
    return Picture(400, box, margin=0.4, quality=92)


def cut(data: bytes, pictures: Sequence[Picture]) -> list[bytes]:
    """They hold none of the photo's tags."""
    photo = Photo(data)
    spare = min((each.box[2] - each.box[0] if each.box else photo.shorter_side) / each.side for each in pictures)
    image, reduction = photo.decode(spare)
    jpegs = []
    for picture in pictures:
        part = image.crop(_around(picture, reduction, image.size)) if picture.box else image.copy()
        part.thumbnail((picture.side, picture.side), Image.Resampling.LANCZOS)
        part.info.clear()
        part.save(jpeg := io.BytesIO(), "JPEG", quality=picture.quality, optimize=True)
        jpegs.append(jpeg.getvalue())
    return jpegs


def cut_each(wanted: Mapping[Original, Sequence[Picture]]) -> Iterator[Cut]:
    """In any order. Every core decodes, and few photos are held at once."""
    threads = max(LEAST_THREADS, os.cpu_count() or 1)

    def cut_one(original: Original, found: bytes | BadPhoto | None) -> Cut:
        content = next(fetch([original]))[1] if found is None else found
        try:
            return original, content if isinstance(content, BadPhoto) else cut(content, wanted[original])
        except BadPhoto as error:
            return original, error

    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Cut]] = deque()
        for original, found in _read_from_archives(list(wanted)):
            begun.append(pool.submit(cut_one, original, found))
            if len(begun) > 2 * threads:
                yield begun.popleft().result()
        yield from (each.result() for each in begun)


def _read_from_archives(originals: list[Original]) -> Iterator[tuple[Original, bytes | BadPhoto | None]]:
    """Photos that share a file are read in one pass. The others have None, and are left to be read side by side."""
    for places in by_source(originals).values():
        own = [originals[place] for place in places]
        yield from ((own[at], found) for at, found in fetch(own)) if own[1:] else [(own[0], None)]


def cut_pictures(wanted: Sequence[tuple[Original, Picture]]) -> list[bytes | BadPhoto]:
    """For each, its JPEG or why there is none."""
    pictures: dict[Original, list[Picture]] = defaultdict(list)
    for original, picture in wanted:
        pictures[original].append(picture)
    results: dict[Original, Iterator[bytes | BadPhoto]] = {}
    for original, jpegs in cut_each(pictures):
        results[original] = repeat(jpegs) if isinstance(jpegs, BadPhoto) else iter(jpegs)
    return [next(results[original]) for original, _ in wanted]


def _around(picture: Picture, reduction: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    assert picture.box
    left, top, right, bottom = (edge / reduction for edge in picture.box)
    reach = max(right - left, bottom - top) * (0.5 + picture.margin) + 1
    x, y = min(max((left + right) / 2, 0), size[0]), min(max((top + bottom) / 2, 0), size[1])
    return int(max(0, x - reach)), int(max(0, y - reach)), int(min(size[0], x + reach)), int(min(size[1], y + reach))
