"""Adding face regions and keywords to an XMP sidecar, and keeping all else that it holds.

What an export adds is marked, so that the next one can take it back and put in what is true by then.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from facereduce import BadRecord

MARK = "facereduce"
MOST_BYTES = 16 << 20
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    MARK: "urn:facereduce:xmp:2#",
}
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">
</rdf:RDF>
</x:xmpmeta>"""
_REGION_MARK = f"Named by {MARK}"
_ADDED = f"{MARK}:Added"  # the keywords that an export put in, each after the name of its list
# Each list of keywords: its kind, and a person's keyword in it.
_KEYWORDS: dict[str, tuple[str, Callable[[str], str]]] = {
    "dc:subject": ("rdf:Bag", str),
    "lr:hierarchicalSubject": ("rdf:Bag", lambda name: f"People|{name.replace('|', ' ')}"),
    "digiKam:TagsList": ("rdf:Seq", lambda name: f"People/{name.replace('/', ' ')}"),
}
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
_LINE_BREAK = "\ufffe"  # stands in for one in an attribute, where minidom would write it so that it reads as a space
Element = Any


class Region(NamedTuple):
    name: str
    x: float
    y: float
    w: float
    h: float


class Sidecar:
    def __init__(self, held: bytes | None) -> None:
        if len(held or b"") > MOST_BYTES or b"<!DOCTYPE" in (held or b"").replace(b"\0", b""):
            raise BadRecord(f"its sidecar is left as it is, being past {MOST_BYTES >> 20} MiB or having a DOCTYPE")
        try:
            self._document = minidom.parseString(held if held and held.strip() else _EMPTY)
            (self._root,) = self._document.getElementsByTagNameNS(NAMESPACES["rdf"], "RDF")
        except (ExpatError, ValueError, LookupError) as error:
            raise BadRecord(f"its sidecar is left as it is, since it is not XMP: {error}") from None

    def with_faces(self, regions: Sequence[Region], stored_size: tuple[int, int]) -> bytes:
        """A face that somebody else has already named there stays as they have it."""
        self._take_back()
        theirs = [region for item in self._regions() if (region := _region_in(item)) and region.name]
        for region in (each._replace(name=_NOT_XML.sub(" ", each.name)) for each in regions):
            same_face = [other for other in theirs if _overlap(region, other)]
            if not same_face:
                self._add_region(region, stored_size)
            if all(other.name == region.name for other in same_face):
                self._add_keywords(region.name)
        return self._bytes()

    def without(self, is_gone: Callable[[str], bool]) -> bytes | None:
        """Less those people's regions and keywords, whoever put them there. None if it has none."""
        texts = (item for name in (*_KEYWORDS, _ADDED) for item in self._items(name))
        gone = [item for item in texts if is_gone(re.sub(r"^(\w+:\w+ )?(People[|/])?", "", _text(item)))]
        gone += [item for item in self._regions() if is_gone(_value(item, "mwg-rs:Name"))]
        for item in gone:
            item.parentNode.removeChild(item)
        return self._bytes() if gone else None

    def _take_back(self) -> None:
        ours = [item for item in self._regions() if _value(item, "mwg-rs:Description") == _REGION_MARK]
        for note in self._items(_ADDED):
            name, _, keyword = _text(note).partition(" ")
            ours += [note, *(item for item in self._items(name) if _text(item) == keyword)] if name in _KEYWORDS else []
        for item in dict.fromkeys(ours):
            item.parentNode.removeChild(item)

    def _add_keywords(self, person: str) -> None:
        for name, (kind, keyword_of) in _KEYWORDS.items():
            if (keyword := keyword_of(person)) not in map(_text, self._items(name)):
                self._append(self._list(name, kind), "rdf:li", keyword)
                self._append(self._list(_ADDED, "rdf:Bag"), "rdf:li", f"{name} {keyword}")

    def _add_region(self, region: Region, stored_size: tuple[int, int]) -> None:
        if not (regions := self._property("mwg-rs:Regions")):
            regions = self._struct(self._description(), "mwg-rs:Regions")
            size = dict(zip(("stDim:w", "stDim:h", "stDim:unit"), (*stored_size, "pixel"), strict=True))
            self._struct(regions, "mwg-rs:AppliedToDimensions", size)
        holder = next(_below(regions, "rdf:Description", direct=True), regions)
        listed = next(_below(regions, "mwg-rs:RegionList"), None) or self._append(holder, "mwg-rs:RegionList")
        bag = next(_children(listed), None) or self._append(listed, "rdf:Bag")
        fields = {"mwg-rs:Name": region.name, "mwg-rs:Type": "Face", "mwg-rs:Description": _REGION_MARK}
        area = {f"stArea:{name}": f"{getattr(region, name):.6f}" for name in "xywh"} | {"stArea:unit": "normalized"}
        self._struct(self._struct(bag, "rdf:li", fields), "mwg-rs:Area", area)

    def _regions(self) -> list[Element]:
        lists = [
            each for regions in _below(self._root, "mwg-rs:Regions") for each in _below(regions, "mwg-rs:RegionList")
        ]
        return [item for listed in lists for bag in _children(listed) for item in _children(bag)]

    def _property(self, name: str) -> Element | None:
        descriptions = _below(self._root, "rdf:Description", direct=True)
        return next((each for description in descriptions for each in _below(description, name, direct=True)), None)

    def _items(self, name: str) -> list[Element]:
        return list(_below(found, "rdf:li")) if (found := self._property(name)) else []

    def _list(self, name: str, kind: str) -> Element:
        """A lone value, which some programs write in place of a list, becomes its first item."""
        lone = []
        for description in _below(self._root, "rdf:Description", direct=True):
            if description.hasAttributeNS(*_expanded(name)):
                lone.append(description.getAttributeNS(*_expanded(name)))
                description.removeAttributeNS(*_expanded(name))
        found = self._property(name) or self._append(self._description(), name)
        if not (items := next(_children(found), None)):
            lone += filter(None, [_text(found)])
            found.childNodes.clear()
            items = self._append(found, kind)
        for value in lone:
            self._append(items, "rdf:li", value)
        return items

    def _description(self) -> Element:
        if not (description := next(_below(self._root, "rdf:Description", direct=True), None)):
            description = self._append(self._root, "rdf:Description")
            description.setAttribute("rdf:about", "")
        return description

    def _struct(self, parent: Element, name: str, fields: dict[str, Any] | None = None) -> Element:
        element = self._append(parent, name)
        _declare(element, "rdf")
        element.setAttribute("rdf:parseType", "Resource")
        for field, value in (fields or {}).items():
            self._append(element, field, str(value))
        return element

    def _append(self, parent: Element, name: str, text: str | None = None) -> Element:
        element = parent.appendChild(self._document.createElementNS(_expanded(name)[0], name))
        _declare(element, name.partition(":")[0])
        if text is not None:
            element.appendChild(self._document.createTextNode(text))
        return element

    def _bytes(self) -> bytes:
        """With attributes in one order, so that a second export gives the same bytes."""
        for element in self._document.getElementsByTagName("*"):
            attributes = sorted(element.attributes.items())
            for name, _ in attributes:
                element.removeAttribute(name)
            for name, value in attributes:
                element.setAttribute(name, value.replace("\n", _LINE_BREAK))
        text = "\n".join(node.toxml() for node in self._document.childNodes)
        return text.replace(_LINE_BREAK, "&#xA;").replace("\r", "&#xD;").encode() + b"\n"


def _expanded(name: str) -> tuple[str, str]:
    prefix, _, local = name.partition(":")
    return NAMESPACES[prefix], local


def _declare(element: Element, prefix: str) -> None:
    """On the description at the top, unless the file uses that prefix for something else."""
    scopes = [element]
    while (parent := scopes[-1].parentNode).nodeType == parent.ELEMENT_NODE:
        scopes.append(parent)
    attribute = f"xmlns:{prefix}"
    declared = next(filter(None, (scope.getAttribute(attribute) for scope in scopes)), None)
    descriptions = [scope for scope in scopes if scope.localName == "Description"]
    if declared != NAMESPACES[prefix]:
        (element if declared or not descriptions else descriptions[-1]).setAttribute(attribute, NAMESPACES[prefix])


def _children(element: Element) -> Iterator[Element]:
    return (child for child in element.childNodes if child.nodeType == child.ELEMENT_NODE)


def _below(element: Element, name: str, direct: bool = False) -> Iterator[Element]:
    found = element.getElementsByTagNameNS(*_expanded(name))
    return (each for each in found if not direct or each.parentNode is element)


def _text(element: Element) -> str:
    return "".join(getattr(child, "data", "") for child in element.childNodes).strip()


def _value(element: Element, name: str) -> str:
    """RDF has a field as an element or as an attribute."""
    attributes = (each.getAttributeNS(*_expanded(name)) for each in (element, *element.getElementsByTagName("*")))
    return next(filter(None, [*map(_text, _below(element, name)), *attributes]), "")


def _region_in(item: Element) -> Region | None:
    try:
        return Region(_value(item, "mwg-rs:Name"), *(float(_value(item, f"stArea:{name}")) for name in "xywh"))
    except ValueError:
        return None


def _overlap(first: Region, second: Region) -> bool:
    """Whether each holds the other's centre."""
    return (
        abs(first.x - second.x) <= min(first.w, second.w) / 2 and abs(first.y - second.y) <= min(first.h, second.h) / 2
    )
