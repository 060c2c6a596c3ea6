"""Finding, among a run's photos, those that corrections may be about."""

import posixpath
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple
from unicodedata import normalize


class InputPhoto(NamedTuple):
    image_id: str
    source: str
    digest: str | None


class InputPhotos:
    def __init__(
        self,
        photos: Iterable[tuple[str, str, str | None]],
        ids: Iterable[str],
        digests: Container[str | None],
        sources: Container[str],
    ) -> None:
        """It holds only those that have the file name of one of the `ids`, or one of the `digests` or `sources`."""
        self.by_digest: dict[str | None, list[InputPhoto]] = defaultdict(list)
        self.by_source: dict[str, InputPhoto] = {}
        self._by_ending: dict[str, list[InputPhoto]] = defaultdict(list)
        self._by_id: dict[str, InputPhoto] = {}
        file_names = {posixpath.basename(normalize("NFC", id)) for id in ids}
        for photo in map(InputPhoto._make, photos):
            if photo.digest and photo.digest in digests:
                self.by_digest[photo.digest].append(photo)
            if photo.source in sources:
                self.by_source[photo.source] = photo
            if posixpath.basename(id := normalize("NFC", photo.image_id)) in file_names:
                self._by_id[id] = photo
                for ending in _endings(id) | _endings(normalize("NFC", photo.source)):
                    self._by_ending[ending].append(photo)

    def called(self, image_id: str) -> list[InputPhoto]:
        """The one with this id, or else those that would have it from another root or without a clash."""
        id = normalize("NFC", image_id)
        return [self._by_id[id]] if id in self._by_id else self._by_ending.get(id, [])


def _endings(path: str) -> set[str]:
    parts = path.split("/")
    return {"/".join(parts[start:]) for start in range(1, len(parts))}
