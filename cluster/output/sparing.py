"""The files that a new result leaves alone: those that are not ours as we wrote them, and any that the job asks."""

import sys
from collections.abc import Callable, Sequence

from facereduce.cluster.job.defaults import Spared, WrittenFiles
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import JOBS_FILE, STATE, Workspace
from facereduce.cluster.storage.location import Entry, Location

MOST_PRINTED = 20
EDITED = Spared("it has been edited")
FOREIGN = Spared("facereduce did not write it")


def files_to_spare(
    workspace: Workspace,
    published: Sequence[OutputFile],
    files: Sequence[OutputFile],
    ask_job: Callable[[WrittenFiles], dict[str, Spared]],
) -> dict[str, Spared]:
    """By path in the folder."""
    earlier, now = _own_by_path(published), _own_by_path(files)
    if not (folder := workspace.files_folder) or not (earlier or now):
        return {}
    found, aside = _entries(folder, workspace.is_public), _entries(workspace.aside, True)

    def differs(file: OutputFile | None, path: str) -> bool:
        place, entry = (folder, found[path]) if path in found else (workspace.aside, aside[path])
        return not (file and file.is_at(place / path, entry))

    there = earlier.keys() & (found.keys() | aside.keys())
    edited = {path for path in there if differs(earlier[path], path) and differs(now.get(path), path)}
    foreign = {path for path in (now.keys() - earlier.keys()) & found.keys() if differs(now[path], path)}
    if workspace.is_public:  # where any other file is published too
        foreign |= {path for path in found.keys() - earlier.keys() - now.keys() if path.rpartition("/")[2][0] != "."}
    earlier_notes = {path: earlier[path].note for path in there if path in found or path in edited}
    asked = ask_job(WrittenFiles(earlier_notes, edited, {path: file.note for path, file in now.items()}))
    spared = dict.fromkeys(edited, EDITED) | asked | dict.fromkeys(foreign, FOREIGN)
    waiting = Spared("it was edited and then moved out. Put it back, or delete it for a new one", is_set_aside=True)
    return spared | dict.fromkeys(edited - found.keys(), waiting)


def sentences(workspace: Workspace, spared: dict[str, Spared]) -> list[str]:
    """Those that were moved come first."""

    def outcome(path: str) -> str:
        if spared[path].is_set_aside:
            return f"now {workspace.aside / path}"
        return "left as it is" if workspace.home(JOBS_FILE + path).stat() else "not written"

    in_order = sorted(spared, key=lambda path: (not spared[path].is_set_aside, path))
    return [f"{workspace.home(JOBS_FILE + path)} is {outcome(path)}, since {spared[path].reason}." for path in in_order]


def announce(workspace: Workspace, listed: list[str]) -> None:
    """Also in a quiet run, since the folder is not what was asked for."""
    more = [f"{len(listed) - MOST_PRINTED:,} more are under `spared` in {workspace.manifest}"]
    for line in listed[:MOST_PRINTED] + more * (len(listed) > MOST_PRINTED):
        print(line, file=sys.stderr)


def _own_by_path(files: Sequence[OutputFile]) -> dict[str, OutputFile]:
    own = (file for file in files if file.name.startswith(JOBS_FILE) and not file.is_shared)
    return {file.name.removeprefix(JOBS_FILE): file for file in own}


def _entries(folder: Location, with_records: bool) -> dict[str, Entry]:
    """A move that was cut short may have left an empty file, on Azure."""
    return {entry.name: entry for entry in folder.files(lambda name: name == STATE and not with_records) if entry.size}
