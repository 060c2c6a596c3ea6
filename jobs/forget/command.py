"""`forget`: looks at every output, says what it finds, and with consent removes it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple

from facereduce import FacereduceError
from facereduce.jobs.faces.model_job import model_errors_are_fatal
from facereduce.jobs.forget.edits import Forgetting, InCrops, InFaceRows, InIndex, edit_for
from facereduce.jobs.forget.files import MOST_SHOWN, Checks, Finding, Removal, in_crops, in_report, in_sidecars
from facereduce.jobs.forget.person import FaceResults, Person, PersonInPhotos, gallery_of
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.corrections_file import FILE_NAME
from facereduce.jobs.results.deciding_steps import deciding_steps
from facereduce.jobs.results.face_rows import FaceRows, is_face_rows
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.spots import Spot
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.toolkit import InputFile, Location, StoredOutput, about_file, revise_file, taking_turns

ALWAYS_OUT_OF_REACH = (
    "the photos and shards themselves with their own tags, and file or folder names that hold the name",
    "outputs that were not given, and reports, exports and backups that were copied or sent on",
    "what a photo manager has read from sidecars",
)


class Section(NamedTuple):
    """Of what `forget` says."""

    kind: Literal["removed", "sure", "doubtful", "kept", "left"]
    heading: str
    lines: Sequence[str] = ()


Tell = Callable[[Section], None]


def forget(person: str, outputs: list[str], yes: bool = False, threshold: float | None = None, **models: Any) -> None:
    with model_errors_are_fatal():
        who = PersonInPhotos(person, threshold, ModelChoice(**models))
    locations = list(dict.fromkeys(map(Location.parse, outputs)))
    for location in locations:
        if not (location.stat() or location.is_folder() or _is_page(location) or StoredOutput.at(location)):
            raise FacereduceError(f"{location} does not exist.")
    remove(who, locations, yes, [], [str(who.location)], print_section)


def print_section(section: Section) -> None:
    print(section.heading, *section.lines, sep="\n  ", flush=True)


def remove(
    who: Person, locations: list[Location], yes: bool, also_removed: list[str], also_left: list[str], tell: Tell
) -> None:
    """`also_removed` and `also_left` are lines to tell with its own."""
    with taking_turns(locations) if yes else nullcontext():
        plan = _Plan(who, locations)
        findings = list(plan.findings())
        removals = [each for each in findings if isinstance(each, Removal)]
        heading = f"{'Removing' if yes else 'With --yes, this would remove'} {' and '.join(sorted(who.names))} from:"
        tell(Section("removed", heading, also_removed + [removal.description for removal in removals]))
        _tell_faces(who, tell)
        if yes:
            plan.save_notes()  # first: once the embeddings are gone, nothing else could say which faces were meant
            for removal in removals:
                removal.perform()
    left = dict.fromkeys(each for each in findings if isinstance(each, str))
    tell(Section("left", "Out of its reach, and left to you:", [*also_left, *left, *ALWAYS_OUT_OF_REACH]))


class _Plan:
    def __init__(self, who: Person, locations: list[Location]) -> None:
        self._who, self._locations = who, locations
        self._stored = {location: output for location in locations if (output := StoredOutput.at(location))}
        self._lone = {each: file for each in locations if each not in self._stored and (file := _face_rows(each))}
        with_faces = (each for each in self._stored.values() if "embeddings" in each.about)
        self._results = [FaceResults(e.about, e.batches, _corrections(e.about, e.state)) for e in with_faces]
        for file in self._lone.values():
            batches, about = partial(FaceRows().read_files, [file]), about_file(file)
            self._results.append(FaceResults(about, batches, _corrections(about, None)))
        who.find_in(self._results)

        self._notes = {location: Forgotten.at(output.state) for location, output in self._stored.items()}
        earlier = (note.spots.all for note in self._notes.values())  # also those of a `forget` that was killed
        spots = who.sure.union(who.doubtful, who.gone, *earlier)
        self._edits: dict[Location, Forgetting] = {}
        for location in [*self._stored, *self._lone]:
            output = self._stored.get(location)
            if kind := edit_for(output.job, output.about) if output else InFaceRows:
                (note := self._notes.setdefault(location, Forgotten())).add(who.names, () if kind is InIndex else spots)
                note.is_also_gone = who.has_name
                self._edits[location] = kind(note, who.names)

    def findings(self) -> Iterator[Finding]:
        """Files come before records, by which alone a crop that was moved can be known."""
        in_records = list(self._in_records())
        theirs, others = self._crops()
        for location in self._locations:
            found: list[Finding] = list(in_report(location)) if _is_page(location) else []
            if location.is_folder():
                is_export = isinstance(self._edits.get(location), InCrops)
                found += [
                    *in_sidecars(location, self._who, self._locations),
                    *in_crops(location, self._who, theirs, others, is_export),
                ]
            if (output := self._stored.get(location)) and "blurs" in output.about:
                found.append(f"any copy in {location} that shows them. Run `blur` again, with --overwrite")
            if output and (steps := deciding_steps(output.state)):
                found.append(Removal(f"{location}: the kept scan, with any embeddings", partial(_delete_all, steps)))
                found.append(
                    f"any photo in {location} that shows them. Run its command again, with them in the gallery"
                )
            if not found and location not in self._edits:
                found.append(f"{location}, in which nothing was found that can be edited")
            yield from found
        yield from in_records
        for location, output in self._stored.items():
            sidecars = (location / path for path, file in output.written_files().items() if file.is_shared)
            for folder in sorted({each.parent for each in sidecars}, key=str):
                if folder.seems_unmounted():
                    yield f"the sidecars in {folder}, which cannot be reached. Mount it, and run this again"
        for results in self._results:
            if count := sum(self._who.has_name(line.name) for line in results.corrections.lines):
                yield f"{count:,} lines of {results.about['gallery']['folder']}/{FILE_NAME}"
        if self._who.location and not any(each.about.get("embeddings") for each in self._results):
            yield "faces that carry no name, since no output with embeddings was given to find them by"

    def save_notes(self) -> None:
        for location, output in self._stored.items():
            if self._notes[location]:
                self._notes[location].save(output.state)

    def _in_records(self) -> Iterator[Finding]:
        for location, edit in self._edits.items():
            if (output := self._stored.get(location)) and (edited := output.edited_file()):
                yield f"{location} and its records, since {edited} has been edited. Move that away, and run this again"
                continue
            if output:
                count, perform = sum(map(edit.count, output.batches())), partial(output.revise, edit)
            else:
                batches = partial(FaceRows().read_files, [file := self._lone[location]])
                count, perform = sum(map(edit.count, batches())), partial(revise_file, file, batches(), edit)
            yield Removal(f"{location}: {count:,} {edit.things}", perform)

    def _crops(self) -> tuple[set[Checks], set[Checks]]:
        """Theirs, and everyone else's."""
        theirs: set[Checks] = set()
        others: set[Checks] = set()
        for location, edit in self._edits.items():
            for path, file in self._stored[location].written_files().items() if isinstance(edit, InCrops) else ():
                (theirs if edit.drops_file(path, file.note) else others).add((file.size, file.crc32))
        return theirs, others


def _tell_faces(who: Person, tell: Tell) -> None:
    def places(spots: list[Spot], remarks: dict[Spot, str]) -> list[str]:
        shown = [f"{each.image_id} at {each.x:.0f}, {each.y:.0f}{remarks.get(each, '')}" for each in spots[:MOST_SHOWN]]
        return shown + [f"and {len(spots) - MOST_SHOWN:,} more"] * (len(spots) > MOST_SHOWN)

    if who.sure:
        heading = f"Sure: {len(who.sure):,} faces have the name, or are very like their photos."
        tell(Section("sure", heading, places(sorted(who.sure, key=repr), {})))
    if who.doubtful:
        heading = f"Doubtful: {len(who.doubtful):,} faces go too. To keep one, name it in {FILE_NAME} and rerun first."
        cosines = {spot: f" (cosine {cosine:.2f})" for spot, cosine in who.doubtful.items()}
        tell(Section("doubtful", heading, places(sorted(who.doubtful, key=who.doubtful.__getitem__), cosines)))
    if who.others:
        counts = Counter(name or "no name" for name in who.others.values()).most_common(MOST_SHOWN)
        named = ", ".join(f"{count:,} of {name}" for name, count in counts)
        heading = f"Kept: {len(who.others):,} faces are like them, but are more likely someone else's: {named}."
        tell(Section("kept", heading))


def _corrections(about: dict[str, Any], state: Location | None) -> Corrections:
    (corrections := Corrections([gallery] if (gallery := gallery_of(about)) else [])).recall(state)
    return corrections


def _delete_all(folders: list[Location]) -> None:
    for folder in folders:
        folder.delete_folder()


def _is_page(location: Location) -> bool:
    return location.suffix in (".html", ".htm")


def _face_rows(location: Location) -> InputFile | None:
    """A merged file that is without its work folder."""
    entry = location.stat() if location.suffix in (".parquet", ".jsonl") else None
    return file if entry and is_face_rows(file := InputFile.alone(location, entry)) else None
