"""Where a run keeps its files, and the self-checking records among them. docs/formats.md draws the layout."""

import json
import re
import zlib
from dataclasses import dataclass
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.core.version import FORMAT_VERSION
from facereduce.cluster.formats.writers import asks_for_one_file
from facereduce.cluster.storage.location import Location

STATE = "_facereduce"
WRITTEN = "written"  # the step that holds the rows of a job whose output is a folder of files
ERRORS = "_errors.jsonl"
STATUS = "status.json"
SKIPPED = "_skipped.jsonl"
ATTEMPT_FILE = re.compile(r"(part|shuffle|errors|listing)-\d{5,}-[0-9a-f]{12}\.[a-z]+")


@dataclass(frozen=True)
class Workspace:
    output: Location
    folder: Location  # holds the parts: the output itself, or a folder beside a merged file

    @classmethod
    def of(cls, output: Location) -> "Workspace":
        return cls(output, output.parent / f"_{output.name}.work" if asks_for_one_file(output) else output)

    @classmethod
    def for_files_in(cls, folder: Location) -> "Workspace":
        return cls.of(folder / STATE / WRITTEN)

    @classmethod
    def holding(cls, output: Location) -> "Workspace":
        """That of an output which exists, whether its job writes rows or files."""
        usual, for_files = cls.of(output), cls.for_files_in(output)
        return for_files if not usual.merges and not usual.run_record.stat() and for_files.run_record.stat() else usual

    @property
    def files_folder(self) -> Location | None:
        return self.folder.parent.parent if self.folder.path.endswith(f"/{STATE}/{WRITTEN}") else None

    @property
    def merges(self) -> bool:
        return self.output != self.folder

    @property
    def state(self) -> Location:
        return self.folder / STATE

    @property
    def staging(self) -> Location:
        """Attempts write here only, so that one which wakes late cannot add to the output."""
        return self.state / "staging"

    @property
    def commit_logs(self) -> Location:
        return self.state / "commits"

    @property
    def run_record(self) -> Location:
        return self.state / "run.json"

    @property
    def manifest(self) -> Location:
        return self.state / "manifest.json"

    @property
    def input_record(self) -> Location:
        return self.state / "inputs.json"

    @property
    def success(self) -> Location:
        return self.folder / "_SUCCESS"

    @property
    def enclosing(self) -> "Workspace | None":
        """The output that this one is a step toward, if any."""
        return Workspace.of(self.folder.parent.parent) if self.folder.parent.name == STATE else None

    def home(self, name: str) -> Location:
        """Where a committed file belongs."""
        if name.startswith("merged-"):
            return self.output
        return self.folder / name if name.startswith("part-") else self.state / name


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
