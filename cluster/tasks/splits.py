"""Dividing the input among map tasks, around whatever earlier runs have committed.

A split is a range of one large file, or a run of whole files that are neighbours in one input. Its `made_from` names
those files by their stamps, so it outlives a change of worker count and of the files around it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple

from facereduce.cluster.formats.format import Format, InputFile, Piece
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.storage.location import Location

FILE_COST = 16 << 10  # opening a file weighs as much as reading this many bytes
SPLITS_PER_WORKER = 8


Position = tuple[int, int]  # the first file's place in the input, and the offset: the order of the input


class Former(NamedTuple):
    """A file of an earlier split that has not changed, unless in its path."""

    place: int  # among the pieces of the present split
    former_source: str


class Earlier(NamedTuple):
    commit: Commit
    files: dict[int, Former]  # by their places in that commit's split
    is_withdrawn: bool  # its part waits in staging


@dataclass(slots=True)
class Split:
    position: Position
    pieces: list[Piece]
    made_from: str
    weight: int
    earlier: list[Earlier]

    @property
    def bases(self) -> list[str]:
        return sorted(map(str, {piece.file.base for piece in self.pieces}))

    def __getstate__(self) -> tuple[Any, ...]:
        """Named tuples take five times as long to pickle, and a split may have thousands."""
        pieces = [(start, end, *file) for file, start, end in self.pieces]
        return pieces, self.position, self.made_from, self.weight, self.earlier

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        pieces, self.position, self.made_from, self.weight, self.earlier = state
        self.pieces = [Piece(InputFile(*file), start, end) for start, end, *file in pieces]

    def __str__(self) -> str:
        (file, start, _), *others = self.pieces
        return f"{file.location} " + (f"and {len(others)} more files" if others else f"from byte {start}")


class Gap(NamedTuple):
    place: int
    start: int
    end: int


class Plan:
    def __init__(self, files: list[InputFile], commits: list[Commit], moves: dict[Location, str] | None = None) -> None:
        """`moves` gives the former path of each folder that has moved."""
        self._files, self._stamps, self._moves = files, list(_stamps(files)), moves or {}
        self.reused: dict[Position, Commit] = {}
        self._outdated: dict[int, tuple[Commit, int, str]] = {}  # by file: a commit, and its place and stamp there
        self._covered: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._whole = bytearray(len(files))
        places = {stamp: place for place, stamp in enumerate(self._stamps)} if commits else {}
        if moves:
            places |= {file.stamp(moves[file.base]): place for place, file in enumerate(files) if file.base in moves}
        for commit in reversed(commits):
            self._claim(commit, places)
        self.weight = sum(gap.end - gap.start + FILE_COST for gap in self._gaps())

    @property
    def is_remote(self) -> bool:
        return any(file.base.root for file in self._files)

    def _claim(self, commit: Commit, places: dict[str, int]) -> None:
        stamps, span = _parsed(commit)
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
                self._outdated |= {place: (commit, at, stamps[at]) for at, place in enumerate(members) if place >= 0}

    def _gaps(self) -> Iterator[Gap]:
        for place, file in enumerate(self._files):
            if not self._whole[place]:
                at = 0
                for start, end in [*sorted(self._covered.get(place, ())), (file.size, file.size)]:
                    if start > at or file.size == 0:
                        yield Gap(place, at, start)
                    at = end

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
            cuts = _allowed_cuts(input_format, Piece(file, start, end), cuts)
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
                splits.append(Split((place, low), [Piece(file, low, high)], made_from, high - low, []))
        return splits + [self._grouped(group, group_weight)] if group else splits

    def split_of(self, position: Position, commit: Commit) -> Split:
        """The split that a commit was made from, with its files where they are now."""
        (stamps, span), first = _parsed(commit), position[0]
        files = {at: Former(at, self._source_for(first + at, stamp)) for at, stamp in enumerate(stamps)}
        pieces = [Piece(file, *(span or (0, file.size))) for file in self._files[first : first + len(stamps)]]
        made_from = ",".join(self._stamps[first : first + len(stamps)]) + (f":{span[0]}-{span[1]}" if span else "")
        weight = sum(piece.end - piece.start + FILE_COST for piece in pieces)
        return Split(position, pieces, made_from, weight, [Earlier(commit, files, is_withdrawn=False)])

    def has_moved(self, position: Position, commit: Commit) -> bool:
        stamps = _parsed(commit)[0] if self._moves else []
        return stamps != self._stamps[position[0] : position[0] + len(stamps)]

    def _source_for(self, place: int, stamp: str) -> str:
        """The file's path as it was when it had that stamp."""
        file = self._files[place]
        return str(file.location) if stamp == self._stamps[place] else f"{self._moves[file.base]}/{file.id}"

    def _grouped(self, places: list[int], weight: int) -> Split:
        earlier: dict[str, Earlier] = {}
        for now, place in enumerate(places):
            if outdated := self._outdated.get(place):
                commit, then, stamp = outdated
                files = earlier.setdefault(commit.made_from, Earlier(commit, {}, is_withdrawn=True)).files
                files[then] = Former(now, self._source_for(place, stamp))
        pieces = [Piece.whole(self._files[place]) for place in places]
        return Split((places[0], 0), pieces, ",".join(self._stamps[p] for p in places), weight, list(earlier.values()))


def _stamps(files: list[InputFile]) -> Iterator[str]:
    for base, own in groupby(files, attrgetter("base")):
        yield from map(InputFile.stamp, own, repeat(str(base)))


def _parsed(commit: Commit) -> tuple[list[str], tuple[int, int] | None]:
    """The stamps of its files, and the range if it is of a part of one."""
    stamps, _, span = commit.made_from.partition(":")
    start, _, end = span.partition("-")
    return stamps.split(","), (int(start), int(end)) if span else None


def _allowed_cuts(input_format: Format, piece: Piece, wanted: list[int]) -> list[int]:
    try:
        return input_format.cuts(piece, wanted) if wanted and not piece.file.limit else []
    except PermissionError:
        return []  # the map lists the file, once
