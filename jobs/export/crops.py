"""Faces as JPEGs, in a folder for each person or group. The whole is a gallery."""

import hashlib
import posixpath
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Photos, Result, run
from facereduce.jobs.export.from_photos import ExportsNamedFaces, Row
from facereduce.jobs.faces.group import SCHEMA as GROUP_SCHEMA
from facereduce.jobs.results.face_rows import FaceRows, first_of_each_key
from facereduce.jobs.results.fetch import OUT_OF_REACH, is_out_of_reach
from facereduce.jobs.results.thumbnails import cut, gallery_crop
from facereduce.toolkit import Location, Sources, Spared, StoredOutput, WrittenFiles, list_inputs

MARKER = ".exported-from"  # in a finished export of groups
MOST_GROUPS, FACES_PER_GROUP = 2000, 5


class ExportCrops(ExportsNamedFaces):
    def export(self, row: Row, named: dict[int, Row], photo: bytes) -> None:
        jpegs = cut(photo, [gallery_crop(face["box"]) for face in named.values()])
        for (place, face), jpeg in zip(named.items(), jpegs, strict=True):
            note = {name: row.get(name) for name in ("image_id", "source", "digest")} | {"box": face["box"]}
            self.write_file(_path_of(row, place, face), jpeg, note)

    def spare_files(self, files: WrittenFiles) -> dict[str, Spared]:
        """Those that were not made again only because their photo could not be had."""
        if not (left := {path: note for path, note in files.earlier.items() if path not in files.now}):
            return {}
        wanted, known = set(), set()
        for batch in self.input_format.read_files(self.results):
            for row in self.rows_of(batch):
                wanted |= {_path_of(row, place, face) for place, face in self.named_in(row).items()}
                known.add(row.get("digest"))
        # A content that is still there has moved, unless it is there as a twin that had its own crops before.
        twins = {note["digest"] for note in files.now.values()} - {note["digest"] for note in files.notes_of_new()}
        moved = known - twins
        without_row = {path: note for path, note in left.items() if note and note["digest"] not in moved}
        absent = {path for path, note in without_row.items() if is_out_of_reach(note["source"])}
        return dict.fromkeys(absent | (wanted & left.keys()), Spared(OUT_OF_REACH))


class ExportGroups(ExportCrops):
    """The best faces of the largest groups, whose folders only need renaming."""

    def __init__(self, results: Sources, groups: Result) -> None:
        super().__init__(results)
        self.folders: dict[tuple[str, str, int], str] = {}
        wanted = (pc.field("group") <= MOST_GROUPS) & (pc.field("group_size") > 1)
        faces = pa.concat_tables([rows.filter(wanted) for rows in groups.batches()] or [GROUP_SCHEMA.empty_table()])
        faces = faces.sort_by([("group", "ascending"), ("quality", "descending")])
        faces = faces.select(["group", "source", "image_id", "face"])
        for row in first_of_each_key(faces, FACES_PER_GROUP).to_pylist():
            self.folders[row["source"], row["image_id"], row["face"]] = f"group-{row['group']:04d}"

    def named_in(self, row: Row) -> dict[int, Row]:
        folders = (self.folders.get((row["source"], row["image_id"], place)) for place in range(len(row["faces"])))
        return {place: row["faces"][place] | {"name": folder} for place, folder in enumerate(folders) if folder}

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}


def refuse_renumbering(groups: str, results: list[str], folder: str, overwrite: bool) -> None:
    """Before grouping. Afterwards it would be too late: the folders' numbers would be those of other people."""
    target, output = Location.parse(folder), Location.parse(groups)
    if (stored := StoredOutput.at(target)) and stored.job != ExportGroups.__name__:
        raise FacereduceError(f"{target} holds results of another job, {stored.job}. Export to a new folder.")
    is_unfinished = stored and not (target / MARKER).stat()
    if is_unfinished or not target.files(Photos().skips):
        return
    if not overwrite and (marker := (target / MARKER).stat()) and Result.exists(output):
        is_older = all(file.modified <= marker.modified for file in list_inputs(results, FaceRows()))
        recorded, expected = (target / MARKER).read(), _stamp(earlier := Result(output), results)
        # The marker of 0.2.0 has only the first line, so there the inputs are known by their number.
        is_same_by_first_line = recorded == expected.splitlines()[0] and len(earlier.inputs) == len(results)
        if is_older and (recorded == expected or is_same_by_first_line):
            return
    raise FacereduceError(f"{target} is not empty. Export to a new folder, and move in what you want to keep.")


def export_groups(groups: Result, results: Sources, folder: str, **options: Any) -> None:
    """After `refuse_renumbering`: crops in a finished export are of these groups, and those moved out stay out."""
    marker, stamp = Location.parse(folder) / MARKER, _stamp(groups, results)
    if not (marker.stat() and (marker.read() == stamp or marker.parent.files(Photos().skips))):
        marker.delete()
        job = ExportGroups(results, groups)
        if failed := run(job, results, folder, **options | {"overwrite": True}).counters["errors"]:
            raise FacereduceError(f"the faces in {failed:,} photos were not exported. Mend that, and run it again.")
    marker.write(stamp)


def _stamp(groups: Result, results: Sources) -> bytes:
    """A line for the groups, and one for the faces that they were made from."""
    inputs = sorted((file.location.name, file.size) for file in list_inputs(results, FaceRows()))
    parts = " ".join(part.name for part in groups.parts())
    return f"{parts}\n{hashlib.sha256(repr(inputs).encode()).hexdigest()}".encode()


def _path_of(row: Row, place: int, face: Row) -> str:
    return f"{folder_for(face['name'])}/{crop_name(row['image_id'], place)}"


def folder_for(name: str) -> str:
    """What a folder's name cannot hold, or would hide it, is escaped as in a URL."""
    return re.sub(r"^\.|[/\\\x00-\x1f]|%(?=[0-9A-F]{2})", lambda match: f"%{ord(match[0]):02X}", name)


def crop_name(image_id: str, place: int) -> str:
    stem = re.sub(r"[^\w-]", "_", posixpath.splitext(posixpath.basename(image_id))[0])[:50]
    return f"{stem}-{hashlib.sha256(image_id.encode()).hexdigest()[:12]}-{place}.jpg"
