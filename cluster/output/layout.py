"""Where a run keeps its files, and the self-checking records among them. docs/formats.md draws the layout."""

import json
import re
import zlib
from contextlib import suppress
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.version import FORMAT_VERSION
from facereduce.cluster.formats.writers import asks_for_one_file
from facereduce.cluster.storage.location import Location

STATE = "_facereduce"
WRITTEN = "written"  # the step that holds the rows of a job whose output is a folder of files
CACHE = "cache"  # for the job's own use, in the state. It is emptied by a fresh start and by an edit.
ERRORS = "_errors.jsonl"
STATUS = "status.json"
SKIPPED = "_skipped.jsonl"
MERGED, JOBS_FILE = "merged", "files/"  # a published file's name, and what begins that of one which the job wrote
STAGED, ROWS = ".staged", ".rows"  # inside an output, since other tools would read any .parquet there as more rows
ATTEMPT_FILE = re.compile(r"(part|shuffle|errors|listing|scan)-\d{5,}-[0-9a-f]{12}\.[a-z]+")


class Workspace:
    def __init__(self, output: Location) -> None:
        self.output, self.merges = output, asks_for_one_file(output)
        self.folder = work_folder(output) if self.merges else output  # holds the parts
        enclosing = self.enclosing if output.name == WRITTEN else None
        self.files_folder = enclosing.output if enclosing else None
        self.aside = output.parent.parent / "moved-out"  # for files that may not stay in that folder
        self.is_public = bool(self.files_folder) and self.files_folder != output.parent.parent
        self.files_success = output.parent.parent / "_SUCCESS"
        self.success = self.folder / "_SUCCESS"
        self.state = state = self.folder / STATE
        self.staging = state / "staging"  # attempts write here only, so that a late one cannot add to the output
        self.commit_logs = state / "commits"
        self.cache = state / CACHE
        self.run_record = state / "run.json"
        self.input_record = state / "inputs.json"
        self.manifest = state / "manifest.json"
        self.published_record = state / "published.json"
        self.intent = state / "intent.json"
        self.behind = state / "behind"  # it is there while the result is older than a run that has not finished

    @classmethod
    def for_files_in(cls, folder: Location, public: bool) -> "Workspace":
        return cls((work_folder(folder) if public else folder) / STATE / WRITTEN)

    @classmethod
    def holding(cls, output: Location) -> "Workspace":
        """That of an output which exists, whether its job writes rows or files."""
        if (usual := cls(output)).merges or usual.run_record.stat():
            return usual
        for public in False, True:
            with suppress(PermissionError):  # to look beside a folder that may itself be read
                for_files = cls.for_files_in(output, public)
                if for_files.run_record.stat() or (public and for_files.state.is_folder()):  # only a step has begun
                    return for_files
        return usual

    @property
    def enclosing(self) -> "Workspace | None":
        """The output that this one is a step toward, if any."""
        if self.folder.parent.name != STATE:
            return None
        folder = self.folder.parent.parent
        beside = re.fullmatch(r"_(.+)\.work", folder.name)
        return Workspace(folder.parent / beside[1] if beside else folder)

    @property
    def shown(self) -> Location:
        """As the user knows it."""
        return self.enclosing.shown if self.enclosing else self.output

    def staged(self, name: str) -> Location:
        return self.staging / f"{name}{STAGED}"

    def home(self, name: str) -> Location:
        """Where a file belongs once it has left staging."""
        if self.files_folder and name.startswith(JOBS_FILE):
            return self.files_folder / name.removeprefix(JOBS_FILE)
        if name == MERGED:
            return self.output
        return self.folder / name if name.startswith(("part-", "_")) else self.state / name


def work_folder(output: Location) -> Location:
    """For the records of a merged file or a public folder."""
    return output.parent / f"_{output.name}.work"


def write_record(location: Location, content: dict[str, Any], durable: bool = True) -> None:
    body = json.dumps(content).encode()
    record = b'{"format": %d, "crc32": %d, "content":\n%b\n}\n' % (FORMAT_VERSION, zlib.crc32(body), body)
    location.write(record, durable)


def read_record(location: Location) -> dict[str, Any] | None:
    """A record that is cut or changed counts as absent."""
    try:
        head, body, _ = location.read().split(b"\n", 2)
        envelope = json.loads(head + b"null}")
        version, checksum = envelope["format"], envelope["crc32"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return None
    except PermissionError:  # which is also how S3 may answer for a key that is not there
        if location.root and not location.stat():
            return None
        raise
    if version > FORMAT_VERSION:
        raise FacereduceError(f"{location} has format {version}, from a later release. Upgrade facereduce.")
    return json.loads(body) if zlib.crc32(body) == checksum else None


def write_with_copy(location: Location, content: dict[str, Any]) -> None:
    """For a record that is rewritten. Azure and HDFS empty a file first, so a kill could leave no record at all."""
    for target in _copy_of(location), location:
        write_record(target, content)


def read_with_copy(location: Location) -> dict[str, Any] | None:
    return read_record(location) or read_record(_copy_of(location))


def _copy_of(location: Location) -> Location:
    return location.parent / location.name.replace(".json", ".copy.json")
