"""Small JPEGs of chosen faces and photos."""

import io
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from PIL import Image

from facereduce.jobs.results.fetch import Original, by_source, fetch
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo

FILES_AT_ONCE = 4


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


def cut_pictures(wanted: Sequence[tuple[Original, Picture]]) -> list[bytes | BadPhoto]:
    """For each, its JPEG or why there is none."""
    places: dict[Original, list[int]] = defaultdict(list)
    for place, (original, _) in enumerate(wanted):
        places[original].append(place)
    originals = list(places)
    results: dict[int, bytes | BadPhoto] = {}

    def from_one_file(numbers: list[int]) -> None:
        for at, found in fetch([originals[number] for number in numbers]):
            own = places[originals[numbers[at]]]
            try:
                if isinstance(found, BadPhoto):
                    raise found
                results.update(zip(own, cut(found, [wanted[place][1] for place in own]), strict=True))
            except BadPhoto as error:
                results.update(dict.fromkeys(own, error))

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(from_one_file, by_source(originals).values()))
    return [results[place] for place in range(len(wanted))]


def _around(picture: Picture, reduction: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    assert picture.box
    left, top, right, bottom = (edge / reduction for edge in picture.box)
    reach = max(right - left, bottom - top) * (0.5 + picture.margin) + 1
    x, y = min(max((left + right) / 2, 0), size[0]), min(max((top + bottom) / 2, 0), size[1])
    return int(max(0, x - reach)), int(max(0, y - reach)), int(min(size[0], x + reach)), int(min(size[1], y + reach))
