"""An XMP packet, from a photo or its sidecar. What is not changed is written back as it was read."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from lxml import etree

Element = Any
MOST_BYTES = 16 << 20
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "mwg-kw": "http://www.metadataworkinggroup.com/schemas/keywords/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "acdsee-rs": "http://ns.acdsee.com/regions/",
    "acdsee-stArea": "http://ns.acdsee.com/sType/Area#",
    "facereduce": "urn:facereduce:xmp:2#",
}
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()


class NotXmp(ValueError):
    pass


class Xmp:
    """`root` is a structure like any other, whose fields are the packet's properties."""

    def __init__(self, packet: bytes = b"") -> None:
        if len(packet) > MOST_BYTES:
            raise NotXmp(f"it is past the limit of {MOST_BYTES >> 20} MiB")
        is_wide = b"\0" in packet[:4]
        packet = packet if is_wide else packet.strip(b"\0 \t\r\n") or _EMPTY
        try:
            self._tree = etree.fromstring(packet, etree.XMLParser(resolve_entities=False)).getroottree()
        except etree.XMLSyntaxError as error:
            raise NotXmp(f"it is not XML: {error.msg}") from None
        roots = list(self._tree.iter(tag("rdf:RDF")))
        if len(roots) != 1 or self._tree.docinfo.doctype:
            raise NotXmp("it is XML, but not XMP")
        self.root: Element = roots[0]

    @classmethod
    def or_empty(cls, packet: bytes) -> "Xmp":
        try:
            return cls(packet)
        except NotXmp:
            return cls()

    def __bytes__(self) -> bytes:
        return etree.tostring(self._tree, encoding="utf-8") + b"\n"

    def adopt(self, name: str, other: "Xmp") -> None:
        """Copies the other's property, if this has none of that name."""
        if not has(self.root, name) and (theirs := field(other.root, name)) is not None:
            (copy := deepcopy(theirs)).tail = None
            _first_holder(self.root).append(copy)


def tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def field(structure: Element, *path: str) -> Element | None:
    """One that is written as an element."""
    for name in path:
        structure = next((each for holder in _holders(structure) for each in holder.iterchildren(tag(name))), None)
    return structure


def has(structure: Element, name: str) -> bool:
    return field(structure, name) is not None or any(tag(name) in holder.attrib for holder in _holders(structure))


def text(structure: Element, name: str) -> str:
    """Of a list, the first."""
    return next(iter(texts(structure, name)), "")


def texts(structure: Element, name: str) -> list[str]:
    """RDF has a field as an element or an attribute, and some programs write a lone value in place of a list."""
    values = [holder.get(tag(name)) for holder in _holders(structure)]
    if (element := field(structure, name)) is not None:
        values += [each.text for each in (element, *items(element))]
    return [value.strip() for value in values if value and value.strip()]


def items(element: Element | None) -> list[Element]:
    return [] if element is None else element.findall(f"*/{tag('rdf:li')}")


def set_text(structure: Element, name: str, value: str | None) -> None:
    """None takes the field away."""
    for holder in _holders(structure):
        holder.attrib.pop(tag(name), None)
    if (element := field(structure, name)) is not None:
        element.getparent().remove(element)
    if value is None:
        return
    if len(holder := _first_holder(structure)) or holder.get(tag("rdf:parseType")) or holder is not structure:
        _append(holder, name).text = value
    else:  # the short form, which may have no children
        holder.set(tag(name), value)


def add_structure(parent: Element, name: str, fields: dict[str, str]) -> Element:
    """`parent` is a structure, or for `rdf:li` a list."""
    structure = _append(parent if name == "rdf:li" else _first_holder(parent), name, *fields)
    structure.set(tag("rdf:parseType"), "Resource")
    for each, value in fields.items():
        _append(structure, each).text = value
    return structure


def list_in(structure: Element, name: str, kind: str = "rdf:Bag") -> Element:
    """It is made if need be. A lone value becomes its first item."""
    element = field(structure, name)
    if element is not None and (existing := element.find("*")) is not None:
        return existing
    lone = texts(structure, name)
    set_text(structure, name, None)
    new = _append(_append(_first_holder(structure), name), kind)
    for value in lone:
        add_item(new, value)
    return new


def add_item(listed: Element, value: str) -> None:
    _append(listed, "rdf:li").text = value


def remove_item(item: Element) -> None:
    """A list that is left empty goes too, since other programs read one as text."""
    (listed := item.getparent()).remove(item)
    if listed.find("*") is None:
        listed.getparent().getparent().remove(listed.getparent())


def _holders(structure: Element | None) -> Iterator[Element]:
    """The elements that may have its fields."""
    if structure is not None:
        yield structure
        yield from structure.iterchildren(tag("rdf:Description"))


def _first_holder(structure: Element) -> Element:
    if (description := structure.find(tag("rdf:Description"))) is None and structure.tag == tag("rdf:RDF"):
        (description := _append(structure, "rdf:Description")).set(tag("rdf:about"), "")
    return structure if description is None else description


def _append(parent: Element, name: str, *names_inside: str) -> Element:
    prefixes = (each.partition(":")[0] for each in (name, *names_inside))
    undeclared = {each: NAMESPACES[each] for each in prefixes if NAMESPACES[each] not in parent.nsmap.values()}
    return etree.SubElement(parent, tag(name), nsmap=undeclared)
