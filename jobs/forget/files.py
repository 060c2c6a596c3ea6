"""Forgetting in files that lie outside an output's records: sidecars, crops that were moved, and reports."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from facereduce import Photos
from facereduce.jobs.export.crops import MARKER
from facereduce.jobs.export.name_removal import remove_names
from facereduce.jobs.forget.person import Person
from facereduce.jobs.report.saving import is_untouched
from facereduce.jobs.results.names import mentions
from facereduce.jobs.results.thumbnails import gallery_crop
from facereduce.models.images.xmp import MOST_BYTES, NotXmp, Xmp
from facereduce.toolkit import InputFile, Location

Checks = tuple[int, int | None]  # a file's size and CRC-32
MOST_SHOWN = 20  # of each kind
_MAY_HOLD_NAMES = re.compile(r"\.xmp[^/]*$|\.([ct]sv|html?|jsonl?|txt)$", re.IGNORECASE)
EXPORT_TAKES = 3600 * 10**9  # nanoseconds at most, and so does copying one
_CROP_OF_FORMAT_2 = re.compile(r"[^/]+/[1-5]\.jpg")


class Removal(NamedTuple):
    description: str
    perform: Callable[[], None]


Finding = Removal | str  # or what is left to the user


def in_report(page: Location) -> Iterator[Finding]:
    if not page.stat():
        yield f"any report that has another name than {page}, which does not exist"
    elif is_untouched(page):
        yield Removal(f"{page}: the whole report, which `report` makes again", page.delete)
    else:
        yield f"{page}, which was edited, or is not a report"


def in_sidecars(folder: Location, who: Person, given: list[Location]) -> Iterator[Finding]:
    """All that are there, whatever became of their photos. Other text with the name is listed, unless `given`."""

    def without_them(file: Location) -> tuple[bytes | None, str]:
        """What it is to hold if that is new, and its text by then."""
        data, packet = file.read(MOST_BYTES + 1), None
        with suppress(NotXmp):
            packet = Xmp(data) if file.suffix == ".xmp" else None
        if not packet:
            return None, data.decode(errors="replace")
        before = bytes(packet)
        remove_names(packet, who.has_name)
        values = [value for each in packet.root.iter("{*}*") for value in (each.text, *each.attrib.values()) if value]
        return None if bytes(packet) == before else bytes(packet), "\n".join(values)

    def rewrite() -> None:
        for file in theirs:
            if data := without_them(file)[0]:
                file.rewrite(data)

    theirs = []
    for entry in folder.files(lambda name: name in ("_facereduce", ".git")):
        if _MAY_HOLD_NAMES.search(entry.name) and (file := folder / entry.name) not in given:
            try:
                data, text = without_them(file)
            except OSError as error:
                yield f"{folder / entry.name}, which cannot be read: {error.strerror}"
                continue
            theirs += [file] * bool(data)
            if mentions(text, who.names, as_words=True):
                yield f"{file}, which has the name in a caption or other text"
    if theirs:
        shown = "".join(f"\n    {file}" for file in sorted(theirs, key=str)[:MOST_SHOWN])
        yield Removal(f"{folder}: their regions and keywords in {len(theirs):,} sidecars{shown}", rewrite)


def in_crops(
    folder: Location, who: Person, theirs: set[Checks], others: set[Checks], is_export: bool
) -> Iterator[Finding]:
    """A crop is known by its bytes, wherever in the folder it has been moved. Any other photo stays."""
    known = theirs | others
    sizes, marker = {size for size, _ in known}, (folder / MARKER).stat()
    if not (theirs or marker or is_export):
        return
    files = [InputFile(folder, *entry) for entry in folder.files(Photos().skips) if not entry.problem]
    if who.location:  # those are needed to run it again
        files = [file for file in files if not f"{file.location}/".startswith(f"{who.location}/")]
    checks = {file: (file.size, zlib.crc32(file.read())) for file in files if file.size in sizes and not file.linked}
    doomed = [file for file in files if checks.get(file) in theirs]
    unknown = [file for file in files if checks.get(file) not in known] if marker or is_export else []
    alike = set(who.among(unknown)) if unknown else set()
    for file in unknown:
        if file.id in alike and marker and not is_export and _is_crop_of_format_2(file, marker.modified):
            doomed.append(file)
        elif file.id in alike or mentions(file.id, who.names, as_words=True):
            yield f"{file.location}, which is not a crop as facereduce wrote it"

    def delete() -> None:
        for file in doomed:
            file.location.delete()
            if "/" in file.name and file.location.parent.is_folder() and not any(file.location.parent.names()):
                file.location.parent.delete_folder()  # whose name may be theirs

    if doomed or (marker and not is_export):
        yield Removal(f"{folder}: {len(doomed):,} crops", delete)


def _is_crop_of_format_2(file: InputFile, exported: int) -> bool:
    """That kept no record of a group's crops. They are known by their names, their age and how they were saved."""
    if not _CROP_OF_FORMAT_2.fullmatch(file.name) or abs(file.modified - exported) > EXPORT_TAKES:
        return False
    image, crop = Image.open(io.BytesIO(file.read())), gallery_crop([])
    Image.new("RGB", (8, 8)).save(sample := io.BytesIO(), "JPEG", quality=crop.quality)
    has_its_quality = getattr(image, "quantization", None) == Image.open(sample).quantization  # type: ignore[attr-defined]
    return has_its_quality and max(image.size) <= crop.side and "exif" not in image.info
