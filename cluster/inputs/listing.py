"""Files, folders, globs, URIs and earlier results, as one list of files."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats import containers
from facereduce.cluster.formats.format import Format, InputFile
from facereduce.cluster.formats.writers import asks_for_one_file
from facereduce.cluster.output.layout import ATTEMPT_FILE, Workspace
from facereduce.cluster.output.result import Result, say_if_behind
from facereduce.cluster.storage.location import Location

Source = str | os.PathLike[str] | Location | Result | InputFile
Sources = Source | Sequence[Source]
_WILDCARD = re.compile(r"[*?[]")


def each_source(sources: Sources) -> Sequence[Source]:
    return [sources] if isinstance(sources, str | os.PathLike | Location | Result | InputFile) else list(sources)


def location_of(source: Source) -> Location:
    return source.location if isinstance(source, Result | InputFile) else Location.parse(source)


def list_inputs(sources: Sources, input_format: Format, output: Location | None = None) -> list[InputFile]:
    """In the order given, and by name within a folder. A file that two sources name is listed once.

    The output's own files are left out, by whatever path they are reached.
    """
    own = _OwnFiles(Workspace(output)) if output else None
    files: list[InputFile] = []
    seen: set[tuple[str, str]] = set()
    for source in (given := each_source(sources)):
        if isinstance(source, InputFile):  # which its caller has listed
            files.append(source)
            continue
        location = location_of(source)
        if own and location.parent == own.workspace.state:  # an earlier step of the same command
            files += _expand(location, input_format)
            continue
        if own and own.include(location):
            raise FacereduceError(f"{location} is both input and output.")
        for file in source.parts() if isinstance(source, Result) else _expand(location, input_format):
            if own and own.include_file(file):
                continue
            if len(given) > 1:
                if (key := (file.base.root, f"{file.base.path}/{file.name}")) in seen:
                    continue
                seen.add(key)
            files.append(file)
    return files


def incomplete_outputs(files: list[InputFile]) -> list[Location]:
    """Those that the files are of, or are, and that have no `_SUCCESS`."""
    outputs = {file.location for file in files if file.named and asks_for_one_file(file.location)}
    parts = (file for file in files if "part-" in file.name)
    outputs |= {part.location.parent for part in parts if ATTEMPT_FILE.fullmatch(posixpath.basename(part.name))}
    return [output for output in outputs if Result.exists(output) and not Workspace(output).success.stat()]


class _OwnFiles:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._real = workspace, (workspace.output.real(), workspace.folder.real())
        entries = filter(None, [*workspace.folder.files(), workspace.output.stat()])
        self._sizes_and_times = {(entry.size, entry.modified) for entry in entries}

    def include(self, location: Location) -> bool:
        real = location.real()
        return any(_is_inside(real.root, real.path, own) for own in self._real)

    def include_file(self, file: InputFile) -> bool:
        """Resolving the links of a million paths would be slow, and a link has its target's size and time."""
        return (file.size, file.modified) in self._sizes_and_times and self.include(file.location)


def _is_inside(root: str, path: str, folder: Location) -> bool:
    return root == folder.root and (path + "/").startswith(folder.path + "/")


def _expand(location: Location, input_format: Format) -> Iterator[InputFile]:
    if entry := location.stat():
        if asks_for_one_file(location):
            say_if_behind(Workspace(location))
        yield InputFile.alone(location, entry)
    elif location.is_folder():
        # People add and remove shards by hand, so their folder is listed, unless old and new lie side by side.
        result = Result(location) if Result.exists(location) else None
        if result and (not result.holds_shards or Workspace(location).intent.stat()):
            yield from result.parts()
        else:
            yield from _listed(location, input_format, ["*"])
    elif base := _folder_above_wildcards(location):
        yield from _listed(base, input_format, location.path[len(base.path) :].strip("/").split("/"), location)
    else:
        raise FacereduceError(f"{location} does not exist.")


def _folder_above_wildcards(glob: Location) -> Location | None:
    """A name such as `[2019] trip` is no pattern if there is a folder of that name."""
    parts = glob.path.split("/")
    for depth, part in enumerate(parts):
        if _WILDCARD.search(part) and not Location(glob.root, "/".join(parts[: depth + 1])).is_folder():
            return Location(glob.root, "/".join(parts[:depth]) or "/")
    return None


def _listed(base: Location, input_format: Format, pattern: list[str], glob: Location | None = None) -> list[InputFile]:
    entries = sorted(
        entry
        for entry in base.files(input_format.skips)
        if not glob or _matches(entry.name.split("/"), pattern, may_hold_more=bool(entry.problem))
    )
    if not entries:
        raise FacereduceError(f"no file matches {glob}." if glob else f"{base} holds no input files.")
    # Of a MapFile's two SequenceFiles, only `data` has records.
    indexes = {entry.name[:-4] + "index" for entry in entries if f"/{entry.name}".endswith("/data")}
    files = (InputFile(base, *entry) for entry in entries)
    return [f for f in files if f.name not in indexes or containers.sniff(f) is not containers.Kind.SEQUENCE]


def _matches(parts: list[str], pattern: list[str], may_hold_more: bool) -> bool:
    """A pattern that matches a folder takes all that is in it. So may one that goes on below a locked folder."""
    if not pattern or not parts:
        return not pattern or may_hold_more
    if pattern[0] == "**":
        return _matches(parts, pattern[1:], may_hold_more) or _matches(parts[1:], pattern, may_hold_more)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], may_hold_more)
