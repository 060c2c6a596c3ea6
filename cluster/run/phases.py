"""Map, reduce and merge, each doing only what has no commit, and the manifest last."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from hashlib import blake2b
from typing import Any

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError, LostFile
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.schemas import (
    InexactNumbers,
    common_schema,
    for_other_tools,
    same_columns,
    schema_digest,
)
from facereduce.cluster.formats.tally import Skipped, check_accounts
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import Job, is_keyed
from facereduce.cluster.map_phase import MapPhase
from facereduce.cluster.output.files import refuse_repeats
from facereduce.cluster.output.layout import ERRORS
from facereduce.cluster.output.ledger import Commit, Ledger
from facereduce.cluster.output.result import part_schema
from facereduce.cluster.runner import Runner
from facereduce.cluster.runtime.executors import Executor
from facereduce.cluster.runtime.workers import Engine
from facereduce.cluster.shuffle.bundles import plan_bundles
from facereduce.cluster.shuffle.grouping import MOST_PARTITIONS
from facereduce.cluster.tasks.attempt import Task
from facereduce.cluster.tasks.listing import write_skipped
from facereduce.cluster.tasks.reducing import BundleTask, MergeTask, ReduceTask, WidenTask

PARTITION_BYTES = 128 << 20  # of input
MOST_REPAIRS = 20


class Phases:
    def __init__(
        self, job: Job, fingerprint: Fingerprint, files: list[InputFile], ledger: Ledger, engine: Engine
    ) -> None:
        self._job, self._files, self._ledger, self._engine = job, files, ledger, engine
        self._partitions = _partition_count(job, files)
        self._runner = Runner(job, fingerprint, ledger, engine, self._partitions)
        self._reducers: Executor | None = None

    @property
    def fresh_records(self) -> int:
        return self._runner.fresh_records

    def snapshot(self) -> dict[str, Any]:
        return self._engine.snapshot() | {"errors": self._runner.errors, "limit": self._ledger.run["limit"]}

    def complete(self, inputs: list[str]) -> str | None:
        """Each pass does only what has no commit, so a lost file is repaired by another pass."""
        for _ in range(MOST_REPAIRS):
            self._reducers = None
            try:
                with ExitStack() as self._cleanup:
                    maps = (mapping := MapPhase(self._runner, self._files)).complete()
                    reduces = self._reduce(maps) if self._partitions else []
                    if self._partitions:
                        reduces = self._with_one_schema(reduces)
                    else:
                        maps = self._with_one_schema(maps)
                    parts = _files_of(reduces or maps, "part")
                    merges = self._merge(parts) if self._ledger.workspace.merges else []
            except LostFile as lost:
                self._ledger.flush(force=True)
                self._ledger.drop_file(lost.args[0])
                self._ledger.drop_broken()
                continue
            if folder := self._ledger.workspace.files_folder:
                refuse_repeats((file for commit in maps for file in commit.written), folder)
            if not self._ledger.drop_broken():
                return self._finish(maps + reduces + merges, parts, mapping.skipped(), inputs)
        raise FacereduceError(f"files in {self._ledger.workspace.folder} keep being lost or damaged.")

    def _reduce(self, maps: list[Commit]) -> list[Commit]:
        if len({commit.columns for commit in maps if commit.columns}) > 1:
            raise FacereduceError(
                "a job with batch reduce hooks must give all its map output one schema, but its splits differ in their "
                "types. Equal keys of different types would not meet."
            )
        shuffled = _files_of(maps, "shuffle")
        made_from = _digest(shuffled)
        tasks = [ReduceTask(number, f"{made_from}:{number}") for number in range(self._partitions)]
        if left := self._without_commit(tasks):
            self._runner.prepare()
            done = (self._ledger.find(task.phase, task.made_from) for task in tasks)
            self._ledger.withdraw_parts("reduce", filter(None, done))
            self._runner.perform(self._actors(), left, self._bundled(shuffled))
        reduces = list(map(self._runner.committed, tasks))
        written, read = (sum(commit.shuffled for commit in commits) for commits in (maps, reduces))
        if written != read and all(commit.columns is not None for commit in maps):
            raise FacereduceError(f"the maps wrote {written:,} rows for the reducers, who read {read:,}.")
        return reduces

    def _bundled(self, shuffled: dict[str, int]) -> dict[str, int]:
        if not self._ledger.workspace.folder.root or not (bundles := plan_bundles(shuffled)):
            return shuffled
        tasks = [BundleTask(number, _digest(files), files) for number, files in enumerate(bundles)]
        if left := self._without_commit(tasks):
            self._runner.perform(self._actors(), left)
        return _files_of(list(map(self._runner.committed, tasks)), "shuffle")

    def _with_one_schema(self, commits: list[Commit]) -> list[Commit]:
        """Other tools take the first part's types for those of all."""
        workspace = self._ledger.workspace
        is_parquet = extended(self._job).part_format.suffix == ".parquet"
        if not is_parquet or (workspace.merges and workspace.output.suffix != ".parquet"):
            return commits
        if schemas := self._schemas_of(commits):
            common = common_schema(schemas.values())
            try:
                self._widen(commits, for_other_tools(common, numbers_fit_floats=True))
            except InexactNumbers:
                self._ledger.flush(force=True)
                self._widen(commits, for_other_tools(common, numbers_fit_floats=False))
        return list(map(self._runner.committed, commits))

    def _schemas_of(self, commits: list[Commit]) -> dict[str | None, pa.Schema]:
        """By digest. One part of each kind is opened."""
        schemas: dict[str | None, pa.Schema] = {}
        for commit in commits:
            if (part := commit.file("part")) and commit.columns not in schemas:
                schema = part_schema(self._ledger.workspace.home(part), commit.files[part])
                commit.columns = commit.columns or schema_digest(schema)
                schemas[commit.columns] = schema
        return schemas

    def _widen(self, commits: list[Commit], schema: pa.Schema) -> None:
        commits = list(map(self._runner.committed, commits))
        narrow = {digest for digest, each in self._schemas_of(commits).items() if not same_columns(each, schema)}
        if tasks := [
            WidenTask(commit, schema) for commit in commits if commit.file("part") and commit.columns in narrow
        ]:
            self._runner.perform(self._actors(), tasks)

    def _merge(self, parts: dict[str, int]) -> list[Commit]:
        task = MergeTask(_digest(parts))
        if self._without_commit([task]):
            self._runner.perform(self._actors(), [task], parts)
        return [self._runner.committed(task)]

    def _actors(self) -> Executor:
        self._reducers = self._reducers or self._cleanup.enter_context(closing(self._engine.reducers(self._job)))
        return self._reducers

    def _without_commit(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if not self._ledger.find(task.phase, task.made_from)]

    def _finish(
        self, commits: list[Commit], parts: dict[str, int], skipped: Iterable[Skipped], inputs: list[str]
    ) -> str | None:
        counters: Counter[str] = Counter(records_in=0, records_done=0, errors=0, records_out=0)
        seconds: Counter[str] = Counter()
        for commit in commits:
            counters.update(commit.counters)
            seconds.update(commit.seconds)
        check_accounts(counters, "the whole run")
        damage = [each for commit in commits for each in commit.damage]
        failure = None
        if damage:
            failure = "\n".join([*damage[:10], "Whole records are saved, but nobody can tell what the damage hid."])
        elif counters["errors"] and not counters["records_done"]:
            workspace = self._ledger.workspace
            with workspace.home(next(iter(_files_of(commits, "errors")))).open() as errors:
                first = json.loads(errors.readline())
            failure = (
                f"every record failed. The reasons are in {workspace.folder / ERRORS}, and the first is of "
                f"{first['source']}: {first['reason']}"
            )
        elif counters["files_skipped"] and not counters["records_in"]:
            failure = "the input holds no photos."
        # When nothing worked, the cause is often outside the input, so the next run tries it all again.
        self._ledger.keep_only(commits, resumable=bool(counters["records_done"] or not failure))
        manifest = {
            "job": self._ledger.run["job"],
            "about": self._ledger.run["about"],
            "versions": self._ledger.run["versions"],
            "inputs": inputs,
            "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
            "parts": parts,
            "counters": counters,
            "seconds": {stage: round(spent, 2) for stage, spent in seconds.items()},
            "damage": damage,
            "skipped_suffixes": write_skipped(self._ledger.workspace, skipped, extended(self._job).private_output),
            "sort_column": extended(self._job).sort_column,
            "keeps_order": extended(self._job).keeps_order,
            "partitions": self._partitions,
            "limit": self._ledger.run["limit"],
        }
        self._ledger.finish(manifest, list(_files_of(commits, "errors")), success=not (failure or manifest["limit"]))
        return failure


def _partition_count(job: Job, files: list[InputFile]) -> int:
    """It depends on the input alone, and in coarse steps, so that a growing input keeps its committed maps."""
    if not is_keyed(job):
        return 0
    if job.num_partitions is not None:
        if not 1 <= job.num_partitions <= MOST_PARTITIONS:
            raise FacereduceError(f"num_partitions must be from 1 to {MOST_PARTITIONS:,}")
        return job.num_partitions
    size = sum(file.size for file in files)
    return next((count for count in (4, 16, 64, 256, 1024) if size <= count * PARTITION_BYTES), 4096)


def _files_of(commits: list[Commit], role: str) -> dict[str, int]:
    return {name: commit.files[name] for commit in commits if (name := commit.file(role))}


def _digest(files: dict[str, int]) -> str:
    return blake2b(" ".join(files).encode(), digest_size=8).hexdigest()
