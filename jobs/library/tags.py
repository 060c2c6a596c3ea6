"""The faces that people have named in a photo manager."""

from contextlib import suppress

from facereduce.jobs.export.sidecar import SidecarEditor
from facereduce.models.images.decode import Photo
from facereduce.models.images.regions import Area, regions_in
from facereduce.models.images.xmp import NotXmp

Tag = tuple[str, Area]  # a name, and its place in the upright picture


def tags_in(packet: bytes, photo: Photo) -> list[Tag]:
    """Less those that `export xmp` has put there. The photo's tags must have been read."""
    with suppress(NotXmp):
        (editor := SidecarEditor(packet)).take_back()
        regions = regions_in(editor.xmp, photo.orientation, photo.size)
        named = (each for each in regions if each.name and each.may_be_a_face)
        return [
            (each.name, each.area.as_upright(photo.orientation))
            for each in named
            if each.area and _is_in_picture(each.area)
        ]
    return []


def one_for_each_face(tags: list[Tag]) -> list[Tag]:
    """The first counts. A face is often tagged in several ways, and in a sidecar too."""
    kept: list[Tag] = []
    for name, area in tags:
        if not any(area.coincides_with(other) for _, other in kept):
            kept.append((name, area))
    return kept


def _is_in_picture(area: Area) -> bool:
    return all(0 < each <= 1 for each in area)
