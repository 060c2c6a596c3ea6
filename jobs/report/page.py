"""Puts the survey, its pictures, the groups and the duplicates on the page."""

import sys
from datetime import datetime
from typing import Any

from facereduce import FacereduceError, Result
from facereduce.jobs.report.album import Album
from facereduce.jobs.report.companions import Duplicates, Groups
from facereduce.jobs.report.saving import refuse_users_file, save
from facereduce.jobs.report.survey import CONFIRMED, MOST_ERRORS, Survey, survey
from facereduce.jobs.report.templates import render
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FaceRows
from facereduce.jobs.results.provenance import origin_of
from facereduce.jobs.store.as_gallery import library_in
from facereduce.toolkit import Location, StoredOutput, about_file, list_inputs, printable

FACES_IN_A_SAMPLE = 40


def write_report(
    results: str,
    output: str,
    groups: str | None = None,
    duplicates: str | None = None,
    overwrite: bool = False,
    gallery: str | None = None,
    library: Location | None = None,
) -> None:
    """Faces that the corrections in `gallery` name are shown as confirmed. By default it is that of the results."""
    target, location = Location.parse(output), Location.parse(results)
    if target.suffix not in (".html", ".htm"):
        raise FacereduceError(f"the report is a web page, so {output} should end in .html")
    refuse_users_file(target, overwrite)
    files = list_inputs(location, FaceRows())
    result = Result(location) if Result.exists(location) else None
    about = result.about if result else about_file(files[0])
    corrections = _corrections(gallery, about)
    stored = StoredOutput.at(location)
    corrections.recall(stored.state if stored else None)
    grouped, copies = Groups(groups) if groups else None, Duplicates(duplicates) if duplicates else None
    wanted_ids = set().union(*(each.image_ids for each in (grouped, copies) if each))
    seen = survey(FaceRows().read_files(files), corrections, wanted_ids)
    if grouped:
        grouped.join(seen.rows_wanted, location)
    if copies:
        copies.check(seen.rows_wanted, seen.samples, location)
    written = max((file.modified for file in files), default=0)
    album = _album(seen, grouped, copies, written)

    finished = datetime.fromisoformat(result.finished) if result and result.finished else None
    page = render(
        "page.html",
        title=printable((library or location).name),
        results=str(library or location),
        is_of_library=bool(library),
        finished=finished or datetime.fromtimestamp(written / 1e9),
        limit=result and result.limit,
        origin=about.get("origin") or origin_of(files),
        survey=seen,
        about=about,
        seconds=_seconds(result),
        groups=grouped,
        copies=copies,
        missing=album.missing,
        limits={"per_sample": FACES_IN_A_SAMPLE, "confirmed": CONFIRMED, "errors": MOST_ERRORS},
        data={"photos": album.photos, "faces": album.faces},
    )
    save(target, page)
    print(f"Wrote {target}", file=sys.stderr)


def _corrections(gallery: str | None, about: dict[str, Any]) -> Corrections:
    folder = gallery or (about.get("gallery") or {}).get("folder")
    if not folder or library_in(folder):  # which keeps its own decisions
        return Corrections()
    if not (location := Location.parse(folder)).is_folder() and gallery:
        raise FacereduceError(f"{location} does not exist.")
    return Corrections([location] if location.is_folder() else [])


def _album(seen: Survey, groups: Groups | None, copies: Duplicates | None, written: int) -> Album:
    album = Album(written)
    for face in (face for faces in seen.least_certain.values() for face in faces):
        album.add_face(face, face)
    for face in (face for group in (groups.shown if groups else ()) for face in group.faces):
        album.add_face(face, face)
    for photo in seen.samples:
        album.add_sample(photo)
        photo["faces"].sort(key=lambda face: not face["name"])
        for face in photo["faces"][:FACES_IN_A_SAMPLE]:
            album.add_face(face, photo, with_picture=False)
    if copies:
        signed = max((part.modified for part in copies.result.parts()), default=0)
        for row in (row for _, rows in copies.shown for row in rows):
            album.add_copy(row, signed)
    album.cut()
    return album


def _seconds(result: Result | None) -> dict[str, float]:
    seconds = dict(result.seconds) if result else {}
    phases = sum(seconds.pop(name, 0) for name in ("list", "list and scan", "scan", "map"))
    stages = sum(spent for name, spent in seconds.items() if name != "merge")
    return seconds | ({"read and write" if stages else "map": max(0, phases - stages)} if phases else {})
