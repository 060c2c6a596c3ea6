"""Adding names to an XMP sidecar, and taking them back. Nothing else in it changes.

What an export adds is noted in the sidecar, so that the next one can take it back and put in what is true by then.
"""

import re
from collections.abc import Callable, Sequence
from math import dist

from facereduce.jobs.results.names import whole_name
from facereduce.models.images import xmp
from facereduce.models.images.decode import Photo
from facereduce.models.images.regions import Area, Region, regions_in
from facereduce.models.images.tags import XMP_DATES, orientation_in, taken_in
from facereduce.models.images.xmp import Xmp

MARK = "facereduce"
_MARK_FIELD, _REGION_MARK = "mwg-rs:Description", f"Named by {MARK}"
_NOTES = f"{MARK}:Added"  # each is a list's name and a keyword, or a region's area and its name
_REGION_NOTE = re.compile(r"region@(?P<area>(-?\d+\.\d+,){3}-?\d+\.\d+) (?P<name>.*)")
MOVED_BY = 0.01  # of the picture. A photo manager that only saves a box again moves it less.
_REGIONS = "mwg-rs:Regions"
# Each list of keywords: its kind, and what parts the levels of a keyword in it.
_KEYWORDS = {
    "dc:subject": ("rdf:Bag", ""),
    "lr:hierarchicalSubject": ("rdf:Bag", "|"),
    "digiKam:TagsList": ("rdf:Seq", "/"),
}
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


class SidecarEditor:
    def __init__(self, held: bytes) -> None:
        """Raises `NotXmp`."""
        self.xmp, self._is_new = Xmp(held), not held.strip()

    def add_faces(self, faces: Sequence[tuple[str, Area]], photo: Photo, stored_size: tuple[int, int]) -> int:
        """In place of an earlier export's. A face that its owner named otherwise keeps that name, and is counted."""
        self.take_back()
        named_otherwise = 0
        tags = photo.read_tags()
        self._start_from(inside := Xmp.or_empty(tags.xmp), tags.keywords(), photo)
        regions, embedded = (list(regions_in(each, photo.orientation, stored_size)) for each in (self.xmp, inside))
        for name, upright in faces:
            name, area = _NOT_XML.sub(" ", name), upright.as_stored(photo.orientation)
            here = _on_face(regions, area)
            given = {each.name for each in here} - {""} or {each.name for each in _on_face(embedded, area)} - {""}
            if given and whole_name(name) not in map(whole_name, given):
                named_otherwise += 1
                continue
            name = next((each for each in given if whole_name(each) == whole_name(name)), name)  # as they spell it
            for region in (each for each in here if each.may_be_a_face and not each.name):
                xmp.set_text(region.item, region.name_field, name)
                self._note_name_of(region.item)
            if not any(region.name for region in here):
                self._add_region(name, area)
            self._add_keywords(name)
        self._add_dimensions(stored_size)
        if (notes := xmp.field(self.xmp.root, _NOTES)) is not None:
            notes.getparent().append(notes)  # last, so that a second export gives the same bytes
        return named_otherwise

    def take_back(self, is_still_true: Callable[[str], bool] = lambda name: False) -> None:
        notes = xmp.texts(self.xmp.root, _NOTES)
        for region in [each for each in regions_in(self.xmp) if not is_still_true(each.name)]:
            is_ours = _has_our_name(region, notes)
            if xmp.text(region.item, _MARK_FIELD) != _REGION_MARK:
                if is_ours:
                    xmp.set_text(region.item, region.name_field, None)
            elif is_ours:
                remove_region(region)
            else:  # its owner has changed it, so it is theirs from now on
                xmp.set_text(region.item, _MARK_FIELD, None)
        for note in xmp.items(xmp.field(self.xmp.root, _NOTES)):
            listed, _, keyword = (note.text or "").partition(" ")
            if not is_still_true(last_level(keyword)):
                for item in xmp.items(xmp.field(self.xmp.root, listed)) if listed in _KEYWORDS else ():
                    if item.text == keyword:
                        xmp.remove_item(item)
                xmp.remove_item(note)

    def _start_from(self, inside: Xmp, other_keywords: list[str], photo: Photo) -> None:
        """A photo manager that finds a sidecar, or a list in it, no longer reads the photo's own."""
        if self._is_new:
            self.xmp = Xmp(bytes(inside))
            # In the photo these give way to its EXIF. In a sidecar they would overrule it.
            stale = ["tiff:Orientation"] * (orientation_in(inside) != photo.orientation)
            for name in stale + [*XMP_DATES] * (taken_in(inside) != photo.taken):
                xmp.set_text(self.xmp.root, name, None)
        for name in _REGIONS, "MP:RegionInfo", *_KEYWORDS:
            self.xmp.adopt(name, inside)
        if self._is_new or not xmp.has(self.xmp.root, "dc:subject"):
            for keyword in dict.fromkeys(_NOT_XML.sub(" ", each) for each in other_keywords):
                if keyword not in xmp.texts(self.xmp.root, "dc:subject"):
                    xmp.add_item(xmp.list_in(self.xmp.root, "dc:subject"), keyword)

    def _add_keywords(self, person: str) -> None:
        earlier = self._keywords()
        for name, (kind, separator) in _KEYWORDS.items():
            held = xmp.texts(self.xmp.root, name)
            # Immich reads only one of the lists, so a new one must have what the others do.
            for levels in [*([] if held else earlier), ("People", person)]:
                keyword = separator.join(each.replace(separator, " ") for each in levels) if separator else levels[-1]
                if keyword not in xmp.texts(self.xmp.root, name):
                    xmp.add_item(xmp.list_in(self.xmp.root, name, kind), keyword)
                    self._note(f"{name} {keyword}")

    def _keywords(self) -> list[tuple[str, ...]]:
        """Each as its levels, and once."""
        found = [
            tuple(keyword.split(separator)) if separator else (keyword,)
            for name, (_, separator) in _KEYWORDS.items()
            for keyword in xmp.texts(self.xmp.root, name)
        ]
        nested = {level for levels in found if len(levels) > 1 for level in levels}
        return [levels for levels in dict.fromkeys(found) if len(levels) > 1 or levels[0] not in nested]

    def _add_region(self, name: str, area: Area) -> None:
        if (regions := xmp.field(self.xmp.root, _REGIONS)) is None:
            regions = xmp.add_structure(self.xmp.root, _REGIONS, {})
        fields = {"mwg-rs:Name": name, "mwg-rs:Type": "Face", _MARK_FIELD: _REGION_MARK}
        item = xmp.add_structure(xmp.list_in(regions, "mwg-rs:RegionList"), "rdf:li", fields)
        numbers = {f"stArea:{each}": f"{value:.6f}" for each, value in area._asdict().items()}
        xmp.add_structure(item, "mwg-rs:Area", numbers | {"stArea:unit": "normalized"})
        self._note_name_of(item)

    def _add_dimensions(self, size: tuple[int, int]) -> None:
        """Without them, Immich takes no face from the regions."""
        regions = xmp.field(self.xmp.root, _REGIONS)
        if regions is not None and not xmp.has(regions, "mwg-rs:AppliedToDimensions"):
            fields = {"stDim:w": str(size[0]), "stDim:h": str(size[1]), "stDim:unit": "pixel"}
            xmp.add_structure(regions, "mwg-rs:AppliedToDimensions", fields)

    def _note_name_of(self, item: xmp.Element) -> None:
        """By the region's own numbers, whatever picture they are of."""
        region = next(each for each in regions_in(self.xmp) if each.item is item)
        assert region.area
        numbers = ",".join(f"{each:.4f}" for each in region.area)
        self._note(f"region@{numbers} {region.name}")

    def _note(self, note: str) -> None:
        xmp.add_item(xmp.list_in(self.xmp.root, _NOTES), note)


def remove_region(region: Region) -> None:
    """The last one takes the whole property with it."""
    structure = region.item.getparent().getparent().getparent()
    structure = structure.getparent() if structure.tag == xmp.tag("rdf:Description") else structure
    is_last = len(region.item.getparent().findall("*")) == 1
    xmp.remove_item(region.item)
    if is_last and structure.tag != xmp.tag("rdf:RDF"):
        structure.getparent().remove(structure)


def last_level(keyword: str) -> str:
    return re.split(r"[|/\\]", keyword)[-1]


def _on_face(regions: list[Region], face: Area) -> list[Region]:
    return [region for region in regions if region.area and region.area.coincides_with(face)]


def _has_our_name(region: Region, notes: list[str]) -> bool:
    """Whether an export put that name there, and its owner has changed neither it nor the box since."""
    if not (named := [match for note in notes if (match := _REGION_NOTE.fullmatch(note))]):
        # Format 2 noted only the keywords, and a photo manager may drop all the notes.
        is_marked = xmp.text(region.item, _MARK_FIELD) == _REGION_MARK
        return is_marked and (not notes or region.name in (last_level(note.partition(" ")[2]) for note in notes))
    areas = [map(float, each["area"].split(",")) for each in named if each["name"] == region.name]
    return any(region.area and dist(region.area, list(area)) < MOVED_BY for area in areas)
