"""The driver's durable account of which attempt won each task. Only the driver writes it.

Commits belong to a generation: the runs that may build on each other's work. `--overwrite` begins a new one. Until that
is published the earlier one stays whole, so after a mistyped command the right one has nothing to do again.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from facereduce.cluster.core.errors import UsersFileError
from facereduce.cluster.job.defaults import Spared
from facereduce.cluster.output import guards, publishing, upgrade
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.files import OutputFile, crc32_of, refuse_edited_part
from facereduce.cluster.output.layout import (
    ATTEMPT_FILE,
    JOBS_FILE,
    MERGED,
    STAGED,
    STATE,
    Workspace,
    read_record,
    read_with_copy,
    write_record,
    write_with_copy,
)
from facereduce.cluster.output.lock import exclusive
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.storage.location import Location, for_each

FLUSH_SECONDS = 0.5
Run = dict[str, Any]


class Ledger:
    def __init__(self, workspace: Workspace, may_write: Callable[[], None] = lambda: None) -> None:
        """Making one writes nothing."""
        self.workspace, self._may_write = workspace, may_write
        self.run: Run = read_with_copy(workspace.run_record) or {}  # the latest
        self.manifest = read_record(workspace.manifest)
        self._is_stored = bool(record := read_record(workspace.published_record))
        files = map(OutputFile._make, record["files"]) if record else upgrade.published_files(workspace, self.run)
        self.published = {file.name: file for file in files}
        if self.run and "generation" not in self.run:
            self.run = upgrade.run_record(workspace, self.run)
            self.manifest = self.manifest and self.manifest | {"run": self.run}
        self.commits: list[Commit] = []  # oldest first, with those that later ones have replaced
        self._newest: dict[tuple[str, str, str], Commit] = {}
        self._unsaved: list[Commit] = []
        self._flushed = 0.0

    @classmethod
    @contextmanager
    def open(cls, output: Location, overwrite: bool = False) -> Iterator["Ledger"]:
        workspace = Workspace(output)
        guards.refuse_foreign_files(workspace, overwrite)
        workspace.state.make_folder()
        with exclusive(workspace.state, workspace.shown) as may_write:
            publishing.carry_out_intent(workspace)
            ledger = cls(workspace, may_write)
            try:
                yield ledger
            finally:
                ledger.flush(force=True)

    @property
    def run_with_results(self) -> Run:
        """The one that made the result, or else the latest if it has done any work. Empty if there is none."""
        return self.manifest.get("run", {}) if self.manifest else self.run if self.run.get("has_results") else {}

    def refuse_edited_files(self) -> None:
        """Now, and not after hours of work."""
        output, merged = self.workspace.output, self.published.get(MERGED)
        if self.workspace.merges and (found := output.stat()) and not (merged and merged.is_at(output, found)):
            raise UsersFileError(output)
        for name, size, *_ in self.workspace.folder.files(recursive=False):
            if name.startswith("part-") and name in self.published:
                refuse_edited_part(self.workspace.home(name), size, self.published[name].size)

    def begin(self, run: Run) -> None:
        """Makes it the latest, with the commits of its generation."""
        self._may_write()
        for folder in self.workspace.staging, self.workspace.commit_logs, self.workspace.cache:
            folder.make_folder()
        if not self._is_stored:
            if self.manifest:
                write_record(self.workspace.manifest, self.manifest)
            write_record(self.workspace.published_record, {"files": list(self.published.values())})
        if run.get("revising") or not run["has_results"]:
            for entry in self.workspace.cache.files():
                (self.workspace.cache / entry.name).delete()
        self.load(run)
        self.record(token=os.urandom(6).hex())

    def load(self, run: Run) -> None:
        self.run, logs = dict(run), self.workspace.commit_logs
        for log in (read_record(logs / entry.name) or {} for entry in sorted(logs.files())):
            if run["generation"].startswith(log.get("generation", upgrade.GENERATION)):  # see `upgrade.continued`
                for entry in log.get("commits", ()):
                    commit = Commit(**entry) if "generation" in log else upgrade.commit(self.workspace, entry)
                    commit.written = list(map(OutputFile._make, commit.written))
                    self.commits.append(commit)
        self.drop_broken()

    def record(self, **entries: Any) -> None:
        self._may_write()
        self.run |= entries
        write_with_copy(self.workspace.run_record, self.run)

    def newest(self, *phases: str) -> list[Commit]:
        return [commit for commit in self._newest.values() if commit.phase in phases]

    def find(self, phase: str, made_from: str, variant: str = "") -> Commit | None:
        return self._newest.get((phase, made_from, variant))

    def stored(self, commits: Iterable[Commit], role: str) -> list[StoredFile]:
        """Their files of one kind, where those lie now."""
        named = ((name, commit.files[name]) for commit in commits if (name := commit.file(role)))
        return [StoredFile(self.place_of(name), size) for name, size in named]

    def is_published(self, file: OutputFile) -> bool:
        return file.name in self.published and self.published[file.name].staged == file.staged

    def add(self, commit: Commit) -> None:
        self.commits.append(commit)
        self._newest[commit.phase, commit.made_from, commit.variant] = commit
        self._unsaved.append(commit)

    def flush(self, force: bool = False) -> None:
        """Records the newest winners, many at a time. What readers will see stays in staging."""
        if not self._unsaved or (not force and time.monotonic() - self._flushed < FLUSH_SECONDS):
            return
        commits, self._unsaved = self._unsaved, []
        self._may_write()
        working_files = (name for commit in commits for name in commit.files if not name.startswith("part-"))
        for_each(self.workspace.folder, self._leave_staging, working_files)
        for folder in self.workspace.state, self.workspace.staging:
            folder.sync()
        self._write_log(commits)
        self._flushed = time.monotonic()

    def drop_broken(self) -> bool:
        """Forgets commits whose files are missing or cut, and says whether there were any."""
        workspace, count = self.workspace, len(self.commits)
        staged = {entry.name.removesuffix(STAGED): entry.size for entry in workspace.staging.files()}
        folders = workspace.folder, workspace.state
        sizes = {entry.name: entry.size for folder in folders for entry in folder.files(recursive=False)}
        if workspace.merges and (merged := workspace.output.stat()):
            sizes[MERGED] = merged.size
        if folder := workspace.files_folder:
            sizes |= {JOBS_FILE + entry.name: entry.size for entry in folder.files(lambda name: name == STATE)}

        def is_there(name: str, size: int) -> bool:
            return size == (sizes if self.place_of(name) == workspace.home(name) else staged).get(name)

        def is_whole(file: OutputFile) -> bool:
            """A file of the job's own may have been edited, and is left so. A shared one has to be added to again."""
            if not self.is_published(file):
                is_outdated = file.is_shared and file.former_crc32 != crc32_of(workspace.home(file.name))
                return staged.get(file.staged) == file.size and not is_outdated
            return sizes.get(file.name) == file.size or (not file.is_shared and bool(sizes.get(file.name)))

        self.commits = [
            commit
            for commit in self.commits
            if all(is_there(*file) for file in commit.files.items()) and all(map(is_whole, commit.written))
        ]
        self._newest = {(commit.phase, commit.made_from, commit.variant): commit for commit in self.commits}
        return len(self.commits) < count

    def drop_file(self, lost: str) -> None:
        self.flush(force=True)
        self.place_of(lost.removesuffix(STAGED)).delete()
        self.drop_broken()

    def publish(
        self,
        files: list[OutputFile],
        manifest: dict[str, Any] | None,
        success: bool,
        overwrite: bool,
        spared: dict[str, Spared],
    ) -> None:
        self.flush(force=True)
        self._may_write()
        publishing.publish(self.workspace, self.published, files, manifest, success, overwrite, spared)

    def keep_only(self, commits: list[Commit]) -> None:
        """Replaces the logs by one, and deletes every working file that these do not name."""
        self._may_write()
        workspace, kept = self.workspace, {name for commit in commits for name in commit.files}
        stale = [workspace.commit_logs / entry.name for entry in workspace.commit_logs.files()]
        self._write_log(commits)
        working_files = workspace.state.files(lambda name: not ATTEMPT_FILE.fullmatch(name), recursive=False)
        stale += [workspace.state / entry.name for entry in working_files if entry.name not in kept]
        staged = (entry.name for entry in workspace.staging.files())
        stale += [workspace.staging / name for name in staged if name.removesuffix(STAGED) not in kept]
        for_each(workspace.folder, Location.delete, stale)

    def place_of(self, name: str) -> Location:
        is_waiting = name.startswith("part-") and name not in self.published
        return self.workspace.staged(name) if is_waiting else self.workspace.home(name)

    def _leave_staging(self, name: str) -> None:
        try:
            self.workspace.staged(name).move(self.workspace.home(name))
        except FileNotFoundError:
            return  # an earlier commit has moved it, or else `drop_broken` notices

    def _write_log(self, commits: list[Commit]) -> None:
        entries = [{name: getattr(commit, name) for name in Commit.__slots__} for commit in commits]
        log = self.workspace.commit_logs / f"{time.time_ns()}-{os.urandom(3).hex()}.json"
        write_record(log, {"generation": self.run["generation"], "commits": entries})
