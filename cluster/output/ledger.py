"""The driver's durable account of which attempt won each task. Only the driver writes it."""

import os
import time
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.output import guards
from facereduce.cluster.output.files import Written, WrittenFiles
from facereduce.cluster.output.layout import (
    ATTEMPT_FILE,
    ERRORS,
    SKIPPED,
    Workspace,
    read_record,
    read_with_copy,
    write_record,
    write_with_copy,
)
from facereduce.cluster.output.lock import exclusive
from facereduce.cluster.storage.location import Location

FLUSH_SECONDS = 0.5


@dataclass(slots=True)
class Commit:
    """What a successful attempt made."""

    phase: str
    made_from: str  # names its input; it is reused while that is the same
    files: dict[str, int] = field(default_factory=dict)  # name -> size
    counters: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)
    try_again: bool = False  # the machine was at fault for some of its errors, so a rerun does it again
    crc32: int | None = None  # of a merged file
    columns: str | None = ""  # a digest of the schema of its part or its shuffled tables; None in format 1
    shuffled: int = 0  # rows that a map wrote for the reducers, or that a reducer read
    written: list[Written] = field(default_factory=list)
    # Of a map of photos:
    is_listed: bool = False  # it has a listing, as none had in format 1
    has_digests: bool = False  # in that listing
    bases: list[str] = field(default_factory=list)  # the folders that its files' names are relative to

    def file(self, role: str) -> str | None:
        return next((name for name in self.files if name.startswith(role)), None)


class Ledger:
    def __init__(self, workspace: Workspace, may_write: Callable[[], None], private: bool, overwrite: bool) -> None:
        self.workspace, self._may_write, self._private = workspace, may_write, private
        self.run: dict[str, Any] = {}
        self._commits: dict[tuple[str, str], Commit] = {}
        self._unsaved: list[Commit] = []
        self._staged: list[str] = []  # their files that are not yet in place
        self._unpublished: list[Written] = []
        self._flushed = 0.0
        self._logs = workspace.commit_logs
        folder = workspace.files_folder
        self.written = WrittenFiles(folder, workspace.staging, overwrite) if folder else None

    @classmethod
    @contextmanager
    def open(cls, output: Location, private: bool, overwrite: bool) -> Iterator["Ledger"]:
        workspace = Workspace.of(output)
        guards.refuse_foreign_files(workspace, overwrite)
        workspace.state.make_folder()
        with exclusive(workspace.state, output) as may_write:
            ledger = cls(workspace, may_write, private, overwrite)
            try:
                yield ledger
            finally:
                ledger.flush(force=True)

    def begin(self, run: dict[str, Any], fingerprint: Fingerprint, overwrite: bool) -> None:
        """Reads the commits of an earlier run, which must be of the same job, or clears the output."""
        workspace = self.workspace
        earlier = None if overwrite else read_with_copy(workspace.run_record)
        if earlier and earlier.get("revising"):
            raise FacereduceError(f"a command that was changing {workspace.output} did not finish. Run that one again.")
        if not overwrite and _holds_results(workspace):
            guards.refuse_another_job(workspace.output, earlier, run["job"], fingerprint)
        elif earlier and (earlier["job"] != run["job"] or fingerprint.differences(earlier)):
            earlier = None  # it failed before it had any results
        if run["limit"] and earlier and not earlier.get("limit") and _holds_results(workspace):
            raise FacereduceError(
                f"{workspace.output} holds results of a run on the whole input, which a trial would drop. Use another "
                "output, or --overwrite."
            )
        workspace.staging.make_folder()
        self._logs.make_folder()
        self.run = earlier or run
        self.run["foreign"] = sorted(self._foreign_parts())
        if earlier:
            self._read_logs()
            if workspace.merges:
                guards.refuse_changed_file(workspace.output, earlier.get("merged"))
            self._refuse_edited_parts()
            self.drop_broken()
        else:
            if workspace.merges and not overwrite:
                guards.refuse_changed_file(workspace.output, None)
            if self.written:
                self._read_logs()  # which say what files are ours to delete
            self.clear()
            if workspace.merges:
                workspace.output.delete()
        self.record(token=os.urandom(6).hex())

    def reopen(self) -> None:
        """Takes the output as it is, with no job."""
        self.run = read_with_copy(self.workspace.run_record) or {}
        self.run["foreign"] = sorted(self._foreign_parts())
        self.workspace.staging.make_folder()
        self._read_logs()

    def _read_logs(self) -> None:
        for log in sorted(self._logs.files()):
            for entry in (read_record(self._logs / log.name) or {}).get("commits", ()):
                if "columns" not in entry:  # format 1
                    counters, entry["columns"] = entry["counters"], None
                    counters["records_done"] = counters.get("records_in", 0) - counters.get("errors", 0)
                commit = Commit(made_from=entry.pop("basis"), **entry)
                self._commits[commit.phase, commit.made_from] = commit
                if self.written:
                    commit.written = list(map(Written._make, commit.written))
                    self.written.remember(commit.written)
        for commit in self.commits("merge"):  # format 1 has only this to know its merged file by
            self.run.setdefault("merged", {"size": max(commit.files.values()), "crc32": None})

    def _foreign_parts(self) -> set[str]:
        """Shards copied in from another output look like ours. A finished output's manifest tells them apart."""
        if manifest := read_record(self.workspace.manifest):
            names = (entry.name for entry in self.workspace.folder.files(recursive=False))
            return set(filter(ATTEMPT_FILE.fullmatch, names)) - manifest["parts"].keys()
        return set((read_with_copy(self.workspace.run_record) or {}).get("foreign", ()))

    def _refuse_edited_parts(self) -> None:
        written = {part: commit.files[part] for commit in self._commits.values() if (part := commit.file("part"))}
        for folder, entry in self._stored():
            guards.refuse_edited_part(folder / entry.name, entry.size, written.get(entry.name, entry.size))

    def clear(self) -> None:
        self.unfinish()
        self.keep_only([])

    def record(self, **entries: Any) -> None:
        self._may_write()
        self.run |= entries
        write_with_copy(self.workspace.run_record, self.run)

    def take_input(self, files: list[InputFile], follows_moves: bool) -> None:
        """Refuses it if much of what the results were made from is missing."""
        now, record = guards.input_ids(files), read_record(self.workspace.input_record)
        earlier = np.frombuffer(b64decode(record.get("files", "") if record else ""), "<u4").reshape(-1, 2)
        if self._commits and not self.run.get("limit"):
            guards.refuse_losing_input(self.workspace.output, earlier, now, follows_moves)
        if not np.array_equal(earlier, now):
            self._may_write()
            write_record(self.workspace.input_record, {"files": b64encode(now.tobytes()).decode()})

    def commits(self, phase: str) -> list[Commit]:
        return [commit for commit in self._commits.values() if commit.phase == phase]

    def find(self, phase: str, made_from: str) -> Commit | None:
        return self._commits.get((phase, made_from))

    def add(self, commit: Commit, in_place_of: Commit | None = None) -> None:
        """A part that it replaces leaves the folder first. By default that is one made from the same input."""
        replaced = in_place_of or self.find(commit.phase, commit.made_from)
        if replaced:
            self._commits.pop((replaced.phase, replaced.made_from), None)
            if (part := replaced.file("part")) and part not in commit.files:
                self.workspace.home(part).delete()
        self._commits[commit.phase, commit.made_from] = commit
        self._unsaved.append(commit)
        self._staged += [name for name in commit.files if not replaced or name not in replaced.files]
        self._unpublished += commit.written if not replaced or commit.written is not replaced.written else []

    def flush(self, force: bool = False) -> None:
        """Moves the newest winners' files into place and then records them, many at a time."""
        if not self._unsaved or (not force and time.monotonic() - self._flushed < FLUSH_SECONDS):
            return
        commits, staged, self._unsaved, self._staged = self._unsaved, self._staged, [], []
        self._may_write()
        for commit in commits:
            if name := commit.file("merged"):
                self._claim_merged_file(name, commit)
        files, self._unpublished = self._unpublished, []
        if self.written:
            repeats = Counter(file.path for file in files)  # as when ids clash, until the driver has put that right
            self._each(self.written.publish, (file for file in files if repeats[file.path] == 1))
            for file in (file for file in files if repeats[file.path] > 1):
                self.written.publish(file)
        self._each(self._publish, staged)
        for folder in {self.workspace.state, self.workspace.folder, self.workspace.output.parent}:
            folder.sync()
        self._write_log(commits)
        self._flushed = time.monotonic()

    def drop_broken(self) -> bool:
        """Forgets commits whose files are missing or cut, and says whether there were any."""
        sizes = {entry.name: entry.size for _, entry in self._stored()}
        merged = self.workspace.output.stat() if self.workspace.merges else None
        is_any_lost = self._forget(
            lambda name, size: size != (merged and merged.size if name.startswith("merged-") else sizes.get(name))
        )
        if self.written:
            sizes, count = self.written.sizes(), len(self._commits)
            self._commits = {key: c for key, c in self._commits.items() if self.written.are_whole(c.written, sizes)}
            is_any_lost |= len(self._commits) < count
        return is_any_lost

    def drop_file(self, lost: str) -> None:
        self._forget(lambda name, _: name == lost)
        self.workspace.home(lost).delete()

    def withdraw_parts(self, phase: str, current: Iterable[Commit], still_read: Iterable[Commit] = ()) -> None:
        """Clears the folder of all parts but the current ones, before any new part joins them.

        Otherwise a run that failed would leave old and new rows side by side, for other tools to read twice. Parts
        whose rows are `still_read` wait in staging.
        """
        kept = {commit.made_from: commit for commit in current}
        self._commits = {key: each for key, each in self._commits.items() if key[0] != phase or key[1] in kept}
        stays, waits = ({commit.file("part") for commit in commits} for commits in (kept.values(), still_read))
        folder, staging = self.workspace.folder, self.workspace.staging
        stale = {entry.name for _, entry in self._stored() if entry.name.startswith("part-")} - stays
        self.unfinish()
        self._each(lambda name: (folder / name).move(staging / name), stale & waits)
        self._each(lambda name: (folder / name).delete(), stale - waits)

    def unfinish(self) -> None:
        self._may_write()
        if enclosing := self.workspace.enclosing:
            enclosing.success.delete()
        folder = self.workspace.folder
        for location in self.workspace.success, self.workspace.manifest, folder / ERRORS, folder / SKIPPED:
            location.delete()
        if self._forget(lambda name, _: name.startswith("merged-")):
            self.workspace.output.delete()  # a stale file must not pass for the result of a run that fails

    def keep_only(self, commits: list[Commit], resumable: bool = True) -> None:
        """Replaces the logs by one, and deletes every other file that an attempt wrote."""
        self._may_write()
        if self.written:
            self.written.keep_only(file for commit in commits for file in commit.written)
        stale = [self._logs / entry.name for entry in self._logs.files()]
        if commits and resumable:
            self._write_log(commits)
        self._each(Location.delete, stale)
        self._commits = {(commit.phase, commit.made_from): commit for commit in commits}
        kept = {name for commit in commits for name in commit.files}
        stale = [folder / entry.name for folder, entry in self._stored() if entry.name not in kept]
        stale += [self.workspace.staging / entry.name for entry in self.workspace.staging.files()]
        self._each(Location.delete, stale)

    def finish(self, manifest: dict[str, Any], error_files: list[str], success: bool) -> None:
        self._may_write()
        if error_files:
            with (self.workspace.folder / ERRORS).create(self._private) as stream:
                for name in error_files:
                    with self.workspace.home(name).open() as errors:
                        while chunk := errors.read(1 << 20):
                            stream.write(chunk)
        write_record(self.workspace.manifest, manifest)
        if success:
            self.workspace.success.write(b"")
            if self.written and self.workspace.enclosing:
                self.workspace.enclosing.success.write(b"")

    def _claim_merged_file(self, name: str, commit: Commit) -> None:
        """Recorded before the move, so that a driver which dies just after it still knows the file for its own."""
        guards.refuse_changed_file(self.workspace.output, self.run.get("merged"))  # one may have appeared meanwhile
        staged = (self.workspace.staging / name).stat()
        self.record(merged={"size": commit.files[name], "modified": staged and staged.modified, "crc32": commit.crc32})

    def _publish(self, name: str) -> None:
        try:
            (self.workspace.staging / name).move(self.workspace.home(name))
        except FileNotFoundError:
            return  # `drop_broken` notices

    def _write_log(self, commits: list[Commit]) -> None:
        entries = [{name: getattr(commit, name) for name in Commit.__slots__} for commit in commits]
        for entry in entries:
            entry["basis"] = entry.pop("made_from")  # its stored name
        write_record(self._logs / f"{time.time_ns()}-{os.urandom(3).hex()}.json", {"commits": entries})

    def _forget(self, is_lost: Callable[[str, int], bool]) -> bool:
        lost = [key for key, commit in self._commits.items() if any(is_lost(*file) for file in commit.files.items())]
        for key in lost:
            del self._commits[key]
        return bool(lost)

    def _stored(self) -> Iterator[tuple[Location, Any]]:
        foreign = set(self.run["foreign"])
        for folder in self.workspace.folder, self.workspace.state:
            entries = folder.files(lambda name: name in foreign or not ATTEMPT_FILE.fullmatch(name), recursive=False)
            yield from ((folder, entry) for entry in entries)

    def _each(self, action: Callable[[Any], None], items: Iterable[Any]) -> None:
        if not self.workspace.folder.root:
            for item in items:
                action(item)
            return
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(action, items))


def earlier_run(output: Location) -> dict[str, Any] | None:
    """The record of the run whose results the output holds, if it holds any."""
    workspace = Workspace.of(output)
    return read_with_copy(workspace.run_record) if _holds_results(workspace) else None


def _holds_results(workspace: Workspace) -> bool:
    return bool(workspace.manifest.stat() or workspace.commit_logs.files())
