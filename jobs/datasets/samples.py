"""Which files belong together, as a photo and its caption do. A sample stays or goes whole."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar
from unicodedata import normalize

from facereduce.jobs.datasets.decisions import Decision

Photo = TypeVar("Photo")
MOST_PHOTOS = 16  # in a sample. More that begin alike are a series, such as `img.001.jpg` and so on.
_MAC_METADATA = re.compile(r"^__MACOSX/|(?<![^/])\._")  # `__MACOSX/a/._b.jpg` is about `a/b.jpg`
_ROLE = re.compile(r"(\.[^\W\d]\w*)*")  # such as `.mask`


class Samples(Generic[Photo]):
    """`a.txt`, `a.jpg.xmp` and `a.mask.png` belong to `a.jpg`. In a WebDataset, so do all that begin with `a.`"""

    def __init__(self, photos: Iterable[tuple[str, Photo]], is_webdataset: bool = False) -> None:
        named = [(posixpath.splitext(normalize("NFC", name))[0], photo) for name, photo in photos]
        stems = {stem for stem, _ in named}
        keys = [_key(stem, stems, is_webdataset) for stem, _ in named]
        sizes = Counter(keys)
        self._photos: dict[str, list[Photo]] = defaultdict(list)
        others = []
        for key, (stem, photo) in zip(keys, named, strict=True):
            if key == stem or sizes[key] > MOST_PHOTOS:
                self._photos[stem].append(photo)
            else:
                others.append((key, photo))
        for key, photo in others:  # last, so that `a.jpg` comes before `a.mask.png`
            self._photos[key].append(photo)

    def __iter__(self) -> Iterator[list[Photo]]:
        return iter(self._photos.values())

    def of(self, name: str) -> list[Photo]:
        """The photos in the sample of this file. It may be in none."""
        beginnings = reversed(list(_beginnings(normalize("NFC", _MAC_METADATA.sub("", name)))))
        return next((self._photos[each] for each in beginnings if each in self._photos), [])


def _key(stem: str, stems: set[str], is_webdataset: bool) -> str:
    """A name with a space after its first dot is prose, such as `Dr. Ann.jpg`."""
    first = next(_beginnings(stem))
    if is_webdataset and " " not in stem[len(first) :]:
        return first
    return next(each for each in _beginnings(stem) if each in stems and _ROLE.fullmatch(stem, len(each)))


def _beginnings(name: str) -> Iterator[str]:
    """Up to each dot in its last part, and then all of it."""
    dot = name.rfind("/") + 1
    while (dot := name.find(".", dot + 1)) > 0:
        yield name[:dot]
    yield name


def is_kept(sample: Sequence[Decision]) -> bool:
    """A file outside any sample is kept."""
    is_wanted = not sample or any(not each.unwanted for each in sample)
    return is_wanted and not any(each.error or each.barred for each in sample)


def reason_to_drop(photo: Decision, sample: Sequence[Decision]) -> str | None:
    if is_kept(sample):
        return None
    if cause := next((each for each in (photo, *sample) if each.error or each.barred), None):
        return (cause.error or cause.barred) if cause is photo else f"it is in one sample with {cause.image_id}"
    return photo.unwanted
