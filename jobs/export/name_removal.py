"""Taking people's names out of XMP, whoever put them there."""

import re
from collections.abc import Callable

from facereduce.jobs.export.sidecar import last_level, remove_region
from facereduce.models.images import xmp
from facereduce.models.images.regions import Region, regions_in
from facereduce.models.images.xmp import Element, Xmp

# The lists of keywords and of people, by their names in any program's namespace.
_LISTS = re.compile(
    r".*\}(subject|(hierarchical|weightedFlat)Subject|TagsList|LastKeyword(XMP|IPTC)|PersonInImage|CatalogSets|People"
    r"|[kK]eywords|Added)"
)
_CATEGORY = re.compile(r"<Category[^>]*>([^<]*)</Category>")  # ACDSee's and digiKam's tree, held as one text


def remove_names(packet: Xmp, is_gone: Callable[[str], bool]) -> None:
    """Their regions and keywords go. A caption stays, and so does a keyword such as `Places|Jordan|Petra`."""

    # A name such as AC/DC is written in other ways, in lists whose levels a slash or a bar parts.
    held = [region.name for region in regions_in(packet)] + xmp.texts(packet.root, "dc:subject")
    spellings = {each for name in filter(is_gone, held) for each in (name, *(name.replace(c, " ") for c in "|/"))}
    endings = tuple(separator + spelling for spelling in spellings for separator in "|/")

    def is_theirs(keyword: str) -> bool:
        return any(map(is_gone, [keyword, last_level(keyword)])) or keyword.endswith(endings)

    for region in [each for each in regions_in(packet) if _are_all_gone(each, is_gone)]:
        remove_region(region)
    for element in list(packet.root.iter("{*}*")):
        for name, value in element.attrib.items():
            if _LISTS.fullmatch(name) and is_theirs(value):
                del element.attrib[name]
        if _LISTS.fullmatch(element.tag):
            _remove_from_list(element, is_theirs)
        for name in "mwg-kw:Keyword", "Iptc4xmpExt:PersonName":
            if element.tag == xmp.tag("rdf:li") and is_gone(xmp.text(element, name)):
                xmp.remove_item(element)
    tree = xmp.text(packet.root, "acdsee:categories")
    if (pruned := _CATEGORY.sub(lambda leaf: "" if is_gone(leaf[1]) else leaf[0], tree)) != tree:
        xmp.set_text(packet.root, "acdsee:categories", pruned)


def _are_all_gone(region: Region, is_gone: Callable[[str], bool]) -> bool:
    """One of IPTC's may be of several people."""
    return bool(region.name) and all(map(is_gone, xmp.texts(region.item, region.name_field)))


def _remove_from_list(element: Element, is_theirs: Callable[[str], bool]) -> None:
    is_notes = element.tag == xmp.tag("facereduce:Added")
    if is_theirs((element.text or "").strip()):
        element.getparent().remove(element)
    for item in xmp.items(element):
        keyword = (item.text or "").strip()
        if is_theirs(keyword.partition(" ")[2] if is_notes else keyword):
            xmp.remove_item(item)
