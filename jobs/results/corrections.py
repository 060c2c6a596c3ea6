"""A gallery's corrections, each tied to the photo that it was written for.

A line names its photo by an id, which may later be another picture's. So the first run that places a line remembers the
photo's content and the face's box, in a hidden file of the gallery and again in its output.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256

import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.results.corrections_file import FILE_NAME, Correction, read_lines
from facereduce.jobs.results.face_rows import FlatFaces, digests_of
from facereduce.jobs.results.fetch import is_out_of_reach
from facereduce.jobs.results.input_photos import InputPhoto, InputPhotos
from facereduce.jobs.results.names import one_spelling_each, whole_name
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.toolkit import InputFile, Location

MEMORY, FORMAT = ".corrections.json", 3
MOST_REPORTED = 20
ListPhotos = Callable[[], Iterable[tuple[str, str, str | None]]]  # gives the id, source and digest of each


class Corrections:
    """Of two lines for one face, the later wins."""

    def __init__(
        self, galleries: Sequence[Location] = (), people: Iterable[str] = (), decided: Mapping[Spot, str | None] = {}
    ) -> None:
        """A name is spelt as one of the `people` is, or else as it is first written.

        What a library has `decided` of faces counts as earlier lines, which need no placing and may meet no face.
        """
        self._galleries, self._people = galleries, set(people)
        self._decided, self._decided_spots = dict(decided), Spots(decided)
        files = [InputFile.alone(each / FILE_NAME, entry) for each in galleries if (entry := (each / FILE_NAME).stat())]
        lines = [line for file in files for line in read_lines(file)]
        spelt = one_spelling_each([*sorted(self._people), *(line.name for line in lines if line.name)])
        self.lines = [line._replace(name=line.name and spelt[line.name]) for line in lines]
        self.meant_for: dict[str, list[Correction]] = {}  # by id, after `place`
        self._ambiguous: set[Correction] = set()
        self._saved_at = max((file.modified for file in files), default=0)
        self._remembered: dict[str, list[Spot]] = {}  # by `_key`
        self._were_in_gallery: set[str] = set()  # the same
        self._sources: dict[str, str] = {}  # the same: where its photo was last seen
        self._present: set[str | None] = set()  # the digests in the input that lines are tied to
        self.recall(None)
        for gallery in galleries:
            self.recall(gallery)

    def recall(self, folder: Location | None) -> None:
        """Until `place`, a line that no run has placed goes by its id."""
        if folder and self.lines and (folder / MEMORY).stat():
            with suppress(ValueError, KeyError, TypeError):  # then the lines are placed anew
                stored = json.loads((folder / MEMORY).read())
                if stored["format"] > FORMAT:
                    raise FacereduceError(f"{folder / MEMORY} is from a later release. Upgrade facereduce.")
                spots = {key: list(map(Spot.stored, each)) for key, each in stored["spots"].items()}
                self._remembered = spots | self._remembered
                self._sources = stored["sources"] | self._sources
                self._were_in_gallery.update(stored["were_in_gallery"])
        by_id = {line: [Spot(line.image_id, None, line.x, line.y)] for line in self.lines}
        self._tie({line: self._remembered.get(_key(line), spots) for line, spots in by_id.items()})

    def place(self, photos: ListPhotos, earlier_rows: Iterable[pa.Table] = ()) -> None:
        """Ties each new line to one of the `photos`, or to its photo in the result from which it was written."""
        if not self.lines:
            return
        new = [line for line in self.lines if _key(line) not in self._remembered]
        in_earlier = self._faces_by_id(new, earlier_rows) if new else {}
        digests = {spot.digest for spots in [*self._remembered.values(), in_earlier.values()] for spot in spots}
        found = InputPhotos(photos(), (line.image_id for line in self.lines), digests, set(self._sources.values()))
        by_point = {(first.image_id, first.x, first.y): [first, *rest] for first, *rest in self._remembered.values()}
        tied = {line: self._remembered.get(_key(line), []) for line in self.lines}
        for line in new:
            tied[line] = self._spots_for(line, found, by_point.get(line[:3], []), in_earlier.get(line))
        self._tie(tied)
        self._present, self.meant_for = set(), defaultdict(list)
        for line, spots in tied.items():
            self._look_up(line, {spot.digest for spot in spots}, found)

    def revision(self) -> str:
        ties = [(line, [spot.digest for spot in spots[:1]]) for line, spots in self._tied.items()]
        ties += sorted(self._decided.items(), key=repr)  # type: ignore[arg-type]
        return sha256(repr([ties, sorted(map(str, self._present))]).encode()).hexdigest()[:16] if ties else ""

    def first_lost(self) -> Correction | None:
        """After `place`: a line whose photo is neither in the input, nor outside it where it was last seen."""
        placed = {line for lines in self.meant_for.values() for line in lines}
        for line in self.lines:
            source = self._sources.get(_key(line))
            is_elsewhere = line not in placed and source and (Location.parse(source).stat() or is_out_of_reach(source))
            if not self._tied[line] or not (line in placed or is_elsewhere):
                return line
        return None

    def names_by_digest(self) -> dict[str | None, list[str | None]]:
        names = defaultdict(list)
        for spot, name in self._decided.items():
            names[spot.digest].append(name)
        for line, spots in self._tied.items():
            for digest in {spot.digest for spot in spots}:
                names[digest].append(line.name)
        return names

    def has_left_gallery(self, line: Correction) -> bool:
        """Whether its person had photos there once, and has none now."""
        return line.name not in self._people and _key(line) in self._were_in_gallery

    def matches(self, faces: FlatFaces, rows: pa.Table) -> list[tuple[Correction, int]]:
        """Each line that means one of these faces, with that face, in the order of the lines."""
        found = {(number, face) for spot, face in faces.at(self._spots, rows) for number in self._numbers[spot]}
        decided = [
            (Correction("", *spot[2:4], self._decided[spot]), face)
            for spot, face in faces.at(self._decided_spots, rows)
        ]
        return decided + [(self.lines[number], face) for number, face in sorted(found)]

    def apply(self, faces: FlatFaces, rows: pa.Table) -> None:
        if corrected := {face: line.name for line, face in self.matches(faces, rows)}:
            names = faces.columns["name"].to_pylist() if "name" in faces.columns else [None] * len(faces.photo)
            faces.columns["name"] = pa.array([corrected.get(at, name) for at, name in enumerate(names)], pa.string())

    def remember(self, batches: Iterable[pa.Table], state: Location | None) -> list[Correction]:
        """From a run's rows, in the gallery and in its output's `state`. Gives the lines that met no face."""
        if not self.lines:
            return []
        spots = {line: [spot for spot in tied if spot.box and spot.digest] for line, tied in self._tied.items()}
        matched = set()
        for line, spot in self._faces_met(batches):
            matched.add(line)
            if spot.digest and not any(each.digest == spot.digest and each.box == spot.box for each in spots[line]):
                spots[line].append(spot)
        in_gallery = (line for line in self.lines if line.name in self._people or self.has_left_gallery(line))
        stored = {"format": FORMAT, "spots": {_key(line): each for line, each in spots.items() if each}}
        stored["sources"] = {key: self._sources[key] for key in map(_key, self.lines) if key in self._sources}
        data = json.dumps(stored | {"were_in_gallery": sorted(set(map(_key, in_gallery)))}).encode()
        for file in (folder / MEMORY for folder in (state, *self._galleries) if folder):
            with suppress(OSError):  # a gallery may be read only
                if not file.stat() or file.read() != data:
                    file.write(data)
        return [line for line in self.lines if line not in matched]

    def why_unmatched(self, line: Correction) -> str:
        if line in self._ambiguous:
            return f"several photos are called {line.image_id}. Give more of its path"
        if any(spot.box for spot in self._tied[line]) and not self._present & {s.digest for s in self._tied[line]}:
            advice = (
                "If only its tags have changed, run `faces` on it first. For a new picture, move the point by a pixel"
            )
            return f"the picture that was {line.image_id} is not in the input. {advice}"
        return f"no face is at {line.x:g}, {line.y:g} in {line.image_id}"

    def report(self, unmatched: list[Correction]) -> None:
        for line in unmatched[:MOST_REPORTED]:
            print(f"{FILE_NAME}: {self.why_unmatched(line)}", file=sys.stderr)
        if len(unmatched) > MOST_REPORTED:
            print(f"{FILE_NAME}: {len(unmatched) - MOST_REPORTED:,} more lines meet no face", file=sys.stderr)

    def _spots_for(self, line: Correction, photos: InputPhotos, former: list[Spot], earlier: Spot | None) -> list[Spot]:
        """`former` are those of a line with this point and another name, and `earlier` is in the earlier result."""
        namesakes = photos.called(line.image_id)
        if any(spot.digest in photos.by_digest for spot in former):
            return former
        if earlier and (earlier.digest in photos.by_digest or not self._are_older_than_lines(namesakes)):
            return [earlier]
        if len({photo.digest for photo in namesakes}) > 1:
            self._ambiguous.add(line)
            return []
        return [Spot(photo.image_id, photo.digest, line.x, line.y) for photo in namesakes[:1]] or former

    def _look_up(self, line: Correction, digests: set[str | None], photos: InputPhotos) -> None:
        """Notes the photos that the line must meet a face in: its own, or else any with its name or in its place."""
        namesakes = photos.called(line.image_id)
        own = [photo for digest in digests for photo in photos.by_digest.get(digest, ())]
        if own := own or [photo for photo in namesakes if photo.digest in digests]:
            self._present.update(photo.digest for photo in own)
            self._sources[_key(line)] = own[0].source
        in_its_place = photos.by_source.get(self._sources.get(_key(line), ""))
        for photo in own or namesakes or filter(None, [in_its_place]):
            self.meant_for[photo.image_id].append(line)

    def _tie(self, tied: dict[Correction, list[Spot]]) -> None:
        self._tied, self._spots = tied, Spots(spot for spots in tied.values() for spot in spots)
        self._numbers: dict[Spot, list[int]] = defaultdict(list)  # of the lines
        for number, line in enumerate(self.lines):
            for spot in tied[line]:
                self._numbers[spot].append(number)

    def _faces_met(self, batches: Iterable[pa.Table]) -> Iterator[tuple[Correction, Spot]]:
        for rows in batches:
            faces, digests = FlatFaces.of(rows), digests_of(rows)
            for line, face in (match for match in self.matches(faces, rows) if match[0] in self._tied):
                box = tuple(faces.columns["box"][face].as_py())
                yield line, Spot(line.image_id, digests[faces.photo[face]], line.x, line.y, box)

    def _faces_by_id(self, lines: list[Correction], batches: Iterable[pa.Table]) -> dict[Correction, Spot]:
        self._tie(dict.fromkeys(self.lines, []) | {line: [Spot(line.image_id, None, line.x, line.y)] for line in lines})
        return {line: spot for line, spot in self._faces_met(batches) if spot.digest}

    def _are_older_than_lines(self, photos: list[InputPhoto]) -> bool:
        """Then a new line may have been written for one of them, and not for what the earlier result has."""
        entries = (Location.parse(source).stat() for _, source, _ in photos)
        return any(entry and entry.modified <= self._saved_at for entry in entries)


def _key(line: Correction) -> str:
    """It holds no name."""
    return sha256(repr((*line[:3], whole_name(line.name or ""))).encode()).hexdigest()[:16]
