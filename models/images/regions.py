"""The regions that photo managers mark in XMP: MWG's, Microsoft's, ACDSee's and IPTC's."""

from collections.abc import Iterator
from typing import NamedTuple

from facereduce.models.images.orientation import SWAPS_SIDES
from facereduce.models.images.xmp import Element, Xmp, field, items, text


class Area(NamedTuple):
    """A centre and a size, as shares of a picture."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def of_box(cls, box: list[float], size: tuple[int, int]) -> "Area":
        left, top, right, bottom = (min(max(edge / side, 0), 1) for edge, side in zip(box, size * 2, strict=True))
        return cls((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)

    def as_stored(self, orientation: int) -> "Area":
        """From the upright picture to the one in the file."""
        x, y, w, h = (self.y, self.x, self.h, self.w) if orientation in SWAPS_SIDES else self
        return Area(1 - x if orientation in (2, 3, 7, 8) else x, 1 - y if orientation in (3, 4, 6, 7) else y, w, h)

    def as_upright(self, orientation: int) -> "Area":
        return self.as_stored({6: 8, 8: 6}.get(orientation, orientation))

    def box_in(self, size: tuple[int, int]) -> list[float]:
        edges = self.x - self.w / 2, self.y - self.h / 2, self.x + self.w / 2, self.y + self.h / 2
        return [round(edge * side, 2) for edge, side in zip(edges, size * 2, strict=True)]

    def coincides_with(self, other: "Area") -> bool:
        """Whether each holds the other's centre."""
        return abs(self.x - other.x) <= min(self.w, other.w) / 2 and abs(self.y - other.y) <= min(self.h, other.h) / 2


class Region(NamedTuple):
    item: Element
    name_field: str
    area: Area | None  # in the stored picture
    may_be_a_face: bool = True

    @property
    def name(self) -> str:
        return text(self.item, self.name_field)


def regions_in(xmp: Xmp, orientation: int = 1, stored_size: tuple[int, int] = (1, 1)) -> Iterator[Region]:
    for kind, area_field, prefix in ("mwg-rs", "Area", "stArea"), ("acdsee-rs", "DLYArea", "acdsee-stArea"):
        for item in items(field(xmp.root, f"{kind}:Regions", f"{kind}:RegionList")):
            numbers = field(item, f"{kind}:{area_field}")
            area = _area([text(numbers, f"{prefix}:{each}") for each in "xywh"], stored_size, is_by_corner=False)
            yield Region(item, f"{kind}:Name", area, text(item, f"{kind}:Type") in ("Face", ""))
    for item in items(field(xmp.root, "MP:RegionInfo", "MPRI:Regions")):  # which lie in the upright picture
        area = _area(text(item, "MPReg:Rectangle").split(","), stored_size, is_by_corner=True)
        yield Region(item, "MPReg:PersonDisplayName", area and area.as_stored(orientation))
    for item in items(field(xmp.root, "Iptc4xmpExt:ImageRegion")):
        numbers = field(item, "Iptc4xmpExt:RegionBoundary")
        area = _area([text(numbers, f"Iptc4xmpExt:rb{each}") for each in "XYWH"], stored_size, is_by_corner=True)
        name_field = "Iptc4xmpExt:PersonInImage" if text(item, "Iptc4xmpExt:PersonInImage") else "Iptc4xmpExt:Name"
        yield Region(item, name_field, area, may_be_a_face=False)


def _area(numbers: list[str], size: tuple[int, int], is_by_corner: bool) -> Area | None:
    try:
        x, y, w, h = map(float, numbers)
    except ValueError:
        return None
    if w > 2:  # so it is in pixels
        x, y, w, h = x / size[0], y / size[1], w / size[0], h / size[1]
    return Area(x + w / 2, y + h / 2, w, h) if is_by_corner else Area(x, y, w, h)
