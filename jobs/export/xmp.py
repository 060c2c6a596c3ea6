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
from facereduce.jobs.export.sidecar import MARK, SidecarEditor
from facereduce.jobs.results.fetch import is_out_of_reach, sidecars_in_archive
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.results.provenance import forgotten_in, skipped_copies
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import SWAPS_SIDES, contents_of
from facereduce.models.images.regions import Area
from facereduce.models.images.xmp import NotXmp
from facereduce.toolkit import Location, Output, Sources, photo_digest, sidecars_among, unprintable


class ExportXmp(ExportsNamedFaces):
    output_settings = Output(beside_others=True)

    def __init__(self, results: Sources, short_names: bool = False) -> None:
        super().__init__(results)
        self.short_names = short_names
        self.copies = skipped_copies(self.results)
        self.forgotten_in_results = forgotten_in(self.results)
        self.revision = photo_digest(repr([short_names, self.copies]).encode())

    def map_batch(self, batch: pa.Table) -> pa.Table:
        _names_by_stem.cache_clear()
        return super().map_batch(batch)

    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        if other := self._other_photo_in_place_of(row):
            raise BadRecord(f"its sidecar would be taken for that of {other}, which is another photo")
        (opened := Photo(photo)).read_tags()
        upright = row["width"], row["height"]
        faces = [(face["name"], Area.of_box(face["box"], upright)) for face in named.values()]

        def change(held: bytes | None) -> bytes:
            sidecar = _opened(held or _beside_original(row))
            if left := sidecar.add_faces(
                faces, opened, upright[::-1] if opened.orientation in SWAPS_SIDES else upright
            ):
                self.increment("faces_that_keep_the_name_in_their_tags", left)
            remove_names(sidecar.xmp, self._is_forgotten)  # whom the photo's own tags may name
            return bytes(sidecar.xmp)

        self.update_file(self._sidecars_of(row["image_id"], row["source"])[0], change)

    def take_back(self, row: Row, named: dict[int, Row]) -> None:
        """From the sidecars that `export` does not write, and those of its copies, from before they were skipped."""
        names, own = {whole_name(face["name"]) for face in named.values()}, (row["image_id"], row["source"])
        if not named and is_out_of_reach(row["source"]):  # and so may its sidecar be
            self.try_again_later()
        if self._other_photo_in_place_of(row):
            return
        of_copies = [path for copy in self.copies.get(row["image_id"], ()) for path in self._sidecars_of(*copy)]
        for path in self._sidecars_of(*own)[bool(named) :] + of_copies:
            with suppress(BadRecord):
                self.update_file(path, _keeping(lambda name: whole_name(name) in names))

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.other_fields("written", "forgotten", "results", "forgotten_in_results", "copies", "short_names")

    def _is_forgotten(self, name: str) -> bool:
        return any(each.has_name(name) for each in (self.forgotten, *self.forgotten_in_results))

    def _other_photo_in_place_of(self, row: Row) -> Location | None:
        there = self.files_folder / self._place_of(row["image_id"], row["source"])
        if (
            str(there) == row["source"]
            or not row.get("digest")
            or there.name not in _namesakes(there)
            or not there.stat()
        ):
            return None
        return None if row["digest"] in map(photo_digest, contents_of(there.read())) else there

    def _sidecars_of(self, image_id: str, source: str) -> list[str]:
        """Those that the photo has, or else a new one. The one to write comes first."""
        folder, name = posixpath.split(self._place_of(image_id, source))
        original = Location.parse(unprintable(source))
        photos = [each for each in _namesakes(original) if not _is_xmp(each)] if original.name == name else []
        short = [posixpath.splitext(name)[0] + ".xmp"] * self.short_names
        there = _namesakes(self.files_folder / posixpath.join(folder, name))
        fitting = _xmp_among(name, [name, *photos, *short, *there])  # of two spellings, the later counts
        return [posixpath.join(folder, each) for each in fitting[:: -1 if self.short_names else 1] or [f"{name}.xmp"]]

    def _place_of(self, image_id: str, source: str) -> str:
        """A photo in the output folder has its sidecar beside it, even if a clash has made its id longer."""
        inside = source.removeprefix(f"{self.files_folder}/")
        return unprintable(inside if inside != source and f"/{image_id}".endswith(f"/{inside}") else image_id)


def _opened(held: bytes) -> SidecarEditor:
    try:
        return SidecarEditor(held)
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
    if original.name != posixpath.basename(unprintable(row["image_id"])):
        return next(
            (each.data for each in sidecars_in_archive(row["source"], row["image_id"]) if _is_xmp(each.name)), b""
        )
    return next(((original.parent / name).read() for name in _xmp_among(original.name, _namesakes(original))), b"")


def _xmp_among(photo: str, names: list[str]) -> list[str]:
    return list(filter(_is_xmp, sidecars_among(dict.fromkeys(names)).get(photo, ())))


def _is_xmp(name: str) -> bool:
    return name.lower().endswith(".xmp")


def _namesakes(photo: Location) -> list[str]:
    """The files beside it that have its name, with another suffix or one more."""
    by_stem, name = _names_by_stem(photo.parent), photo.name.lower()
    return by_stem.get(posixpath.splitext(name)[0], []) + by_stem.get(name, [])


@lru_cache(16)
def _names_by_stem(folder: Location) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in folder.names():
        names[posixpath.splitext(name.lower())[0]].append(name)
    return names
