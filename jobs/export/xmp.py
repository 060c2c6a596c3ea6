"""A sidecar for each photo with a named face."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from facereduce import BadRecord
from facereduce.jobs.export.from_photos import ExportsNamedFaces, Row
from facereduce.jobs.export.name_removal import remove_names
from facereduce.jobs.export.sidecar import MARK, Sidecar
from facereduce.jobs.results.fetch import is_out_of_reach
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.results.provenance import skipped_copies
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import SWAPS_SIDES
from facereduce.models.images.regions import Area
from facereduce.models.images.xmp import NotXmp
from facereduce.toolkit import Location, Output, Sources, photo_digest, sidecars_among, unprintable


class ExportXmp(ExportsNamedFaces):
    output_settings = Output(beside_others=True)

    def __init__(self, results: Sources, short_names: bool = False) -> None:
        super().__init__(results)
        self.short_names = short_names
        self.copies = skipped_copies(self.results)
        self.revision = photo_digest(repr([short_names, self.copies]).encode())

    def map_batch(self, batch: pa.Table) -> pa.Table:
        _names_by_start.cache_clear()
        return super().map_batch(batch)

    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        (opened := Photo(photo)).read_tags()
        upright = row["width"], row["height"]
        faces = [(face["name"], Area.of_box(face["box"], upright)) for face in named.values()]

        def change(held: bytes | None) -> bytes:
            sidecar = _opened(held or _beside_original(row))
            sidecar.add_faces(faces, opened, upright[::-1] if opened.orientation in SWAPS_SIDES else upright)
            remove_names(sidecar.xmp, self.forgotten.has_name)  # which the photo's own tags may hold
            return bytes(sidecar.xmp)

        self.update_file(self._sidecar_of(row["image_id"], row["source"]), change)

    def take_back(self, row: Row, named: dict[int, Row]) -> None:
        """Also from the sidecars of its copies, which an export may have written before they were skipped."""
        names = {whole_name(face["name"]) for face in named.values()}
        own = [] if named else [(row["image_id"], row["source"])]
        if own and is_out_of_reach(row["source"]):  # and so may its sidecar be
            self.try_again_later()
        for photo in own + self.copies.get(row["image_id"], []):
            with suppress(BadRecord):
                self.update_file(self._sidecar_of(*photo), _keeping(lambda name: whole_name(name) in names))

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.other_fields("written", "forgotten", "results", "copies", "short_names")

    def _sidecar_of(self, image_id: str, source: str) -> str:
        """The one that the photo has, or else a new one."""
        folder, name = posixpath.split(self._place_of(image_id, source))
        start, original = name.lower().partition(".")[0], Location.parse(unprintable(source))
        there = _names_by_start(self.files_folder / folder).get(start, [])
        namesakes = _names_by_start(original.parent).get(start, []) if original.name == name else []
        photos = [name, *(each for each in namesakes if not each.lower().endswith(".xmp"))]
        short = [posixpath.splitext(name)[0] + ".xmp"] * self.short_names
        fitting = _xmp_among(name, [*photos, *short, *there])  # of two spellings, the later counts
        return posixpath.join(folder, fitting[-1 if self.short_names else 0] if fitting else f"{name}.xmp")

    def _place_of(self, image_id: str, source: str) -> str:
        """A photo in the output folder has its sidecar beside it, even if a clash has made its id longer."""
        inside = source.removeprefix(f"{self.files_folder}/")
        return unprintable(inside if inside != source and f"/{image_id}".endswith(f"/{inside}") else image_id)


def _opened(held: bytes) -> Sidecar:
    try:
        return Sidecar(held)
    except NotXmp as error:
        raise BadRecord(f"its sidecar is left as it is, since {error}") from None


def _keeping(is_still_true: Callable[[str], bool]) -> Callable[[bytes | None], bytes | None]:
    def change(held: bytes | None) -> bytes | None:
        if not held or MARK.encode() not in held.replace(b"\0", b""):
            return None
        before = bytes((sidecar := _opened(held)).xmp)
        sidecar.take_back(is_still_true)
        return None if bytes(sidecar.xmp) == before else bytes(sidecar.xmp)

    return change


def _beside_original(row: Row) -> bytes:
    """For an export to another folder: the sidecar that the photo has where it lies."""
    original = Location.parse(unprintable(row["source"]))
    namesakes = _names_by_start(original.parent).get(original.name.lower().partition(".")[0], [])
    return next(((original.parent / name).read() for name in _xmp_among(original.name, namesakes)), b"")


def _xmp_among(photo: str, names: list[str]) -> list[str]:
    return [name for name in sidecars_among(dict.fromkeys(names)).get(photo, ()) if name.lower().endswith(".xmp")]


@lru_cache(16)
def _names_by_start(folder: Location) -> dict[str, list[str]]:
    """By what comes before the first dot."""
    names = defaultdict(list)
    for name in folder.names():
        names[name.lower().partition(".")[0]].append(name)
    return names
