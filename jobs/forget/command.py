"""`forget`: looks at every output, says what it finds, and with consent removes it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from facereduce import FacereduceError, Photos
from facereduce.jobs.export.crops import MARKER
from facereduce.jobs.faces.model_job import model_errors_are_fatal
from facereduce.jobs.forget.edits import InFaceRows, InIndex, edit_for
from facereduce.jobs.forget.person import FaceResults, Person
from facereduce.jobs.report.saving import is_untouched
from facereduce.jobs.results.face_rows import FaceRows, is_face_rows
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.toolkit import InputFile, Location, StoredOutput, about_file, list_inputs, revise_file

ALWAYS_OUT_OF_REACH = (
    "the photos and shards themselves, and file or folder names that hold the name",
    "outputs that were not given, and reports, exports and backups that were copied or sent on",
    "what a photo manager has read from sidecars",
)


class Removal(NamedTuple):
    description: str
    perform: Callable[[], None]


def forget(person: str, outputs: list[str], yes: bool = False, threshold: float | None = None, **models: Any) -> None:
    with model_errors_are_fatal():
        who = Person(person, threshold, ModelChoice(**models))
    locations = list(dict.fromkeys(map(Location.parse, outputs)))
    stored = {location: output for location in locations if (output := StoredOutput.at(location))}
    for location in locations:
        if not (location in stored or location.stat() or location.is_folder() or _is_page(location)):
            raise FacereduceError(f"{location} does not exist.")
    lone = {file.location: file for location in locations if location not in stored and (file := _face_rows(location))}
    results = [FaceResults(each.about, each.batches) for each in stored.values() if "embeddings" in each.about]
    results += [FaceResults(about_file(file), partial(FaceRows().read_files, [file])) for file in lone.values()]
    who.find_in(results)

    notes = {location: Forgotten.at(output.state) for location, output in stored.items()}
    spots = who.spots.union(*(note.spots for note in notes.values()))  # also those of a `forget` that was killed
    removals: list[Removal] = []
    out_of_reach = [f"{who.location}, and lines of a gallery's corrections.csv", *ALWAYS_OUT_OF_REACH]
    for location in locations:
        note = notes.setdefault(location, Forgotten())
        if pictures := _of_pictures(location, who):  # exported groups may have been renamed since
            removals.insert(0, pictures)
        if (output := stored.get(location)) and (kind := edit_for(output.job, output.about)):
            note.add(who.names, () if kind is InIndex else spots)
            count = sum(map((edit := kind(note, who.names)).count, output.batches()))
            removals.append(Removal(f"{location}: {count:,} {kind.things}", partial(output.revise, edit)))
        elif file := lone.get(location):
            note.add(who.names, spots)
            count = sum(map((edit := InFaceRows(note, who.names)).count, FaceRows().read_files([file])))
            rewrite = partial(revise_file, file, FaceRows().read_files([file]), edit)
            removals.append(Removal(f"{location}: {count:,} {edit.things}", rewrite))
        elif not pictures:
            out_of_reach.append(
                f"{location}, which is not an output with names, embeddings or crops that can be edited"
            )
    if not any(each.about.get("embeddings") for each in results):
        out_of_reach.append("faces that carry no name, since no output with embeddings was given to find them by")

    print(f"{'Removing' if yes else 'With --yes, this would remove'} {' and '.join(sorted(who.names))} from:")
    print("".join(f"  {removal.description}\n" for removal in removals), end="", flush=True)
    if yes:
        # All the notes first: once the embeddings are gone, nothing else could say which faces were meant.
        for location, output in stored.items():
            if notes[location]:
                notes[location].save(output.state)
        for removal in removals:
            removal.perform()
    print("Out of its reach, and left to you:", *out_of_reach, sep="\n  ")


def _is_page(location: Location) -> bool:
    return location.suffix in (".html", ".htm")


def _face_rows(location: Location) -> InputFile | None:
    """A merged file that is without its work folder."""
    entry = location.stat() if location.suffix in (".parquet", ".jsonl") else None
    return file if entry and is_face_rows(file := InputFile.alone(location, entry)) else None


def _of_pictures(location: Location, who: Person) -> Removal | None:
    if _is_page(location) and (not location.stat() or is_untouched(location)):
        return Removal(f"{location}: the whole report, which `report` makes again", location.delete)
    if not location.is_folder() or not (location / MARKER).stat():
        return None
    crops = list_inputs(location, Photos()) if location.files(Photos().skips) else []
    theirs = set(who.among(crops))

    def delete() -> None:
        for crop in crops:
            if crop.id in theirs:
                crop.location.delete()

    return Removal(f"{location}: {len(theirs):,} crops that look like them", delete)
