"""What the files beside a photo add to it: a date, a turn, and work that would be lost with them."""

import json
from contextlib import suppress
from typing import NamedTuple

from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import with_orientation
from facereduce.models.images.tags import orientation_in, taken_in, taken_in_takeout
from facereduce.models.images.xmp import Xmp
from facereduce.toolkit import ScanJob, Sidecar, photo_digest


class SidecarFacts(NamedTuple):
    taken_by_sidecar: str | None = None
    taken_by_takeout: str | None = None
    companions: list[str] = []  # the kind of each, and what tells it from another of that kind

    @classmethod
    def of(cls, note: str | None) -> "SidecarFacts":
        return cls(*json.loads(note)) if note else cls()

    def taken(self, by_photo: str | None) -> str | None:
        """A sidecar holds its owner's later word. A Takeout's time has lost its zone."""
        return self.taken_by_sidecar or by_photo or self.taken_by_takeout


class ReadsSidecars(ScanJob):
    def with_sidecars(self, data: bytes, sidecars: list[Sidecar]) -> tuple[bytes, str]:
        def of_kind(*suffixes: str) -> list[Sidecar]:
            return [each for each in sidecars if each.name.lower().endswith(suffixes)]

        packets = [Xmp.or_empty(each.data) for each in of_kind(".xmp")]
        beside = SidecarFacts(
            next(filter(None, map(taken_in, packets)), None),
            next(filter(None, (taken_in_takeout(each.data) for each in of_kind(".json"))), None),
            [
                f"a sidecar of its own: {photo_digest(each.data)} {each.size}"
                for each in of_kind(".xmp", ".aae", ".pp3", ".dop")
            ]
            + [f"tags in its JSON: {tags}" for each in of_kind(".json") if (tags := _tags_in_takeout(each.data))]
            + [f"a clip: {each.size}" for each in of_kind(".mov", ".mp4")],
        )
        if orientation := next(filter(None, map(orientation_in, packets)), None):
            with suppress(BadPhoto):  # which the scan will say
                (photo := Photo(data)).read_tags()
                data = data if photo.orientation == orientation else with_orientation(data, orientation)
        return data, json.dumps(beside)


def _tags_in_takeout(metadata: bytes) -> str | None:
    """A digest of them. Its other fields differ from album to album."""
    with suppress(ValueError, AttributeError, RecursionError):
        fields = json.loads(metadata)
        tags = [fields.get("description"), fields.get("people"), fields.get("geoData", {}).get("latitude")]
        return photo_digest(ascii([each or None for each in tags]).encode()) if any(tags) else None
    return None
