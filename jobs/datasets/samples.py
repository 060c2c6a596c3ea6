"""Which files belong together, as a photo and its caption do. A sample stays or goes whole."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from facereduce.jobs.datasets.decisions import Decision

Photo = TypeVar("Photo")
_MAC_METADATA = re.compile(r"^__MACOSX/|(?<![^/])\._")  # `__MACOSX/a/._b.jpg` is about `a/b.jpg`


class Samples(Generic[Photo]):
    """`a.txt`, `a.jpg.xmp` and `a.mask.png` belong to `a.jpg`. In a WebDataset, so do all that begin with `a.`"""

    def __init__(self, photos: Iterable[tuple[str, Photo]], is_webdataset: bool = False) -> None:
        stems = [(_stem(name, is_webdataset), name, photo) for name, photo in photos]
        known = {stem for stem, _, _ in stems}
        self._photos: dict[str, list[Photo]] = defaultdict(list)
        for stem, name, photo in stems:
            first = next(each for each in _beginnings(stem) if each in known)
            is_main = "." not in name[len(first) + 1 :]  # so `a.jpg` comes before `a.mask.png`
            self._photos[first].insert(0 if is_main else len(self._photos[first]), photo)

    def __iter__(self) -> Iterator[list[Photo]]:
        return iter(self._photos.values())

    def of(self, name: str) -> list[Photo]:
        """The photos in the sample of this file. It may be in none."""
        beginnings = _beginnings(_MAC_METADATA.sub("", name))
        return next((self._photos[each] for each in beginnings if each in self._photos), [])


def _stem(name: str, is_webdataset: bool) -> str:
    """A name with a space after its first dot is prose, such as `Dr. Ann.jpg`."""
    first = next(_beginnings(name))
    return first if is_webdataset and " " not in name[len(first) :] else posixpath.splitext(name)[0]


def _beginnings(name: str) -> Iterator[str]:
    """Up to each dot in its last part, and then all of it."""
    dot = name.rfind("/") + 1
    while (dot := name.find(".", dot + 1)) > 0:
        yield name[:dot]
    yield name


def is_kept(sample: Sequence[Decision]) -> bool:
    """A file that belongs to no photo is."""
    is_wanted = not sample or any(not each.unwanted for each in sample)
    return is_wanted and not any(each.error or each.barred for each in sample)


def reason_to_drop(photo: Decision, sample: Sequence[Decision]) -> str | None:
    if is_kept(sample):
        return None
    if cause := next((each for each in (photo, *sample) if each.error or each.barred), None):
        return (cause.error or cause.barred) if cause is photo else f"it is in one sample with {cause.image_id}"
    return photo.unwanted
