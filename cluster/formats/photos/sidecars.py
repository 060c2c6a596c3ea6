"""The files that belong to a photo: its XMP sidecar, a Takeout's JSON, a Live Photo's clip and an editor's settings."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from facereduce.cluster.core.errors import BadRecord
from facereduce.cluster.formats.archives import Member, members_of
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import InputFile, Piece, Sidecar
from facereduce.cluster.formats.photos.kinds import RAW_SUFFIX, is_photo
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.storage.location import Entry, Location, for_each

MOST_BYTES = 16 << 20  # of one that is read
TAR_SAMPLE = 200  # members. To look through a whole tar for sidecars is to read it twice.
TAKEOUT_NAME = 46  # characters before `.json`, at which Google cuts it
_READ, _UNREAD = (".xmp", ".json", ".aae", ".pp3", ".dop"), (".mov", ".mp4")
_TAKEOUT_PHOTO = re.compile(r"(?P<stem>.*?)(-edited)?(?P<number>\(\d+\))?(?P<suffix>\.\w+)", re.DOTALL)


class _Name(NamedTuple):
    folder: str
    stem: str
    suffix: str

    @classmethod
    def of(cls, path: str) -> "_Name":
        folder, _, name = path.lower().rpartition("/")
        return cls(folder, *posixpath.splitext(name))


def sidecars_among(paths: Iterable[str]) -> dict[str, list[str]]:
    """For each photo that has any, with `IMG.jpg.xmp` before `IMG.xmp`. Letter case does not count."""
    paths = list(paths)
    others = {_Name.of(path): path for path in paths if path.lower().endswith(_READ + _UNREAD)}
    folders = {name.folder for name in others}
    namesakes: dict[tuple[str, str], list[tuple[str, _Name]]] = defaultdict(list)
    for path in paths if others else ():
        if (name := _Name.of(path)).folder in folders and is_photo(path, b""):
            namesakes[name.folder, name.stem].append((path, name))
    found = {}
    for photos in namesakes.values():
        raws = [path for path, name in photos if RAW_SUFFIX.fullmatch(name.suffix)]
        for path, name in photos:
            wanted = _names_for(name, owns_short_name=len(photos) == 1 or raws == [path])
            if own := [others[each] for each in dict.fromkeys(wanted) if each in others]:
                found[path] = own
    return found


def _names_for(photo: _Name, owns_short_name: bool) -> Iterator[_Name]:
    """Of a RAW+JPEG pair, `IMG.xmp` is the RAW's."""
    whole = photo.stem + photo.suffix
    yield from (_Name(photo.folder, whole, suffix) for suffix in (".xmp", ".pp3", ".dop"))
    yield from (photo._replace(suffix=suffix) for suffix in (*[".xmp"] * owns_short_name, ".aae", *_UNREAD))
    takeout = _TAKEOUT_PHOTO.fullmatch(whole)
    for name, number in [(whole, ""), *([(takeout["stem"] + takeout["suffix"], takeout["number"])] if takeout else [])]:
        for stem in name, f"{name}.supplemental-metadata":
            yield _Name(photo.folder, stem[:TAKEOUT_NAME] + (number or ""), ".json")


def sidecar_reader(file: InputFile) -> Callable[[str], list[Sidecar]]:
    """From the key of a photo in this file to its sidecars."""
    if is_photo(file.name, b"") or (kind := sniff(file)) is Kind.OTHER:
        return lambda _: [_loose(file, name, size) for name, size, _ in file.sidecars]
    by_photo = _in_archive(file._replace(start=None), kind) if kind in (Kind.ZIP, Kind.TAR) else {}
    return lambda key: by_photo.get(key, [])


@lru_cache(1)
def _in_archive(file: InputFile, kind: Kind) -> dict[str, list[Sidecar]]:
    """Once for all the pieces that a worker gets of it, since a sidecar may lie in any."""
    if kind is Kind.TAR and not sidecars_among(islice(_names_in(file), TAR_SAMPLE)):
        return {}
    by_photo = sidecars_among(_names_in(file))
    wanted = {name for names in by_photo.values() for name in names}

    def read(member: Member) -> Iterator[Sidecar]:
        if member.name in wanted:
            yield _sidecar(member.name, member.size, lambda: member.open().read(member.size))

    held = {each.name: each for each in members_of(Piece.whole(file), Tally(), read)} if wanted else {}
    return {photo: [held[name] for name in names if name in held] for photo, names in by_photo.items()}


def _names_in(archive: InputFile) -> Iterator[str]:
    return members_of(Piece.whole(archive), Tally(), lambda member: iter([member.name]))


def _loose(photo: InputFile, name: str, size: int) -> Sidecar:
    return _sidecar(name, size, (photo.base / name).read)


def _sidecar(name: str, size: int, read: Callable[[], bytes]) -> Sidecar:
    if name.lower().endswith(_READ) and size <= MOST_BYTES:
        with suppress(FileNotFoundError, PermissionError, BadRecord):
            return Sidecar(name, size, read())
    return Sidecar(name, size, b"")


def with_sidecars(files: list[InputFile]) -> list[InputFile]:
    """Each loose photo is told of its own, so that its stamp changes when they do."""
    photos: dict[tuple[Location, str], list[int]] = defaultdict(list)
    for place, file in enumerate(files):
        if is_photo(file.name, b""):
            photos[file.base, file.name[: file.name.rfind("/") + 1]].append(place)
    files = list(files)
    folders = [base / prefix.rstrip("/") if prefix else base for base, prefix in photos]
    found = for_each(folders[0], _sidecars_in, folders) if folders else []
    for ((_, prefix), places), by_photo in zip(photos.items(), found, strict=True):
        for place in places if by_photo else ():
            entries = by_photo.get(files[place].name.removeprefix(prefix), ())
            own = tuple((prefix + name, size, modified) for name, size, modified, *_ in entries)
            files[place] = files[place]._replace(sidecars=own)
    return files


def _sidecars_in(folder: Location) -> dict[str, list[Entry]]:
    """By the names of the photos that lie right in it."""
    with suppress(PermissionError):  # to list what lies beside a file that may itself be read
        by_photo = sidecars_among(folder.names())
        entries = {entry.name: entry for entry in folder.files(recursive=False)} if by_photo else {}
        return {photo: [entries[name] for name in names if name in entries] for photo, names in by_photo.items()}
    return {}
