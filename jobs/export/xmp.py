"""A sidecar for each photo with a named face."""

from contextlib import suppress

from facereduce import BadRecord
from facereduce.jobs.export.from_photos import ExportsNamedFaces, Row
from facereduce.jobs.export.sidecar import MARK, Region, Sidecar
from facereduce.models.images.decode import Photo
from facereduce.toolkit import Output, unprintable


class ExportXmp(ExportsNamedFaces):
    output_settings = Output(beside_others=True)

    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        (opened := Photo(photo)).read_tags()
        upright = row["width"], row["height"]
        regions = [
            Region(face["name"], *stored_area(face["box"], upright, opened.orientation)) for face in named.values()
        ]
        stored_size = upright[::-1] if opened.orientation >= 5 else upright
        self.update_file(_sidecar_of(row), lambda held: Sidecar(held).with_faces(regions, stored_size))

    def without_names(self, row: Row) -> None:
        """Takes back what an earlier export said."""

        def change(held: bytes | None) -> bytes | None:
            return Sidecar(held).with_faces([], (0, 0)) if held and MARK.encode() in held else None

        with suppress(BadRecord):
            self.update_file(_sidecar_of(row), change)


def stored_area(box: list[float], size: tuple[int, int], orientation: int) -> tuple[float, float, float, float]:
    """MWG's centre, width and height: as shares of the picture as it is stored, before EXIF turns it upright."""
    left, top, right, bottom = (min(max(edge / side, 0), 1) for edge, side in zip(box, size * 2, strict=True))
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    if orientation >= 5:
        x, y, width, height = y, x, height, width
    return 1 - x if orientation in (2, 3, 7, 8) else x, 1 - y if orientation in (3, 4, 6, 7) else y, width, height


def _sidecar_of(row: Row) -> str:
    return f"{unprintable(row['image_id'])}.xmp"
