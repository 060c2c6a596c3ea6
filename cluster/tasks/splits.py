"""Dividing the input among map tasks, around whatever earlier runs have committed.

A split is a range of one large file, or a run of whole files that are neighbours in one input. Its `made_from` names
those files by their stamps, so it outlives a change of worker count and of the files around it.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple

from facereduce.cluster.formats.format import Format, InputFile, Piece
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.storage.location import Location, unprintable

FILE_COST = 16 << 10  # opening a file weighs as much as reading this many bytes
SPLITS_PER_WORKER = 8
SAMPLE_FILES, MOST_CANDIDATES, COMPARED_BYTES = 32, 64, 1 << 20  # for recognising a folder that has moved


Position = tuple[int, int]  # the first file's place in the input, and the offset: the order of the input


@dataclass(slots=True)
class Split:
    position: Position
    pieces: list[Piece]
    made_from: str
    weight: int

    @property
    def stamps(self) -> list[str]:
        return _parsed(self.made_from)[0]

    @property
    def bases(self) -> list[str]:
        return sorted(map(str, {piece.file.base for piece in self.pieces}))

    def __getstate__(self) -> tuple[Any, ...]:
        """Named tuples take five times as long to pickle, and a split may have thousands."""
        return [(start, end, *file) for file, start, end in self.pieces], self.position, self.made_from, self.weight

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        pieces, self.position, self.made_from, self.weight = state
        self.pieces = [Piece(InputFile(*file), start, end) for start, end, *file in pieces]

    def __str__(self) -> str:
        (file, start, _), *others = self.pieces
        return f"{file.location} " + (f"and {len(others)} more files" if others else f"from byte {start}")


class Gap(NamedTuple):
    place: int
    start: int
    end: int


class Plan:
    def __init__(self, files: list[InputFile], commits: list[Commit]) -> None:
        self._files, self._moves = files, _find_moves(files, commits)
        self._stamps = [
            stamp
            for base, own in groupby(files, attrgetter("base"))
            for stamp in map(InputFile.stamp, own, repeat(self._moves.get(base, str(base))))
        ]
        self.reused: dict[Position, Commit] = {}
        self._outdated: dict[int, Commit] = {}  # by file, if it is unchanged but others of its split are not
        self._covered: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._whole = bytearray(len(files))
        places = {stamp: place for place, stamp in enumerate(self._stamps)} if commits else {}
        for commit in reversed(commits):
            self._claim(commit, places)
        self.weight = sum(gap.end - gap.start + FILE_COST for gap in self._gaps())

    @property
    def is_remote(self) -> bool:
        return any(file.base.root for file in self._files)

    def _claim(self, commit: Commit, places: dict[str, int]) -> None:
        stamps, span = _parsed(commit.made_from)
        members = [places.get(stamp, -2) for stamp in stamps]
        first = members[0]
        if span and first >= 0 and not commit.try_again:
            start, end = span
            if not self._whole[first] and all(end <= low or high <= start for low, high in self._covered[first]):
                self._covered[first].append((start, end))
                self.reused[first, start] = commit
        elif not span:
            free = first >= 0 and not any(
                self._whole[place] or self._covered.get(place) for place in members if place >= 0
            )
            if free and not commit.try_again and members == list(range(first, first + len(members))):
                self._whole[first : first + len(members)] = b"\1" * len(members)
                self.reused[first, 0] = commit
            elif not commit.damage:
                self._outdated |= {place: commit for place in members if place >= 0}

    def _gaps(self) -> Iterator[Gap]:
        for place, file in enumerate(self._files):
            if covered := self._covered.get(place):
                at = 0
                for start, end in [*sorted(covered), (file.size, file.size)]:
                    if start > at:
                        yield Gap(place, at, start)
                    at = end
            elif not self._whole[place]:
                yield Gap(place, 0, file.size)

    def splits(self, input_format: Format, workers: int, least: int, most: int) -> list[Split]:
        """Enough that every worker has several, and smaller toward the end so that they finish together."""
        usual, left = min(most, self.weight // (SPLITS_PER_WORKER * workers)), self.weight
        splits: list[Split] = []
        group: list[int] = []
        group_weight = 0

        def size() -> int:
            return max(least, usual // 4, min(usual, left // (2 * workers)))

        for place, start, end in self._gaps():
            file, weight, cuts = self._files[place], end - start + FILE_COST, []
            target, at = size(), start
            while end - at > size() * 1.25:
                cuts.append(at := at + size())
                left -= at - (cuts[-2] if len(cuts) > 1 else start)
            left -= end - at + FILE_COST
            cuts = cuts and _allowed_cuts(input_format, Piece(file, start, end), cuts)
            ranged = cuts or (start, end) != (0, file.size)
            follows = group and place == group[-1] + 1 and file.input_name == self._files[place - 1].input_name
            if group and (ranged or not follows or group_weight + weight > target):
                splits.append(self._grouped(group, group_weight))
                group, group_weight = [], 0
            if not ranged:
                group.append(place)
                group_weight += weight
                continue
            for low, high in zip([start, *cuts], [*cuts, end], strict=True):
                made_from = f"{self._stamps[place]}:{low}-{high}"
                splits.append(Split((place, low), [Piece(file, low, high)], made_from, high - low))
        return splits + [self._grouped(group, group_weight)] if group else splits

    def split_at(self, position: Position) -> Split:
        """That of a reused commit, with its files where they are now."""
        stamps, span = _parsed(made_from := self.reused[position].made_from)
        files = self._files[position[0] : position[0] + len(stamps)]
        pieces = [Piece(file, *(span or (0, file.size))) for file in files]
        return Split(position, pieces, made_from, sum(piece.end - piece.start + FILE_COST for piece in pieces))

    def outdated_for(self, split: Split) -> list[Commit]:
        """The commits that had some of its files, whole."""
        places = range(split.position[0], split.position[0] + len(split.pieces)) if ":" not in split.made_from else ()
        return list({id(commit): commit for commit in map(self._outdated.get, places) if commit}.values())

    def first_bases(self, split: Split) -> list[str]:
        """Its folders by the paths that their files' stamps hold."""
        return sorted(self._moves.get(base, str(base)) for base in {piece.file.base for piece in split.pieces})

    def _grouped(self, places: list[int], weight: int) -> Split:
        pieces = [Piece.whole(self._files[place]) for place in places]
        return Split((places[0], 0), pieces, ",".join(self._stamps[place] for place in places), weight)


def _find_moves(files: list[InputFile], commits: list[Commit]) -> dict[Location, str]:
    """For each folder that was listed under another path, that path. It is known by its files' stamps."""
    if not (former := {base for commit in commits for base in commit.bases}):
        return {}
    by_base: dict[Location, list[InputFile]] = defaultdict(list)
    for file in files:
        by_base[file.base].append(file)
    gone, moves = former - set(map(str, by_base)), {}
    known = {stamp for commit in commits for stamp in _parsed(commit.made_from)[0]} if gone else set()
    for base in (base for base in by_base if str(base) not in former):
        sample = by_base[base][:: len(by_base[base]) // SAMPLE_FILES + 1]
        for path in sorted(gone, key=lambda path: (not path.endswith(f"/{base.name}"), path))[:MOST_CANDIDATES]:
            matches = [file for file in sample if file.stamp(path) in known]
            if matches and not any(_differs_from_former(file, path) for file in matches):
                moves[base] = path
                gone.remove(path)
                break
    return moves


def _differs_from_former(file: InputFile, former_base: str) -> bool:
    """If the former file is still there, this may be another that only has the same name, size and time."""
    if "://" in former_base:  # its options and credentials were not recorded
        return False
    former = Location.parse(unprintable(former_base)) / file.name
    with suppress(OSError):
        return former.read(COMPARED_BYTES) != file.location.read(COMPARED_BYTES)
    return False


def _parsed(made_from: str) -> tuple[list[str], tuple[int, int] | None]:
    """The stamps of a split's files, and the range if it is a part of one."""
    stamps, _, span = made_from.partition(":")
    start, _, end = span.partition("-")
    return stamps.split(","), (int(start), int(end)) if span else None


def _allowed_cuts(input_format: Format, piece: Piece, wanted: list[int]) -> list[int]:
    try:
        return input_format.cuts(piece, wanted) if not piece.file.limit else []
    except PermissionError:
        return []  # the map lists the file, once
