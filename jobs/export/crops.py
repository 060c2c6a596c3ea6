"""Each named face as a JPEG, in a folder for its person. The whole is a gallery."""

import hashlib
import posixpath
import re

from facereduce.jobs.export.from_photos import ExportsNamedFaces, Row
from facereduce.jobs.results.thumbnails import cut, gallery_crop


class ExportCrops(ExportsNamedFaces):
    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        jpegs = cut(photo, [gallery_crop(face["box"]) for face in named.values()])
        for (place, face), jpeg in zip(named.items(), jpegs, strict=True):
            self.write_file(f"{folder_for(face['name'])}/{crop_name(row['image_id'], place)}", jpeg)


def folder_for(name: str) -> str:
    """What a folder's name cannot hold, or would hide it, is escaped as in a URL."""
    return re.sub(r"^\.|[/\\\x00-\x1f]|%(?=[0-9A-F]{2})", lambda match: f"%{ord(match[0]):02X}", name)


def crop_name(image_id: str, place: int) -> str:
    stem = re.sub(r"[^\w-]", "_", posixpath.splitext(posixpath.basename(image_id))[0])[:50]
    return f"{stem}-{hashlib.sha256(image_id.encode()).hexdigest()[:12]}-{place}.jpg"
