"""Replacing a result by the next, so that a kill at any moment costs neither.

All the new files are whole in staging, and every check has passed, before the intent is recorded. Carrying it out can
be repeated, and whoever next takes the output's lock does so first. Our readers follow the manifest, whose parts are
there throughout. Other tools go by `_SUCCESS`, which is absent while old and new parts lie side by side.
"""

import errno
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.job.defaults import Spared
from facereduce.cluster.output.files import OutputFile, should_replace
from facereduce.cluster.output.layout import JOBS_FILE, Workspace, read_record, write_record
from facereduce.cluster.storage.location import Location, for_each

Published = dict[str, OutputFile]  # by name
Seen = list[int] | None  # the size and time of what is at a path. It is left alone if that has changed since.


def publish(
    workspace: Workspace,
    earlier: Published,
    files: Sequence[OutputFile],
    manifest: dict[str, Any] | None,
    success: bool,
    overwrite: bool,
    spared: dict[str, Spared],
) -> None:
    """`files` are all those of the new result, in staging or kept from the `earlier` one."""
    _refuse_clashes(workspace, Counter(file.name for file in files))
    spared = {JOBS_FILE + path: each for path, each in spared.items()}
    times = {entry.name: entry.modified for entry in workspace.staging.files()}
    now, moves, deletions = {name: earlier[name] for name in spared.keys() & earlier.keys()}, [], []

    def plan_move(file: OutputFile) -> None:
        if (published := earlier.get(file.name)) and published.staged == file.staged:
            now[file.name] = published
            return
        if file.name in spared:
            if published:  # an edit counts from now on as one of the new file
                now[file.name] = file
            return
        found = (target := workspace.home(file.name)).stat()
        if not found or not found.size or should_replace(target, found, file, published, overwrite):
            moves.append((file.staged, file.name, _seen(target)))
        now[file.name] = file._replace(modified=times.get(workspace.staged(file.staged).name))

    def plan_deletion(file: OutputFile) -> None:
        if not (found := (target := workspace.home(file.name)).stat()):
            if file.is_shared and target.parent.seems_unmounted():
                now[file.name] = file
            return
        if file.is_shared or (file.name.startswith(JOBS_FILE) and not file.is_at(target, found)):
            now[file.name] = file
        else:
            deletions.append((file.name, [found.size, found.modified]))

    for_each(workspace.folder, plan_move, files)
    for_each(workspace.folder, plan_deletion, (file for name, file in earlier.items() if name not in now))
    intent = {"moves": moves, "deletions": deletions, "files": list(now.values()), "manifest": manifest}
    asides = [name for name, each in spared.items() if each.is_set_aside]
    write_record(workspace.intent, intent | {"asides": asides, "success": success})
    try:
        carry_out_intent(workspace)
    except KeyboardInterrupt:  # what is left takes moments
        carry_out_intent(workspace)
        raise


def carry_out_intent(workspace: Workspace) -> None:
    if not (intent := read_record(workspace.intent)):
        return
    # A folder of files has its own `_SUCCESS`, beside that of its rows.
    markers = [workspace.success, *filter(None, [workspace.files_folder and workspace.files_success])]
    if intent["moves"] or intent["deletions"] or not intent["success"]:
        for marker in markers:
            marker.delete()
    for_each(workspace.folder, lambda name: _set_aside(workspace, name), intent["asides"])
    for_each(workspace.folder, lambda move: _move(workspace, *move), intent["moves"])
    for folder in {workspace.home(name).parent for _, name, _ in intent["moves"]}:
        folder.sync()
    write_record(workspace.published_record, {"files": intent["files"]})
    if intent["manifest"]:  # an unfinished output that is being edited has none
        write_record(workspace.manifest, intent["manifest"])
    for_each(workspace.folder, lambda deletion: _delete(workspace, *deletion), intent["deletions"])
    for marker in markers if intent["success"] else ():
        marker.touch()
    workspace.intent.delete()


def _refuse_clashes(workspace: Workspace, counts: Counter[str]) -> None:
    folders = set(map(os.path.dirname, counts))
    folders |= {str(above) for folder in folders for above in PurePosixPath(folder).parents}
    for name, count in counts.items():
        if count > 1:
            raise FacereduceError(f"{count} records would each write {workspace.home(name)}.")
        if name in folders:
            raise FacereduceError(f"{workspace.home(name)} would be both a file and a folder.")


def _seen(location: Location) -> Seen:
    """A move that was cut short may have emptied its target, on Azure."""
    return [found.size, found.modified] if (found := location.stat()) and found.size else None


def _move(workspace: Workspace, staged_name: str, name: str, seen: Seen) -> None:
    staged, target = workspace.staged(staged_name), workspace.home(name)
    target.parent.make_folder()
    if (found := _seen(target)) in (seen, None):
        with suppress(FileNotFoundError):  # it was moved before a kill
            if found and name.startswith(JOBS_FILE) and not target.root:
                target.give_rights_to(staged.path)
            move_across_disks(staged, target)


def _set_aside(workspace: Workspace, name: str) -> None:
    if (file := workspace.home(name)).stat():
        if (place := workspace.aside / name.removeprefix(JOBS_FILE)).stat():
            place.move(place.parent / f"{os.urandom(3).hex()}-{place.name}")
        place.parent.make_folder()
        move_across_disks(file, place)


def move_across_disks(file: Location, target: Location) -> None:
    try:
        file.move(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # as when another disk is mounted among the user's photos
            raise
        with target.replacing(private=True) as stream:
            stream.write(file.read())
            file.give_rights_to(stream.name)
        file.delete()


def _delete(workspace: Workspace, name: str, seen: Seen) -> None:
    if not name.startswith(JOBS_FILE) or _seen(workspace.home(name)) in (seen, None):
        workspace.home(name).delete()
    with suppress(OSError):  # the folder holds more
        while not workspace.folder.root and (name := os.path.dirname(name)).startswith(JOBS_FILE):
            os.rmdir(workspace.home(name).path)
