"""Files, folders, globs, URIs and earlier results, as one list of files."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.base import Format, InputFile
from facereduce.cluster.formats.storage import Location
from facereduce.cluster.output.workspace import Workspace
from facereduce.cluster.result import Result

Source = str | os.PathLike[str] | Location | Result
Sources = Source | Sequence[Source]
_WILDCARD = re.compile(r"[*?[]")


def each_source(sources: Sources) -> Sequence[Source]:
    return [sources] if isinstance(sources, str | os.PathLike | Location | Result) else list(sources)


def list_inputs(sources: Sources, input_format: Format, output: Location | None = None) -> list[InputFile]:
    """In the order given, and by name within a folder. A file that two sources name is listed once."""
    own = Workspace.of(output) if output else None
    files: list[InputFile] = []
    seen: set[tuple[str, str]] = set()
    for source in (given := each_source(sources)):
        location = source.location if isinstance(source, Result) else Location.parse(source)
        if own and isinstance(source, Result) and location.parent == own.state:
            files += source.parts()  # an earlier step of the same command
            continue
        if own and (location == own.output or _is_inside(location.root, location.path, own.folder)):
            raise FacereduceError(f"{location} is both input and output.")
        for file in source.parts() if isinstance(source, Result) else _expand(location, input_format):
            root, path = key = file.base.root, posixpath.join(file.base.path, file.name)
            if key in seen or (own and (_is_inside(root, path, own.folder) or _is_inside(root, path, own.output))):
                continue
            if len(given) > 1:
                seen.add(key)
            files.append(file)
    return files


def _is_inside(root: str, path: str, folder: Location) -> bool:
    return root == folder.root and (path + "/").startswith(folder.path + "/")


def _expand(location: Location, input_format: Format) -> Iterator[InputFile]:
    if entry := location.stat():
        yield InputFile.alone(location, entry)
    elif location.is_folder():
        # People add and remove shards by hand, so their folder is listed. Other results follow their manifest.
        result = Result(location) if Result.exists(location) else None
        yield from result.parts() if result and not result.holds_shards else _listed(location, input_format, ["*"])
    elif wildcard := _WILDCARD.search(location.path):
        base = Location(location.root, posixpath.dirname(location.path[: wildcard.start()]))
        yield from _listed(base, input_format, location.path[len(base.path) :].strip("/").split("/"), location)
    else:
        raise FacereduceError(f"{location} does not exist.")


def _listed(base: Location, input_format: Format, pattern: list[str], glob: Location | None = None) -> list[InputFile]:
    entries = sorted(e for e in base.files(input_format.skips) if not glob or _matches(e.name.split("/"), pattern))
    if not entries:
        raise FacereduceError(f"no file matches {glob}." if glob else f"{base} holds no input files.")
    # Of a MapFile's two SequenceFiles, only `data` has records.
    indexes = {entry.name[:-4] + "index" for entry in entries if posixpath.basename(entry.name) == "data"}
    files = (InputFile(base, *entry) for entry in entries)
    return [f for f in files if f.name not in indexes or containers.sniff(f) is not containers.Kind.SEQUENCE]


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """A pattern that matches a folder takes all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
