"""The files that a streaming job's commands need: finding them on the driver, and laying them out in a worker."""

import os
import posixpath
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.storage.location import Location

SideFiles = dict[str, bytes]  # by the relative path at which a command finds each
MOST_BYTES = 256 << 20
_SYSTEMS_OWN = ("/bin/", "/dev/", "/proc/", "/sbin/", "/usr/bin/", "/usr/sbin/")


def gather_side_files(commands: Iterable[str], declared: Iterable[str]) -> SideFiles:
    """The declared files and folders, each as `PATH` or `PATH#NAME`, and files that a command names from here."""
    found: dict[str, tuple[Location, int]] = {}
    for each in declared:
        for name, file in _declared(each):
            if found.setdefault(name, file) != file:
                raise FacereduceError(f"two side files are named {name}. Rename one with --file PATH#NAME.")
    for word in _words(commands):
        is_program_elsewhere = shutil.which(word) and not os.access(word, os.X_OK)
        if not os.path.isabs(word) and os.path.isfile(word) and not is_program_elsewhere:
            found.setdefault(posixpath.normpath(word), (Location("", os.path.abspath(word)), os.path.getsize(word)))
    if sum(size for _, size in found.values()) > MOST_BYTES:
        largest, _ = max(found.values(), key=lambda file: file[1])
        raise FacereduceError(
            f"the side files pass the limit of {MOST_BYTES >> 20} MiB. Put {largest} on storage that every node sees, "
            "and give the command its absolute path."
        )
    return {name: found[name][0].read() for name in sorted(found)}


def files_used_in_place(commands: Iterable[str]) -> list[str]:
    """Those that a command names by an absolute path or finds on PATH, apart from the system's programs."""
    paths = {word if "/" in word else shutil.which(word) or "" for word in _words(commands)}
    files = (path for path in paths if os.path.isabs(path) and os.path.isfile(path))
    return sorted(
        path for path in files if not path.startswith(_SYSTEMS_OWN) and not os.path.samefile(path, sys.executable)
    )


def _declared(reference: str) -> Iterator[tuple[str, tuple[Location, int]]]:
    path, _, name = (reference, "", "") if os.path.exists(reference) else reference.partition("#")
    location = Location.parse(path)
    name = posixpath.basename(name or location.name)
    if entry := location.stat():
        yield name, (location, entry.size)
    elif location.is_folder():
        for entry in location.files(lambda inner: inner in ("__pycache__", ".git")):
            yield f"{name}/{entry.name}", (location / entry.name, entry.size)
    else:
        raise FacereduceError(f"the side file {location} does not exist.")


def _words(commands: Iterable[str]) -> Iterator[str]:
    """Less those that output is redirected to."""
    for command in commands:
        reader = shlex.shlex(command, posix=True, punctuation_chars=True)
        reader.whitespace_split, reader.commenters = True, ""
        try:
            words = ["", *reader]
        except ValueError as error:
            raise FacereduceError(f"the command {command!r} cannot be read: {error}") from None
        for word in (word for before, word in pairwise(words) if not before.endswith(">")):
            yield from map(os.path.expanduser, [word, *word.split("=")[1:]])  # as in --table=names.csv


@contextmanager
def working_folder(files: SideFiles) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="facereduce-") as top:
        depth = max((name.split("/").count("..") for name in files), default=0)  # so that ../script stays inside
        (folder := Path(top, *["_task"] * depth)).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o700)  # Hadoop, too, runs a script that was not marked as a program
        yield folder
